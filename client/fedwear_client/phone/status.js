// The rules of edge/status.py and edge/stillness.py for motion sensors. Export gives the limits.
import settings from "./settings.js";

const limits = settings.limits;
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const share = (values, holds) => values.filter(holds).length / values.length;
const squares = (values) => mean(values.map((value) => value * value));
const variance = (figures) => figures.ofSamples - figures.mean ** 2;

// Returns one sensor's three axes in a window, or null if the model does not take it.
export function axesOf(sensor, data) {
  const at = settings.sensors.indexOf(sensor), width = 3 * settings.sensors.length;
  if (at < 0) return null;
  const column = (axis) => Array.from({ length: data.length / width }, (_, row) => data[row * width + 3 * at + axis]);
  return [0, 1, 2].map(column);
}

export function isFaulty(data) {
  const sizes = (axes) => axes?.[0].map((x, row) => Math.hypot(x, axes[1][row], axes[2][row]));
  const acc = axesOf("acc", data), size = { acc: sizes(acc), gyro: sizes(axesOf("gyro", data)) };
  if (settings.sensors.some((name) => share(size[name], (s) => s > limits.largest[name]) > limits.largeShare)) return true;
  if (!acc) return false;
  const moving = acc.some((axis) => squares(axis) - mean(axis) ** 2 > limits.movingDeviation ** 2);
  return share(size.acc, (s) => s < limits.zero) > limits.zeroShare ||
    (size.acc.length >= settings.rate && mean(size.acc) < limits.weightless) ||
    Boolean(moving && size.gyro?.every((s) => s === 0));
}

function epoch(samples) {
  const { parts, partRows } = limits;
  const means = Array.from({ length: parts }, (_, i) => mean(samples.slice(i * partRows, (i + 1) * partRows)));
  const [low, high] = [Math.min(...samples), Math.max(...samples)];
  return { mean: mean(means), ofEpochs: mean(means) ** 2, ofParts: squares(means), ofSamples: squares(samples), low, high };
}

function pooled(epochs) {
  const all = (key) => epochs.map((each) => each[key]);
  const means = ["mean", "ofEpochs", "ofParts", "ofSamples"].map((key) => [key, mean(all(key))]);
  return { ...Object.fromEntries(means), low: Math.min(...all("low")), high: Math.max(...all("high")) };
}

function onlyNoise(epochs, rule) {
  if (epochs.length < rule.epochs) return false;
  const figures = pooled(epochs.slice(-rule.epochs)), floor = limits.quiet ** 2;
  const betweenEpochs = figures.ofEpochs - figures.mean ** 2;
  const betweenParts = (figures.ofParts - figures.ofEpochs) / (limits.parts - 1);
  const betweenSamples = (figures.ofSamples - figures.ofParts) / (limits.partRows - 1) / limits.parts;
  return variance(figures) < limits.stillDeviation ** 2 && betweenEpochs < rule.slow * betweenParts + floor &&
    (rule.fast === null || betweenParts < rule.fast * betweenSamples + floor);
}

function stillForAnHour(epochs) {
  if (epochs.length < limits.hour) return false;
  const figures = pooled(epochs);
  return variance(figures) < limits.stillDeviation ** 2 && figures.high - figures.low < limits.stillRange;
}

// Follows the acceleration of one stretch.
export class Stillness {
  #pending = [[], [], []];
  #epochs = [[], [], []];

  // Takes the next rows of each axis, and returns whether the phone is too still to be worn.
  add(axes) {
    const size = limits.parts * limits.partRows;
    axes.forEach((rows, axis) => {
      const pending = (this.#pending[axis] = this.#pending[axis].concat(rows)), epochs = this.#epochs[axis];
      while (pending.length >= size) epochs.push(epoch(pending.splice(0, size)));
      epochs.splice(0, epochs.length - limits.hour);
    });
    return limits.shortRules.some((rule) => this.#epochs.every((epochs) => onlyNoise(epochs, rule))) ||
      this.#epochs.filter(stillForAnHour).length >= 2;
  }
}
