// What stays in this browser for one user and one dataset. Nothing is written that is not encrypted.

/** @import { Bytes, Cipher } from "./cipher.js" */
/** @import { Decision, Listed, RunState, Values } from "./types.js" */
import { committed, resultOf, TABLES } from "./databases.js";
import { asProblem } from "./problem.js";

/** @typedef {[table: string, name: string, value?: unknown]} Change Without a value, the record is removed. */
/** @typedef {{ table: string, place: string, record: Bytes | undefined }} Encrypted */

/**
 * @param {Decision} decision
 * @returns {Change}
 */
export const decisionChange = (decision) => ["labels", `${decision.study} ${decision.id}`, decision];

export class Store {
  #database;
  #cipher;
  /** @type {Promise<unknown>} Encrypting takes a moment, in which no later write or read may get ahead. */
  #encrypting = Promise.resolve();

  /**
   * @param {IDBDatabase} database
   * @param {Cipher} cipher
   */
  constructor(database, cipher) {
    this.#database = database;
    this.#cipher = cipher;
  }

  /** @returns {Promise<Listed[]>} */
  images() {
    return this.#all("images");
  }

  /** @returns {Promise<Decision[]>} Those of every study. */
  decisions() {
    return this.#all("labels", this.#spilt);
  }

  /**
   * @param {string} id
   * @returns {Promise<Blob>}
   */
  async file(id) {
    const { content, type } = await this.#one("files", id);
    return new Blob([content], { type });
  }

  /**
   * @param {string} backbone Names the network and the preparation that made them.
   * @returns {Promise<Map<string, Values>>}
   */
  async features(backbone) {
    const rows = await this.#all("features");
    return new Map(rows.filter((row) => row.backbone === backbone).map((row) => [row.id, row.values]));
  }

  /**
   * @param {string} run
   * @returns {Promise<RunState>}
   */
  async run(run) {
    return (await this.#one("runs", run)) ?? { status: null, head: null, draft: null, outbox: null, history: [] };
  }

  /**
   * @param {Listed} image
   * @param {{ content: ArrayBuffer, type: string }} file
   * @param {string} backbone
   * @param {Values} values
   */
  add({ id, name }, file, backbone, values) {
    return this.write([["images", id, { id, name }], ["files", id, file], ["features", id, { id, backbone, values }]]);
  }

  /**
   * @param {string} id
   * @param {string} backbone
   * @param {Values} values
   */
  putFeatures(id, backbone, values) {
    return this.write([["features", id, { id, backbone, values }]]);
  }

  /**
   * A full database takes no label either. Local storage has a quota of its own, and keeps it.
   * @param {Decision[]} decisions
   */
  async putDecisions(decisions) {
    const records = await this.#encrypt(decisions.map(decisionChange));
    try {
      await this.#commit(records);
    } catch (error) {
      if (asProblem(error).reason !== "full") throw error;
      this.#spilt = new Map([...this.#spilt, ...records.map(({ place, record }) => /** @type {[string, Bytes]} */ ([place, record]))]);
    }
  }

  /**
   * @param {string} run
   * @param {RunState} state
   */
  putRun(run, state) {
    return this.write([["runs", run, state]]);
  }

  /**
   * @param {string[]} ids
   * @param {Decision[]} decisions All that are about them.
   */
  remove(ids, decisions) {
    const own = ids.flatMap((id) => ["images", "files", "features"].map((table) => [table, id]));
    return this.write([...own, ...decisions.map(decisionChange)].map(([table, name]) => [table, name]));
  }

  /**
   * All of the changes are on disk, or none.
   * @param {Change[]} changes
   */
  async write(changes) {
    await this.#commit(await this.#encrypt(changes));
  }

  /**
   * @param {Change[]} changes
   * @returns {Promise<Encrypted[]>}
   */
  #encrypt(changes) {
    const one = async (/** @type {Change} */ [table, name, value]) => {
      const place = await this.#cipher.place(`${table} ${name}`);
      return { table, place, record: value === undefined ? undefined : await this.#cipher.encrypt(place, value) };
    };
    const records = this.#encrypting.then(() => Promise.all(changes.map(one)));
    this.#encrypting = records.catch(() => {});
    return records;
  }

  /** @param {Encrypted[]} records */
  async #commit(records) {
    const transaction = this.#database.transaction(TABLES, "readwrite", { durability: "strict" });
    for (const { table, place, record } of records) {
      if (record) transaction.objectStore(table).put(record, place);
      else transaction.objectStore(table).delete(place);
    }
    await committed(transaction);
    const spilt = this.#spilt;
    if (records.filter(({ place }) => spilt.delete(place)).length) this.#spilt = spilt;
  }

  /**
   * @param {string} table
   * @param {string} name
   */
  async #one(table, name) {
    const place = await this.#cipher.place(`${table} ${name}`);
    const record = await resultOf(this.#database.transaction(table).objectStore(table).get(place));
    return record && this.#cipher.decrypt(place, record);
  }

  /**
   * @param {string} table
   * @param {Map<string, Bytes>} newer
   */
  async #all(table, newer = new Map()) {
    await this.#encrypting;
    const source = this.#database.transaction(table).objectStore(table);
    const [places, records] = await Promise.all([resultOf(source.getAllKeys()), resultOf(source.getAll())]);
    const stored = new Map(places.map((place, at) => [String(place), records[at]]));
    return Promise.all([...new Map([...stored, ...newer])].map(([place, record]) => this.#cipher.decrypt(place, record)));
  }

  /** @returns {Map<string, Bytes>} */
  get #spilt() {
    const kept = Object.entries(JSON.parse(localStorage.getItem(this.#database.name) ?? "{}"));
    return new Map(kept.map(([place, text]) => [place, Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]));
  }

  set #spilt(records) {
    const kept = [...records].map(([place, record]) => [place, btoa(String.fromCharCode(...record))]);
    localStorage.setItem(this.#database.name, JSON.stringify(Object.fromEntries(kept)));
  }
}
