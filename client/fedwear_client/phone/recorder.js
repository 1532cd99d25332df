// The part of the page that records labelled stretches, corrects them and saves them.
import { csvFile, isUsable } from "./csv.js";
import { $, duration, element, notify, timeOfDay } from "./dom.js";
import settings from "./settings.js";
import * as store from "./store.js";

const MOST_ROWS = 500_000; // Over two hours at 60 Hz.
const FLUSH_MS = 250;
const names = new Map(settings.labels.names);
const shown = (label) => names.get(label) ?? label;

let stretches = [], current = null, rows = [], latest = null;
const unsaved = () => stretches.filter((each) => !each.file && each.id !== current?.id);

// Runs a change to the store, and then shows what the store holds.
async function change(work) {
  try {
    await work();
    stretches = await store.list();
  } catch (error) {
    console.error(error);
    [current, rows] = [null, []];
    notify("storage", "The browser cannot store recordings, so nothing is being recorded. Free some space or leave private browsing, and save what is listed.");
  }
  render();
}

function flush() {
  if (!rows.length) return;
  const [stretch, fresh] = [current, rows.splice(0)];
  store.append(stretch, fresh).then(tally, (error) => change(() => Promise.reject(error)));
}

export function add({ unix, acc, gyro }) {
  if (!current) return;
  if (!current.rows++) current.unix = unix;
  else if (unix - latest < settings.gapSeconds) current.seconds += unix - latest;
  latest = unix;
  if (rows.push([unix, ...acc, ...(gyro ?? [])]) === 1) setTimeout(flush, FLUSH_MS);
  if (current.rows >= current.room) {
    notify("recording", "The page holds all that it can. Save the recording, and clear it from the page.");
    pause();
  }
}

export function pause() {
  flush();
  current = null;
  $("pause").disabled = true;
  return change(() => {});
}

async function record(label, startSensors) {
  if (!(await startSensors()) || current?.label === label) return;
  const others = [...stretches.filter(({ id }) => id !== current?.id), current];
  const room = MOST_ROWS - others.reduce((sum, each) => sum + (each?.rows ?? 0), 0);
  flush();
  current = { id: crypto.getRandomValues(new Uint32Array(2)).join("-"), label, seconds: 0, rows: 0, room };
  navigator.storage?.persist?.();
  notify("recording", "");
  render();
  change(() => {});
}

async function save() {
  $("save").disabled = true;
  const chosen = unsaved();
  const loaded = await Promise.all(chosen.map(async ({ id, label }) => ({ label, rows: await store.samples(id) })));
  const file = csvFile(loaded, settings.labels.column);
  const link = element("a", "", { href: URL.createObjectURL(file), download: file.name });
  await store.update(chosen.map((each) => ({ ...each, file: file.name })));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function stretchItem(stretch) {
  const item = element("li"), when = `${timeOfDay(stretch.unix)} · ${duration(stretch.seconds)}`;
  const choice = element("select", "", { ariaLabel: `The label of ${when}` });
  const labels = new Set([...names.keys(), ...stretches.map(({ label }) => label)]);
  choice.append(...[...labels].map((label) => new Option(shown(label), label, false, label === stretch.label)));
  choice.onchange = () => change(() => store.update([{ ...stretch, label: choice.value }]));
  const onclick = () => confirm(`Remove ${shown(stretch.label)}, ${when}?`) && change(() => store.remove([stretch]));
  item.append(element("span", when), choice, element("button", "Remove", { onclick }));
  return item;
}

// A page cannot tell whether a download arrived, so it keeps the samples until the user says so.
function filePrompt(name) {
  const own = stretches.filter(({ file }) => file === name), prompt = element("div", "", { className: "row" });
  const clear = () => confirm(`Clear it from the page? ${name} will be the only copy.`) && change(() => store.remove(own));
  const reopen = () => change(() => store.update(own.map((each) => ({ ...each, file: null }))));
  prompt.append(
    element("p", `Is ${name} among your downloads?`),
    element("button", "Yes, clear it here", { onclick: clear }),
    element("button", "No, save it again", { onclick: reopen }),
  );
  return prompt;
}

function tally() {
  const totals = new Map();
  for (const { label, seconds } of [...unsaved(), ...(current ? [current] : [])]) {
    totals.set(label, (totals.get(label) ?? 0) + seconds);
  }
  const parts = [...totals].map(([label, seconds]) => `${shown(label)} ${duration(seconds)}`);
  $("recorded").textContent = parts.join(" · ") || (stretches.length ? "Nothing new to save." : "Nothing recorded yet.");
}

function render() {
  for (const button of $("classes").children) button.ariaPressed = String(button.value === current?.label);
  $("pause").disabled = !current;
  $("pause").textContent = current ? `Pause ${shown(current.label)}` : "Pause";
  $("stretches").replaceChildren(...unsaved().map(stretchItem));
  $("files").replaceChildren(...[...new Set(stretches.map(({ file }) => file))].filter(Boolean).map(filePrompt));
  $("save").disabled = Boolean(current) || !unsaved().length;
  $("discard").disabled = Boolean(current) || !stretches.length;
  tally();
}

// `startSensors` resolves to whether the sensors may be used.
export function setUp(startSensors) {
  const button = ([value, name]) => element("button", name, { value, onclick: () => record(value, startSensors) });
  $("classes").append(...[...names].map(button));
  $("other").open = !names.size;
  $("record").onclick = () => {
    const text = $("label").value.trim(), same = (name) => name.toLowerCase() === text.toLowerCase();
    if (!isUsable(text)) return notify("recording", "Give it a name first. A name cannot start with = + - or @.");
    record([...names].find((pair) => pair.some(same))?.[0] ?? text, startSensors);
  };
  $("pause").onclick = pause;
  $("save").onclick = () => change(save);
  $("discard").onclick = () => confirm("Discard every recording on this page?") && change(() => store.remove(stretches));
  document.addEventListener("visibilitychange", flush);
  addEventListener("pagehide", flush);
  change(() => {});
}
