// Keeps the page on the phone. Export puts VERSION and FILES above.
const PREFIX = `fedwear ${registration.scope} `;

async function store() {
  const cache = await caches.open(PREFIX + VERSION);
  await Promise.all(FILES.map(async (name) => {
    const response = await fetch(name, { cache: "reload" });
    if (!response.ok) throw new Error(`${name}: ${response.status}`);
    // A copy forgets any redirect, and a browser refuses a redirected answer to a navigation.
    await cache.put(name, new Response(await response.blob(), { headers: response.headers }));
  }));
  await skipWaiting();
}

async function dropOlder() {
  const older = (await caches.keys()).filter((k) => k.startsWith(PREFIX) && k !== PREFIX + VERSION);
  await Promise.all(older.map((key) => caches.delete(key)));
  await clients.claim();
}

async function answer(request) {
  const name = request.url.split(/[?#]/)[0] === registration.scope ? "index.html" : request;
  const stored = await caches.match(name, { cacheName: PREFIX + VERSION, ignoreSearch: true });
  return stored ?? fetch(request);
}

addEventListener("install", (event) => event.waitUntil(store()));
addEventListener("activate", (event) => event.waitUntil(dropOlder()));
addEventListener("fetch", (event) => event.respondWith(answer(event.request)));
