// Clipping and Gaussian noise, as in fedward/privacy/noise.py.

/** @import { Protection, Values } from "./types.js" */

/**
 * The noise is added in double precision and then rounded, so that the sum's low bits do not show the update's.
 * An update that is not finite counts as none: to fail instead would tell something about the images.
 * @param {Values} values
 * @param {Protection} protection
 * @returns {Values}
 */
export function protect(values, { clip, deviation }) {
  const length = Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  const clipped = (/** @type {number} */ value) => (Number.isFinite(length) ? (value * clip) / Math.max(length, clip) : 0);
  return values.map((value) => clipped(value) + (deviation && deviation * normal()));
}

/** By Box and Muller's transform. */
function normal() {
  const [a, b, c, d] = crypto.getRandomValues(new Uint32Array(4));
  return Math.sqrt(-2 * Math.log(uniform(a, b))) * Math.cos(2 * Math.PI * uniform(c, d));
}

/**
 * 52 bits, and never 0 or 1.
 * @param {number} high
 * @param {number} low
 */
function uniform(high, low) {
  return ((high >>> 12) * 2 ** 32 + low + 0.5) / 2 ** 52;
}
