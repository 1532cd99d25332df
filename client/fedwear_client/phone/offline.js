// Keeps the page on the phone. Export puts VERSION and FILES above.
const PREFIX = `fedwear ${registration.scope} `;

async function store() {
  const cache = await caches.open(PREFIX + VERSION);
  await cache.addAll(FILES.map((name) => new Request(name, { cache: "no-cache" })));
  await skipWaiting();
}

async function dropOlder() {
  const older = (await caches.keys()).filter((k) => k.startsWith(PREFIX) && k !== PREFIX + VERSION);
  await Promise.all(older.map((key) => caches.delete(key)));
  await clients.claim();
}

async function answer(request) {
  const stored = await caches.match(request, { cacheName: PREFIX + VERSION, ignoreSearch: true });
  return stored ?? fetch(request);
}

addEventListener("install", (event) => event.waitUntil(store()));
addEventListener("activate", (event) => event.waitUntil(dropOlder()));
addEventListener("fetch", (event) => event.respondWith(answer(event.request)));
