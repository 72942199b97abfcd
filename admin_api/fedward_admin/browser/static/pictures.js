// From a file to the pixels that fedward/data/formats/pictures.py would read. A file that would come out otherwise is refused.

/** @import { Picture } from "./types.js" */
import { readDeepPng } from "./png.js";
import { Problem } from "./problem.js";

const MAX_BYTES = 100_000_000;
const MAX_PIXELS = 64_000_000;
const WEBP_EXIF = 0x08;
const EXPORT = "Export it as PNG or JPEG";

/** @type {[string, RegExp][]} */
const SIGNATURES = [
  ["png", /^\x89PNG\r\n\x1a\n/],
  ["jpeg", /^\xff\xd8\xff/],
  ["DICOM", /^.{128}DICM/s],
  ["bmp", /^BM/],
  ["webp", /^RIFF.{4}WEBP/s],
  ["TIFF", /^(II[*+]\0|MM\0[*+])/],
];

/**
 * The file's format, by its content. It reads only the first bytes, so it is quick to refuse.
 * @param {Blob} file
 */
export async function inspect(file) {
  if (file.size > MAX_BYTES) throw unusable(`is larger than the limit of ${MAX_BYTES / 1e6} MB`);
  const start = await file
    .slice(0, 132)
    .arrayBuffer()
    .catch(() => Promise.reject(unusable("cannot be read")));
  const text = String.fromCharCode(...new Uint8Array(start));
  const format = SIGNATURES.find(([, signature]) => signature.test(text))?.[0];
  if (!format) throw unusable("is not a PNG, JPEG, BMP or WebP image");
  if (format === "DICOM" || format === "TIFF") throw unusable(`is ${format}, which a browser cannot read. ${EXPORT}`);
  const header = new DataView(start);
  if (format === "webp" && text.slice(12, 16) === "VP8X" && text.charCodeAt(20) & WEBP_EXIF) {
    throw unusable(`is WebP with EXIF data, whose orientation a browser would ignore. ${EXPORT}`);
  }
  const png = format === "png" && start.byteLength > 28;
  if (png) requireWithinLimit(header.getUint32(16), header.getUint32(20));
  return { type: `image/${format}`, deep: png && header.getUint8(24) === 16 };
}

/**
 * @param {Blob} file
 * @returns {Promise<Picture>}
 */
export async function readPicture(file) {
  const { deep } = await inspect(file);
  try {
    return deep ? await readDeepPng(file) : await readByBrowser(file);
  } catch (error) {
    throw error instanceof Problem ? error : unusable("is damaged or incomplete. Export it again");
  }
}

/**
 * @param {Blob} file
 * @returns {Promise<Picture>}
 */
async function readByBrowser(file) {
  // Python applies the EXIF orientation, and no colour profile.
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none", imageOrientation: "from-image" });
  try {
    const { width, height } = bitmap;
    requireWithinLimit(width, height);
    const canvas = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
    if (!canvas) throw unusable("is too large for this browser");
    canvas.drawImage(bitmap, 0, 0);
    const samples = canvas.getImageData(0, 0, width, height).data;
    for (let alpha = 3; alpha < samples.length; alpha += 4) {
      // A canvas multiplies colour by opacity, and so loses what Python would read.
      if (samples[alpha] < 255) throw unusable("has transparent or missing pixels. Export it without transparency");
    }
    return { width, height, samples, stride: 4, colours: 3, white: 255 };
  } finally {
    bitmap.close();
  }
}

/**
 * @param {number} width
 * @param {number} height
 */
function requireWithinLimit(width, height) {
  if (width * height > MAX_PIXELS) {
    throw unusable(`has ${width}×${height} pixels, above the limit of ${MAX_PIXELS / 1e6} million`);
  }
}

/** @param {string} what */
function unusable(what) {
  return new Problem("picture", `${what}.`);
}
