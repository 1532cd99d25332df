// Motion samples to a model's windows: fedwear_client/recordings, for one clock that runs forward.
const SECOND = 1e6;
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

// clock.typical_step
function typicalStep(times) {
  const steps = times.slice(1).map((time, i) => time - times[i]).sort((a, b) => a - b);
  const last = steps.length - 1;
  const median = (steps[Math.floor(last / 2)] + steps[Math.ceil(last / 2)]) / 2;
  const usual = Math.max(25 * median, 2 * steps[Math.floor(0.9 * last)]);
  return mean(steps.filter((step) => step <= usual));
}

// resampling.oversampling
function oversampling(ratio) {
  const nearest = Math.max(Math.round(ratio), 1);
  return ratio < 1 || Math.abs(ratio / nearest - 1) < 0.1 ? nearest : Math.ceil(2 * ratio);
}

// resampling._low_pass
function lowPass(cutoff, half) {
  const kernel = Array.from({ length: 2 * half + 1 }, (_, i) => {
    const angle = 2 * Math.PI * cutoff * (i - half);
    return angle ? (Math.sin(angle) / angle) * (0.54 - 0.46 * Math.cos((Math.PI * i) / half)) : 1;
  });
  const total = mean(kernel) * kernel.length;
  return kernel.map((weight) => weight / total);
}

export class Windows {
  rate = null; // The phone's own, in Hz, once it is judged.
  #samples = []; // Of the stretch under way: {time, values, count}.
  #opening = [];
  #elapsed = 0;
  #origin = null;

  constructor(settings) {
    this.settings = settings;
  }

  get tooSlow() {
    return this.rate !== null && this.rate < 0.95 * this.settings.lowestRate;
  }

  // Returns the windows that a sample completes, in the order of their ends, each as
  // {head, stretch, start, end, data}. Windows of one stretch share the object `stretch`.
  push(seconds, values) {
    const sample = { time: Math.round(seconds * SECOND), values, count: 1 };
    if (this.rate !== null) return this.tooSlow ? [] : this.#add(sample);
    // stream.opening_end
    const opening = this.settings.openingSeconds * SECOND;
    this.#elapsed += Math.min(sample.time - (this.#opening.at(-1) ?? sample).time, opening / this.settings.gapSteps);
    this.#opening.push(sample);
    if (this.#elapsed < opening) return [];
    this.rate = SECOND / typicalStep([...new Set(this.#opening.map(({ time }) => time))]);
    return this.tooSlow ? [] : this.#opening.splice(0).flatMap((early) => this.#add(early));
  }

  // Ends the stretch, and returns the windows that were waiting for later samples.
  close() {
    const last = this.#samples.at(-1);
    const stop = last ? Math.round(this.#row(last.time + SECOND / this.rate)) : 0;
    const windows = this.#samples.length > 1 ? this.#cut(stop, stop) : [];
    this.#samples = [];
    return windows;
  }

  #row(time) {
    return ((time - this.#origin) * this.settings.rate) / SECOND;
  }

  #add(sample) {
    const { gapSeconds, gapSteps, aliasRows } = this.settings;
    const last = this.#samples.at(-1);
    if (last && sample.time <= last.time) {
      last.count += 1;
      last.values = last.values.map((value, i) => value + (sample.values[i] - value) / last.count);
      return [];
    }
    const gap = Math.max(gapSeconds, gapSteps / this.rate) * SECOND;
    const windows = last && sample.time - last.time > gap ? this.close() : [];
    if (this.#samples.push(sample) === 1) return windows;
    if (this.#samples.length === 2) {
      this.#origin ??= last.time;
      this.first = Math.ceil(this.#row(last.time) - 1e-4);
      this.stretch = {};
      this.next = this.settings.heads.map(() => this.first);
    }
    return this.#cut(this.#row(last.time) - aliasRows - 1, Infinity);
  }

  // The windows that end by row `known`, in a stretch that ends at row `stop`.
  #cut(known, stop) {
    const { heads, rate, aliasRows } = this.settings;
    const windows = [];
    heads.forEach((head, h) => {
      for (; this.next[h] + head.length <= known; this.next[h] += head.hop) {
        const row = this.next[h];
        const data = this.#resample(row, head.length, stop);
        windows.push({ head, stretch: this.stretch, start: row / rate, end: (row + head.length) / rate, data });
      }
    });
    const needed = Math.min(...this.next) - aliasRows - 1;
    while (this.#samples.length > 3 && this.#row(this.#samples[1].time) < needed) this.#samples.shift();
    return windows.sort((a, b) => a.end - b.end || a.head.leading - b.head.leading);
  }

  // resampling.resample: interpolate at a multiple of the rate, low-pass, and thin.
  #resample(row, length, stop) {
    const { rate, aliasRows, aliasCutoff } = this.settings;
    const factor = oversampling(this.rate / rate);
    const half = factor > 1 ? aliasRows * factor : 0;
    const kernel = lowPass(aliasCutoff / factor, half);
    const [low, high] = [this.first * factor, stop * factor - 1];
    const fine = Array.from({ length: length * factor + 2 * half }, (_, i) => {
      const tick = row * factor - half + i;
      const reflected = tick < low ? 2 * low - tick : tick > high ? 2 * high - tick : tick;
      return this.#at(this.#origin + (reflected * SECOND) / (rate * factor));
    });
    const width = fine[0].length;
    return Float32Array.from({ length: length * width }, (_, i) => {
      const centre = Math.floor(i / width) * factor;
      return kernel.reduce((sum, weight, k) => sum + weight * fine[centre + k][i % width], 0);
    });
  }

  #at(time) {
    let [low, high] = [0, this.#samples.length - 1];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (this.#samples[middle].time <= time) low = middle;
      else high = middle;
    }
    const [before, after] = [this.#samples[low], this.#samples[high]];
    const share = Math.min(Math.max((time - before.time) / (after.time - before.time), 0), 1);
    return before.values.map((value, i) => value + share * (after.values[i] - value));
  }
}
