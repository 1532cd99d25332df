// The live part of the page: it follows the sensors and shows the model's answers.
import { $, duration, element, notify, timeOfDay } from "./dom.js";
import { Model } from "./model.js";
import { read, refusal } from "./motion.js";
import * as recorder from "./recorder.js";
import settings from "./settings.js";
import { keepCurrent } from "./update.js";
import { Windows } from "./windows.js";

const PLOT_SECONDS = 8, PLOT_G = 2.5, HISTORY = 6, SILENCE_MS = 2000;
const UNANSWERED = {
  not_worn: ["Not worn", "The phone lies too still to be on a body."],
  faulty: ["Sensor fault", "The sensors report impossible values. Reload the page, or restart the phone."],
};
const foreign = settings.sensors.filter((sensor) => sensor !== "acc" && sensor !== "gyro");
const leading = settings.heads.find((head) => head.leading);

let model = null, live = null, wakeLock = null;
let queue = load(); // Windows are answered one at a time, in order.

function headline(answer, detail = "") {
  $("answer").textContent = answer;
  $("detail").textContent = detail;
}

async function load() {
  await keepCurrent();
  if (foreign.length) {
    return headline("Recording only", `This model needs ${foreign.join(", ")}, which a phone lacks. Train one with --sensors acc,gyro.`);
  }
  try {
    model = await Model.load();
    headline(live ? "Listening…" : "Ready");
  } catch (error) {
    failModel(error, "The model failed to load. Check the connection and reload the page. Recording still works.");
  }
}

function failModel(error, text) {
  console.error(error);
  model = null;
  headline("Recording only");
  notify("model", text);
}

function enqueue(windows, session) {
  for (const window of windows) {
    queue = queue.then(async () => {
      const row = await model?.predict(window);
      if (!row) return;
      if (session === live && !live.silent) show(row);
      dispatchEvent(new CustomEvent("prediction", { detail: row }));
    }).catch((error) => failModel(error, "The model stopped working. Reload the page. Recording still works."));
  }
}

function describe(head, row) {
  const value = row[head.name];
  if (head.classes.length) return head.display[head.classes.indexOf(value)];
  return value === null ? undefined : String(Number(value.toPrecision(3)));
}

function show(row) {
  const named = (head) => `${head.name} ${describe(head, row)}`, classifies = leading.classes.length > 0;
  const parts = settings.heads.filter((head) => head !== leading && describe(head, row)).map(named);
  let answer = classifies ? describe(leading, row) : named(leading);
  if (row.status === "unfamiliar") {
    parts.unshift(`best guess: ${answer}`, "is the phone in the right place?");
    answer = "Unfamiliar";
  } else if (classifies) parts.unshift(`${Math.round(100 * row[leading.confidence])}% confidence`);
  headline(...(UNANSWERED[row.status] ?? [answer, parts.join(" · ")]));
  const text = $("answer").textContent;
  if (classifies && $("history").firstChild?.dataset.answer !== text) {
    const item = element("li", `${duration(row.end)} ${text}`);
    item.dataset.answer = text;
    $("history").prepend(item);
    $("history").children[HISTORY]?.remove();
  }
}

function onMotion(event) {
  const sample = read(event), { trace, windows } = live, last = trace.at(-1);
  if (!sample.acc) return;
  live.heard = performance.now();
  if (live.silent || !last) setSilent(false);
  if (last && sample.seconds - last.seconds > Math.max(settings.gapSeconds, 1)) {
    live.missed += sample.seconds - last.seconds;
    notify("missed", `The sensors stopped at ${timeOfDay(last.unix)}, and ${duration(live.missed)} has been missed in all. Keep the screen on and this page in front.`);
  }
  trace.push(sample);
  while (trace[0].seconds < sample.seconds - PLOT_SECONDS) trace.shift();
  recorder.add(sample);
  if (foreign.length) return;
  if (settings.sensors.some((sensor) => !sample[sensor])) {
    if (sample.seconds - trace[0].seconds > 3 && !trace.some(({ gyro }) => gyro)) {
      notify("gyroscope", "The model needs a gyroscope, and this phone reports none. It can still record.");
    }
    return;
  }
  notify("gyroscope", "");
  enqueue(windows.push(sample.seconds, settings.sensors.flatMap((sensor) => sample[sensor])), live);
  if (windows.rate === null) return;
  notify("rate", windows.tooSlow && `The sensor runs at ${windows.rate.toFixed(0)} Hz, and the model needs ${settings.lowestRate}. Switch power saving off, and start again.`);
}

function setSilent(silent) {
  live.silent = silent;
  $("live").classList.toggle("silent", silent);
  if (model) headline(silent ? "No signal" : "Listening…");
  notify("silence", silent && (live.trace.length
    ? "The sensors have stopped, so nothing is being measured or recorded. Keep the screen on and this page in front."
    : "No motion events arrive. Open the page on a phone, and allow its motion sensors."));
}

// Resolves to whether the sensors may be used.
async function start() {
  const refused = live ? "" : await refusal();
  notify("permission", refused);
  if (refused || live) return !refused;
  const watch = setInterval(() => performance.now() - live.heard > SILENCE_MS && !live.silent && setSilent(true), 250);
  live = { windows: new Windows(settings), trace: [], heard: performance.now(), silent: false, missed: 0, watch };
  addEventListener("devicemotion", onMotion);
  $("history").replaceChildren();
  $("start").textContent = "Stop";
  notify("missed", "");
  const seconds = Math.max(leading.length / settings.rate, settings.openingSeconds);
  if (model) headline("Listening…", `The first answer takes about ${Math.ceil(seconds)} s.`);
  keepAwake();
  draw(live);
  return true;
}

function stop() {
  removeEventListener("devicemotion", onMotion);
  clearInterval(live.watch);
  enqueue(live.windows.close(), live);
  if (live.trace.length) notify("silence", "");
  live = null;
  wakeLock?.release();
  recorder.pause();
  if (model) headline("Stopped");
  $("start").textContent = "Start";
}

// Browsers stop the sensors when the screen goes off, and drop the lock when the page is hidden.
async function keepAwake() {
  if (!live || document.hidden) return;
  wakeLock = await navigator.wakeLock?.request("screen").catch(() => null);
  notify("screen", !wakeLock && "This browser will not keep the screen on, and the sensors stop when it locks. Switch off auto-lock in the phone's settings.");
}

function draw(session) {
  if (session !== live) return;
  const canvas = $("signal"), pen = canvas.getContext("2d"), { trace } = session;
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
  requestAnimationFrame(() => draw(session));
}

$("start").onclick = () => (live ? stop() : start());
$("carry").textContent = settings.placement
  ? `Carry the phone ${settings.placement}.`
  : "Carry the phone where the study's participants did. Ask the study's team where that is.";
$("synthetic").hidden = !settings.synthetic;
$("declarations").append(...settings.declarations.map((sentence) => element("p", sentence)));
document.addEventListener("visibilitychange", keepAwake);
recorder.setUp(start);
