// What stays in this browser for one user and one dataset, so that labels outlast a run.

/** @import { Case, RunState, Values } from "./types.js" */
import { resultOf, TABLES } from "./databases.js";
import { asProblem } from "./problem.js";

export class Store {
  #database;

  /** @param {IDBDatabase} database */
  constructor(database) {
    this.#database = database;
  }

  /** @returns {Promise<Case[]>} */
  async cases() {
    const spilt = this.#spilt;
    const stored = await resultOf(this.#table("cases").getAll());
    return stored.map((each) => (spilt[each.id]?.decided > each.decided ? spilt[each.id] : each));
  }

  /**
   * @param {string} id
   * @returns {Promise<Blob>}
   */
  async file(id) {
    const { content, type } = await resultOf(this.#table("files").get(id));
    return new Blob([content], { type });
  }

  /**
   * @param {string} backbone Names the network and the preparation that made them.
   * @returns {Promise<Map<string, Values>>}
   */
  async features(backbone) {
    const rows = await resultOf(this.#table("features").getAll());
    return new Map(rows.filter((row) => row.backbone === backbone).map((row) => [row.id, row.values]));
  }

  /**
   * @param {string} run
   * @returns {Promise<RunState>}
   */
  async run(run) {
    const empty = { status: null, head: null, draft: null, outbox: null, history: [] };
    return (await resultOf(this.#table("runs").get(run))) ?? empty;
  }

  /**
   * The bytes are copied: a stored `File` might only point at the original, which can be moved.
   * @param {Case} added
   * @param {{ content: ArrayBuffer, type: string }} file
   * @param {string} backbone
   * @param {Values} values
   */
  add(added, file, backbone, values) {
    return this.#write((table) => {
      table("cases").put(added, added.id);
      table("files").put(file, added.id);
      table("features").put({ id: added.id, backbone, values }, added.id);
    });
  }

  /**
   * @param {string} id
   * @param {string} backbone
   * @param {Values} values
   */
  putFeatures(id, backbone, values) {
    return this.#write((table) => table("features").put({ id, backbone, values }, id));
  }

  /**
   * A full database takes no label either. Local storage has a quota of its own, and keeps it.
   * @param {Case} decided
   */
  async putCase(decided) {
    try {
      await this.#write((table) => table("cases").put(decided, decided.id));
    } catch (error) {
      if (asProblem(error).reason !== "full") throw error;
      localStorage.setItem(this.#database.name, JSON.stringify({ ...this.#spilt, [decided.id]: decided }));
    }
  }

  /**
   * @param {string} run
   * @param {RunState} state
   */
  putRun(run, state) {
    return this.#write((table) => table("runs").put(state, run));
  }

  /** @param {string[]} ids */
  async remove(ids) {
    await this.#write((table) => ["cases", "files", "features"].forEach((name) => ids.map((id) => table(name).delete(id))));
    const kept = Object.entries(this.#spilt).filter(([id]) => !ids.includes(id));
    localStorage.setItem(this.#database.name, JSON.stringify(Object.fromEntries(kept)));
  }

  /** @returns {Record<string, Case>} */
  get #spilt() {
    return JSON.parse(localStorage.getItem(this.#database.name) ?? "{}");
  }

  /** @param {string} name */
  #table(name) {
    return this.#database.transaction(name).objectStore(name);
  }

  /**
   * All of the change is on disk, or none.
   * @param {(table: (name: string) => IDBObjectStore) => void} change
   * @returns {Promise<void>}
   */
  #write(change) {
    return new Promise((resolve, reject) => {
      const transaction = this.#database.transaction(TABLES, "readwrite", { durability: "strict" });
      transaction.oncomplete = () => resolve();
      transaction.onabort = () => reject(transaction.error);
      change((name) => transaction.objectStore(name));
    });
  }
}
