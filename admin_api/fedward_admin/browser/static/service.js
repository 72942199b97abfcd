// Every request that the page makes. Only `send` has a body, and that is the protected update.

/** @import { Head, Receipt, Status, Update } from "./types.js" */
import { Problem } from "./problem.js";

const FORMAT = 1;
const TIMEOUT_MILLISECONDS = 60_000;
const OFFLINE = "The connection to the service is lost. Your images and labels are safe, and you can go on labelling.";

export class Service {
  #address;
  #csrf;

  /**
   * @param {string} address Of this run's routes for browsers.
   * @param {string} csrf
   */
  constructor(address, csrf) {
    this.#address = address;
    this.#csrf = csrf;
  }

  /** The secret from which this user's store is encrypted. */
  key() {
    return this.#ask("/key", (response) => response.arrayBuffer());
  }

  /** It fails once the session that loaded this page is over. */
  session() {
    return this.#ask("/session", async () => {});
  }

  /** @returns {Promise<Status>} */
  async status() {
    const status = await this.#ask("", (response) => response.json());
    if (status.terms.format === FORMAT) return status;
    throw new Problem("format", "The study's server and this service run different releases of fedward.");
  }

  /** @returns {Promise<Head>} */
  head() {
    return this.#ask("/head", async (response) => ({
      version: Number(response.headers.get("Fedward-Version")),
      digest: String(response.headers.get("Fedward-Digest")),
      values: new Float32Array(await response.arrayBuffer()),
    }));
  }

  /**
   * @param {string} checksum
   * @returns {Promise<ArrayBuffer>}
   */
  backbone(checksum) {
    // It may take long over a thin line.
    return this.#ask(`/backbones/${checksum}`, (response) => response.arrayBuffer(), { signal: null });
  }

  /**
   * @param {Update} update
   * @returns {Promise<Receipt>}
   */
  send({ version, digest, cases, values }) {
    const headers = { "Content-Type": "application/octet-stream" };
    const path = `/updates?version=${version}&digest=${digest}&cases=${cases}`;
    return this.#ask(path, (response) => response.json(), { method: "POST", headers, body: values });
  }

  /**
   * @template T
   * @param {string} path
   * @param {(response: Response) => Promise<T>} read
   * @param {RequestInit} [options]
   * @returns {Promise<T>}
   */
  async #ask(path, read, options) {
    try {
      // With the token, the service refuses this page as soon as its user's session is over.
      const headers = { ...options?.headers, "X-CSRF-Token": this.#csrf };
      const response = await fetch(this.#address + path, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS), ...options, headers });
      if (response.ok) return await read(response);
      if (response.status === 401 || response.status === 403) {
        throw new Problem("signed-out", "You are no longer signed in.");
      }
      const { reason, detail } = await response.json();
      throw new Problem(reason ?? "unavailable", detail ?? `The service could not answer (${response.status}).`);
    } catch (error) {
      throw error instanceof Problem ? error : new Problem("offline", OFFLINE);
    }
  }
}
