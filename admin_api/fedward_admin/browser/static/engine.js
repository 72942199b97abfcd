/** @import { jobs } from "./worker.js" */
import { Problem } from "./problem.js";

const STALL_MILLISECONDS = 40_000;
const STALLED = Symbol();

/** @typedef {Parameters<typeof jobs.load>[0]} Network */

/** The page's end of the worker. */
export class Engine {
  /** @type {Worker | null} */
  #worker = null;
  /** Whether this worker has the network. */
  #loaded = false;

  /**
   * A worker can stall with no error, as in the runtime's threads. So a new one tries again, for as long as it takes.
   * @param {Network} network
   * @param {Blob} file
   */
  async features(network, file) {
    let timer = 0;
    const overdue = /** @type {Promise<typeof STALLED>} */ (new Promise((resolve) => (timer = setTimeout(resolve, STALL_MILLISECONDS, STALLED))));
    const answer = await Promise.race([this.#features(network, file), overdue]).finally(() => clearTimeout(timer));
    if (answer !== STALLED) return answer;
    this.stop();
    return this.#features(network, file);
  }

  /**
   * @param {Network} network
   * @param {Blob} file
   */
  async #features(network, file) {
    if (!this.#loaded) {
      await this.run("load", network).catch((error) => {
        // A worker remembers a module that it failed to fetch.
        this.stop();
        throw new Problem("runtime", `The network did not load. Check the connection, and try again. ${error.message}`);
      });
      this.#loaded = true;
    }
    return this.run("features", file);
  }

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
    this.#loaded = false;
  }
}
