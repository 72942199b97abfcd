// PNG of 16 bits, of which a browser would keep 8. A 12-bit scan would be left with 16 shades.

/** @import { Picture } from "./types.js" */
import { Problem } from "./problem.js";

/** @type {Record<number, number>} Samples in a pixel, by colour type. */
const STRIDES = { 0: 1, 2: 3, 4: 2, 6: 4 };

/**
 * @param {Blob} file
 * @returns {Promise<Picture>}
 */
export async function readDeepPng(file) {
  const content = await file.arrayBuffer();
  const view = new DataView(content);
  const [width, height, stride] = [view.getUint32(16), view.getUint32(20), STRIDES[view.getUint8(25)]];
  const compressed = [];
  let plain = view.getUint8(28) === 0;
  for (let at = 8, kind = ""; kind !== "IEND"; at += view.getUint32(at) + 12) {
    kind = String.fromCharCode(...new Uint8Array(content, at + 4, 4));
    if (kind === "IDAT") compressed.push(new Uint8Array(content, at + 8, view.getUint32(at)));
    if (kind === "eXIf") plain = false;
  }
  if (!plain) throw new Problem("picture", "has 16 bits and is interlaced or has EXIF data. Export it without them.");
  if (!(width && height && stride)) throw new RangeError("bad header");

  const rowBytes = 1 + 2 * stride * width;
  const rows = await inflate(new Blob(compressed), height * rowBytes);
  unfilter(rows, rowBytes, 2 * stride);
  const samples = new Uint16Array(height * width * stride);
  for (let row = 0, next = 0; row < rows.length; row += rowBytes) {
    for (let at = row + 1; at < row + rowBytes; at += 2) samples[next++] = (rows[at] << 8) | rows[at + 1];
  }
  return { width, height, samples, stride, colours: stride < 3 ? 1 : 3, white: 65535 };
}

/**
 * @param {Blob} compressed
 * @param {number} length
 */
async function inflate(compressed, length) {
  const reader = compressed.stream().pipeThrough(new DecompressionStream("deflate")).getReader();
  const content = new Uint8Array(length);
  let filled = 0;
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    // This throws as soon as the data outgrows the header's size.
    content.set(piece.value, filled);
    filled += piece.value.length;
  }
  if (filled < length) throw new RangeError("too few rows");
  return content;
}

/**
 * Each row begins with the number of the predictor that was subtracted from its bytes.
 * @param {Uint8Array} rows
 * @param {number} rowBytes
 * @param {number} pixelBytes
 */
function unfilter(rows, rowBytes, pixelBytes) {
  for (let row = 0; row < rows.length; row += rowBytes) {
    const predict = PREDICTORS[rows[row]];
    for (let at = row + 1; at < row + rowBytes; at++) {
      const inner = at > row + pixelBytes;
      const [above, corner] = [row ? rows[at - rowBytes] : 0, row && inner ? rows[at - rowBytes - pixelBytes] : 0];
      rows[at] += predict(inner ? rows[at - pixelBytes] : 0, above, corner);
    }
  }
}

/** @type {((left: number, above: number, corner: number) => number)[]} */
const PREDICTORS = [
  () => 0,
  (left) => left,
  (_, above) => above,
  (left, above) => (left + above) >> 1,
  (left, above, corner) => {
    const toLeft = Math.abs(above - corner);
    const toAbove = Math.abs(left - corner);
    const toCorner = Math.abs(left + above - 2 * corner);
    if (toLeft <= toAbove && toLeft <= toCorner) return left;
    return toAbove <= toCorner ? above : corner;
  },
];
