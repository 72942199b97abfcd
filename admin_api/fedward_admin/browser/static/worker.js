// All that takes long, away from the page's thread. It is handed its model, and asks the service for nothing.

/** @import { Sample } from "./head.js" */
/** @import { Preparation, Recipe, Values } from "./types.js" */
import { loadBackbone } from "./backbone.js";
import { train } from "./head.js";
import { asProblem } from "./problem.js";

const PROGRESS_MILLISECONDS = 50;

/** @type {Awaited<ReturnType<typeof loadBackbone>>} */
let backbone;

export const jobs = {
  /** @param {{ runtime: string, model: ArrayBuffer, preparation: Preparation }} job */
  async load({ runtime, model, preparation }) {
    backbone = await loadBackbone(runtime, model, preparation);
  },

  /** @param {Blob} file */
  features: (file) => backbone(file),

  /**
   * @param {{ head: Values, samples: Sample[], recipe: Recipe, lr: number }} job
   * @param {(progress: number[]) => void} report
   */
  async train({ head, samples, recipe, lr }, report) {
    let [reported, total] = [0, 0];
    return train(head, samples, recipe, lr, (done, steps, loss) => {
      total += loss;
      if (done < steps && performance.now() - reported < PROGRESS_MILLISECONDS) return;
      reported = performance.now();
      report([done, steps, total / done]);
    });
  },
};

self.onmessage = async ({ data: { name, job }, ports: [port] }) => {
  try {
    const run = jobs[/** @type {keyof typeof jobs} */ (name)];
    port.postMessage({ result: await run(job, (progress) => port.postMessage({ progress })) });
  } catch (error) {
    const { reason, message } = asProblem(error);
    port.postMessage({ reason, message });
  }
};
