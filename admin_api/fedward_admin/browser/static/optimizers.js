// torch.optim's SGD, Adam and AdamW, with its defaults.

/** @import { Recipe } from "./types.js" */

const [BETA1, BETA2, EPSILON] = [0.9, 0.999, 1e-8];

/**
 * @param {Recipe} recipe
 * @param {Float64Array} head
 * @returns {(gradient: Float64Array, lr: number) => void} Takes one step, in place.
 */
export function makeOptimizer({ optimizer, momentum, weight_decay: decay }, head) {
  const first = new Float64Array(head.length);
  const second = new Float64Array(head.length);
  let steps = 0;
  return (gradient, lr) => {
    steps += 1;
    const [firstBias, secondBias] = [1 - BETA1 ** steps, 1 - BETA2 ** steps];
    for (let at = 0; at < head.length; at++) {
      let slope = gradient[at];
      if (optimizer === "adamw") head[at] *= 1 - lr * decay;
      else slope += decay * head[at];
      if (optimizer === "sgd") {
        first[at] = momentum * first[at] + slope;
        head[at] -= lr * first[at];
      } else {
        first[at] = BETA1 * first[at] + (1 - BETA1) * slope;
        second[at] = BETA2 * second[at] + (1 - BETA2) * slope * slope;
        head[at] -= (lr * first[at]) / firstBias / (Math.sqrt(second[at] / secondBias) + EPSILON);
      }
    }
  };
}
