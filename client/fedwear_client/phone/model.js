// Turns windows into the rows of `fedwear predict`, as edge/streaming.py does.
import settings from "./settings.js";
import { Stillness, axesOf, isFaulty } from "./status.js";

export class Model {
  #ort;
  #sessions = new Map();
  #baselines = new Map();
  #stretch = null;

  static async load() {
    const model = new Model(), ort = (model.#ort = await import("./ort.js"));
    ort.env.wasm.numThreads = 1;
    ort.env.wasm.wasmPaths = { wasm: new URL("ort.wasm", import.meta.url).href };
    for (const head of settings.heads) model.#sessions.set(head, await ort.InferenceSession.create(head.file));
    return model;
  }

  // Takes windows in the order of their ends. Returns a row for one of the leading target, or null.
  async predict(window) {
    const { head, stretch, start, end, data } = window;
    if (this.#stretch?.id !== stretch) {
      this.#stretch = { id: stretch, stillness: new Stillness(), end: start, waiting: new Map(), latest: new Map() };
    }
    const { stillness, waiting, latest } = this.#stretch;
    waiting.set(head, data);
    if (!head.leading) return null;
    const seen = Math.max(Math.round((this.#stretch.end - start) * settings.rate), 0), acc = axesOf("acc", data);
    const unworn = acc !== null && stillness.add(acc.map((axis) => axis.slice(seen)));
    this.#stretch.end = end;
    for (const [each, rows] of waiting) latest.set(each, await this.#answer(each, rows, unworn));
    waiting.clear();
    const { status, values: answered } = latest.get(head), row = { start, end };
    for (const each of settings.heads) {
      const values = answered && latest.get(each)?.values;
      if (!each.classes.length) row[each.name] = values?.[0] ?? null;
      else {
        const confidence = (row[each.confidence] = values ? Math.max(...values) : null);
        row[each.name] = values ? each.classes[values.indexOf(confidence)] : "";
      }
    }
    return { ...row, status };
  }

  async #answer(head, data, unworn) {
    if (isFaulty(data)) return { status: "faulty" };
    if (unworn) return { status: "not_worn" };
    const session = this.#sessions.get(head), { Tensor } = this.#ort;
    const feeds = { window: new Tensor("float32", data, [1, head.length, data.length / head.length]) };
    if (head.baselineSize) {
      const baseline = this.#baselines.get(head) ?? new Float32Array(head.baselineSize);
      feeds._baseline = new Tensor("float32", baseline, [1, baseline.length]);
      const terms = (await session.run(feeds))._baseline_terms.data;
      baseline.forEach((sum, i) => (baseline[i] = sum + (terms[i] ?? 1)));
      this.#baselines.set(head, baseline);
    }
    const outputs = await session.run(feeds);
    return { status: outputs.unfamiliarity?.data[0] > 1 ? "unfamiliar" : "ok", values: outputs[head.name].data };
  }
}
