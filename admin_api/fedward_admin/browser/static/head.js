// The last layer: a linear map from features to classes, trained as fedward/training/trainer.py trains it.

/** @import { Recipe, Values } from "./types.js" */
import { makeOptimizer } from "./optimizers.js";

/** @typedef {{ features: Values, label: number }} Sample */

/**
 * @param {Float32Array | Float64Array} head
 * @param {Values} features
 * @returns {number[]} The logarithm of each class's probability.
 */
export function logProbabilities(head, features) {
  const width = features.length;
  const classes = head.length / (width + 1);
  const logits = Array.from({ length: classes }, (_, output) => {
    let sum = head[classes * width + output];
    for (let at = 0; at < width; at++) sum += head[output * width + at] * features[at];
    return sum;
  });
  const most = Math.max(...logits);
  const total = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit - most), 0));
  return logits.map((logit) => logit - most - total);
}

/**
 * Train with a fresh optimiser.
 * @param {Values} start
 * @param {Sample[]} samples
 * @param {Recipe} recipe
 * @param {number} lr
 * @param {(done: number, steps: number, loss: number) => void} [onStep]
 * @param {Sample[][]} [batches]
 * @returns {Values} The change to the head.
 */
export function train(start, samples, recipe, lr, onStep = () => {}, batches = batchesOf(samples, recipe)) {
  const head = Float64Array.from(start);
  const classWeights = recipe.class_weights ?? balance(samples, start.length / (samples[0].features.length + 1));
  const step = makeOptimizer(recipe, head);
  batches.forEach((batch, done) => {
    const { loss, gradient } = differentiate(head, batch, classWeights, recipe.focal_gamma);
    for (let at = 0; at < head.length; at++) gradient[at] += recipe.proximal * (head[at] - start[at]);
    step(gradient, lr * (recipe.normalise_lr ? Math.min(1, batch.length / recipe.batch_size) : 1));
    onStep(done + 1, batches.length, loss);
  });
  return Float32Array.from(head, (value, at) => value - start[at]);
}

/**
 * The batch's mean of weight × −(1 − p)^γ·log p, and its gradient.
 * @param {Float64Array} head
 * @param {Sample[]} batch
 * @param {number[]} classWeights
 * @param {number} gamma
 */
function differentiate(head, batch, classWeights, gamma) {
  const gradient = new Float64Array(head.length);
  let loss = 0;
  for (const { features, label } of batch) {
    const logs = logProbabilities(head, features);
    const [entropy, weight, width] = [-logs[label], classWeights[label] / batch.length, features.length];
    const miss = Math.max(-Math.expm1(-entropy), 1e-12);
    loss += weight * miss ** gamma * entropy;
    const byEntropy = weight * (miss ** gamma + gamma * miss ** (gamma - 1) * Math.exp(-entropy) * entropy);
    logs.forEach((log, output) => {
      const byLogit = byEntropy * (Math.exp(log) - Number(output === label));
      for (let at = 0; at < width; at++) gradient[output * width + at] += byLogit * features[at];
      gradient[logs.length * width + output] += byLogit;
    });
  }
  return { loss, gradient };
}

/**
 * Each class that is present weighs the same in all, and a sample weighs one on average.
 * @param {Sample[]} samples
 * @param {number} classes
 */
function balance(samples, classes) {
  const counts = new Array(classes).fill(0);
  for (const { label } of samples) counts[label] += 1;
  const present = counts.filter(Boolean).length;
  return counts.map((count) => samples.length / present / Math.max(count, 1));
}

/**
 * @template T
 * @param {T[]} samples
 * @param {Recipe} recipe
 * @returns {T[][]}
 */
export function batchesOf(samples, { epochs, batch_size: size }) {
  // A step on a few left-over images would be the noisiest, and the last, so they join the batch before.
  const count = Math.max(Math.floor(samples.length / size) + Number(4 * (samples.length % size) > size), 1);
  return Array.from({ length: epochs }, () => shuffled(samples)).flatMap((order) =>
    Array.from({ length: count }, (_, at) => order.slice(at * size, at + 1 < count ? (at + 1) * size : undefined)),
  );
}

/**
 * @template T
 * @param {T[]} items
 */
function shuffled(items) {
  const order = [...items];
  for (let last = order.length - 1; last > 0; last--) {
    const other = Math.floor(Math.random() * (last + 1));
    [order[last], order[other]] = [order[other], order[last]];
  }
  return order;
}
