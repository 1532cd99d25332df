// Keeps the offline copy of the page, and replaces it when the host has another model.
import { $, notify } from "./dom.js";
import settings from "./settings.js";

const PATIENCE_MS = 4000;

// Resolves once this page's model may be loaded. If there is a newer one, the page reloads instead.
export async function keepCurrent() {
  const workers = navigator.serviceWorker;
  const registered = workers?.register("offline.js").catch(() => null); // The footer then promises nothing.
  workers?.ready.then(() => ($("offline").hidden = false));
  const hosted = await fetch("version.txt", { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((response) => (response.ok ? response.text() : ""), () => "");
  if (!/^[0-9a-f]+$/.test(hosted) || hosted === settings.version) return;
  $("answer").textContent = "Fetching a new model…";
  if (sessionStorage.reloadedFor !== hosted && (await updated(await registered))) {
    sessionStorage.reloadedFor = hosted;
    location.reload();
    await new Promise(() => {});
  }
  notify("update", "There is a newer model, which could not be fetched. This is the older one. Close the page and open it again.");
}

async function updated(registration) {
  if (!(await registration?.update().catch(() => null))) return false;
  const worker = registration.installing ?? registration.waiting ?? registration.active;
  while (worker.state !== "activated" && worker.state !== "redundant") {
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  }
  return worker.state === "activated";
}
