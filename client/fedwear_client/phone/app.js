import * as ort from "./ort.js";
import settings from "./settings.js";
import { permit, read } from "./motion.js";
import { MAX_ROWS, Recording, isUsable } from "./recording.js";
import { Windows } from "./windows.js";

const PLOT_SECONDS = 8, PLOT_G = 2.5, HISTORY = 6, SILENCE_MS = 3000;
const $ = (id) => document.getElementById(id);
const element = (tag, text) => Object.assign(document.createElement(tag), { textContent: text });
const clock = (s) => `${Math.floor(s / 60)}:${String(Math.floor(s % 60)).padStart(2, "0")}`;
const say = (text) => ($("notice").textContent = text);
const foreign = settings.sensors.filter((sensor) => sensor !== "acc" && sensor !== "gyro");

const sessions = new Map();
let windows = null, trace = [], fatigue = null, wakeLock = null;
let recording = new Recording(), label = null, unsaved = false;
let queue = load().catch(fail); // Windows are answered one at a time, in order.

function fail(error) {
  say(error.message);
}

async function load() {
  if (foreign.length) {
    $("activity").textContent = "Recording only";
    $("detail").textContent = `This model needs ${foreign.join(", ")}, which a phone lacks. Train one with --sensors acc,gyro.`;
    return;
  }
  ort.env.wasm.numThreads = 1;
  ort.env.wasm.wasmPaths = { wasm: new URL("ort.wasm", import.meta.url).href };
  for (const head of settings.heads) sessions.set(head, await ort.InferenceSession.create(head.file));
  if (!windows) $("activity").textContent = "Ready";
}

async function answer({ head, first, start, end, data }) {
  const input = new ort.Tensor("float32", data, [1, head.length, data.length / head.length]);
  const output = (await sessions.get(head).run({ window: input }))[head.task].data;
  if (head.task === "fatigue") fatigue = { value: output[0], end };
  if (head !== settings.heads[0]) return;
  if (first && fatigue?.end <= start) fatigue = null;
  const best = output.indexOf(Math.max(...output));
  const activity = settings.classes[best] ?? "";
  const prediction = { start, end, activity, confidence: activity ? output[best] : null, fatigue: fatigue?.value ?? null };
  show(prediction);
  dispatchEvent(new CustomEvent("prediction", { detail: prediction }));
}

function show({ end, activity, confidence, fatigue }) {
  const parts = [];
  if (activity) parts.push(`${Math.round(100 * confidence)}% confidence`);
  if (fatigue !== null) parts.push(`fatigue ${fatigue.toPrecision(2)}`);
  $("activity").textContent = activity || "Fatigue";
  $("detail").textContent = parts.join(" · ");
  if (activity && $("history").firstChild?.dataset.activity !== activity) {
    const item = element("li", `${clock(end)} ${activity}`);
    item.dataset.activity = activity;
    $("history").prepend(item);
    $("history").children[HISTORY]?.remove();
  }
}

function enqueue(ready) {
  for (const window of ready) queue = queue.then(() => sessions.size && answer(window)).catch(fail);
}

function onMotion(event) {
  const sample = read(event);
  if (!sample.acc) return;
  trace.push(sample);
  while (trace[0].seconds < sample.seconds - PLOT_SECONDS) trace.shift();
  if (label !== null) {
    recording.add(sample, label);
    unsaved = true;
    if (recording.rows.length >= MAX_ROWS) setLabel(null);
  }
  if (foreign.length) return;
  if (settings.sensors.some((sensor) => !sample[sensor])) return;
  enqueue(windows.push(sample.seconds, settings.sensors.flatMap((sensor) => sample[sensor])));
  if (windows.tooSlow) {
    say(`The sensor runs at ${windows.rate.toFixed(0)} Hz, and the model needs ${settings.lowestRate}. Switch power saving off, and start again.`);
  }
}

async function start() {
  if (windows) return;
  await permit();
  const own = (windows = new Windows(settings));
  [trace, fatigue] = [[], null];
  addEventListener("devicemotion", onMotion);
  $("history").replaceChildren();
  $("start").textContent = "Stop";
  say("");
  if (!foreign.length) {
    const seconds = Math.max(settings.heads[0].length / settings.rate, settings.openingSeconds);
    $("activity").textContent = "Listening…";
    $("detail").textContent = `The first answer takes about ${Math.ceil(seconds)} s.`;
  }
  setTimeout(() => {
    if (windows !== own) return;
    if (!trace.length) say("No motion events arrive. Open the page on a phone, and allow its motion sensors.");
    else if (!foreign.length && settings.sensors.includes("gyro") && !trace.at(-1).gyro) {
      say("The model needs a gyroscope, and this phone reports none. It can still record.");
    }
  }, SILENCE_MS);
  keepAwake();
  requestAnimationFrame(draw);
}

function stop() {
  removeEventListener("devicemotion", onMotion);
  enqueue(windows.close());
  windows = null;
  wakeLock?.release();
  setLabel(null);
  $("start").textContent = "Start";
}

// Browsers stop the sensors when the screen goes off.
function keepAwake() {
  if (!windows || document.hidden) return;
  navigator.wakeLock?.request("screen").then((lock) => (wakeLock = lock), () => {});
}

function setLabel(text) {
  const full = recording.rows.length >= MAX_ROWS;
  if (full) say("The recording is full. Save it, then discard it.");
  label = full ? null : text;
  $("record").textContent = label === null ? "Record" : "Pause";
  $("record").classList.toggle("live", label !== null);
  $("label").disabled = label !== null;
  tally();
}

function tally() {
  const totals = [...recording.seconds].map(([name, seconds]) => `${name} ${clock(seconds)}`);
  $("recorded").textContent = totals.join(" · ") || "Nothing recorded yet.";
  $("save").disabled = $("discard").disabled = !recording.rows.length || label !== null;
}

function draw() {
  const canvas = $("signal"), pen = canvas.getContext("2d");
  const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
  const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
  pen.lineWidth = 1.5 * devicePixelRatio;
  pen.lineJoin = "round";
  ["x", "y", "z"].forEach((axis, i) => {
    pen.beginPath();
    pen.strokeStyle = getComputedStyle($(axis)).color;
    for (const { seconds, acc } of trace) {
      pen.lineTo(width * (1 - (trace.at(-1).seconds - seconds) / PLOT_SECONDS), (height / 2) * (1 - acc[i] / PLOT_G));
    }
    pen.stroke();
  });
  tally();
  if (windows) requestAnimationFrame(draw);
}

$("start").onclick = () => (windows ? stop() : start().catch(fail));
$("record").onclick = () => {
  const text = $("label").value.trim();
  if (label !== null) return setLabel(null);
  if (!isUsable(text)) return say("Name the activity first. A name cannot start with = + - or @.");
  say("");
  start().then(() => setLabel(text), fail);
};
$("save").onclick = () => {
  const file = recording.file();
  const link = Object.assign(element("a", ""), { href: URL.createObjectURL(file), download: file.name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  unsaved = false;
};
$("discard").onclick = () => {
  if (unsaved && !confirm("Discard the recording without saving it?")) return;
  [recording, unsaved] = [new Recording(), false];
  say("");
  tally();
};
$("classes").append(...settings.classes.map((name) => new Option(name)));
$("synthetic").hidden = !settings.synthetic;
document.addEventListener("visibilitychange", keepAwake);
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
navigator.serviceWorker?.register("offline.js").catch(() => {}); // The footer then promises nothing.
navigator.serviceWorker?.ready.then(() => ($("offline").hidden = false));
