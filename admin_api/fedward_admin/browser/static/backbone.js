// The frozen backbone, in onnxruntime-web.

/** @import { Preparation, Values } from "./types.js" */
import { readPicture } from "./pictures.js";
import { prepare } from "./prepare.js";

const MAX_THREADS = 4;

/**
 * @param {string} runtime The address of the runtime's module.
 * @param {ArrayBuffer} model
 * @param {Preparation} preparation
 * @returns {Promise<(file: Blob) => Promise<Values>>} Gives a file's features.
 */
export async function loadBackbone(runtime, model, preparation) {
  const ort = await import(runtime);
  ort.env.wasm.numThreads = self.crossOriginIsolated ? Math.min(navigator.hardwareConcurrency, MAX_THREADS) : 1;
  const session = await ort.InferenceSession.create(model, { executionProviders: ["wasm"] });
  const shape = [1, preparation.colour === "rgb" ? 3 : 1, preparation.height, preparation.width];
  return async (file) => {
    const image = new ort.Tensor("float32", prepare(await readPicture(file), preparation), shape);
    return Float32Array.from((await session.run({ image })).features.data);
  };
}
