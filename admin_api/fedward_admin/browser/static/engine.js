/** @import { jobs } from "./worker.js" */
import { Problem } from "./problem.js";

/** The page's end of the worker. */
export class Engine {
  /** @type {Worker | null} */
  #worker = null;

  /**
   * @template {keyof typeof jobs} Name
   * @param {Name} name
   * @param {Parameters<(typeof jobs)[Name]>[0]} job
   * @param {(progress: number[]) => void} [onProgress]
   * @returns {Promise<Awaited<ReturnType<(typeof jobs)[Name]>>>}
   */
  run(name, job, onProgress) {
    const worker = (this.#worker ??= new Worker(new URL("worker.js", import.meta.url), { type: "module" }));
    const { port1, port2 } = new MessageChannel();
    return new Promise((resolve, reject) => {
      worker.onerror = () => {
        this.stop();
        reject(new Problem("offline", "The page could not start its worker. Check the connection, and try again."));
      };
      port1.onmessage = ({ data }) => {
        if (data.progress) return onProgress?.(data.progress);
        port1.close();
        data.reason ? reject(new Problem(data.reason, data.message)) : resolve(data.result);
      };
      worker.postMessage({ name, job }, [port2]);
    });
  }

  /** The next job gets a new worker. */
  stop() {
    this.#worker?.terminate();
    this.#worker = null;
  }
}
