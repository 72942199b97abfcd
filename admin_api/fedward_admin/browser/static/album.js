// The clinic's images: their labels, their features, and what the shared model makes of them.

/** @import { Engine } from "./engine.js" */
/** @import { Sample } from "./head.js" */
/** @import { Store } from "./store.js" */
/** @import { Case, Chosen, Head, Terms, Values } from "./types.js" */
import { checksum } from "./checksum.js";
import { logProbabilities } from "./head.js";
import { inspect } from "./pictures.js";
import { asProblem, Problem } from "./problem.js";
import { holdsLabels, labelsIn } from "./tables.js";

export const MAX_IMAGES = 20_000;
const tooMany = () => new Problem("limit", `A browser keeps up to ${MAX_IMAGES.toLocaleString("en")} images. Add fewer.`);

/** @typedef {"open" | "labelled" | "rejected"} Pile */
/** @typedef {{ label: string, certainty: number, probabilities: number[] }} Suggestion */
/** @typedef {(done: number, total: number) => void} OnProgress */

/**
 * Two folders may hold the same names, and a manifest would then give one file the other's label.
 * @param {string} path
 * @param {Set<string>} taken
 */
function freeName(path, taken) {
  let name = path;
  for (let number = 2; taken.has(name); number++) name = path.replace(/(\.[^./]*)?$/, ` (${number})$1`);
  return name;
}

export class Album {
  /** @type {Map<string, Case>} */
  cases = new Map();
  /** @type {Map<string, Values>} */
  #features = new Map();
  /** @type {Map<string, Suggestion>} */
  #suggestions = new Map();
  /** @type {Head | null} */
  #head = null;
  #store;
  #engine;
  #terms;
  #loadBackbone;
  #backbone;

  /**
   * @param {Store} store
   * @param {Engine} engine
   * @param {Terms} terms
   * @param {() => Promise<void>} loadBackbone Makes the engine ready to give features.
   */
  constructor(store, engine, terms, loadBackbone) {
    this.#store = store;
    this.#engine = engine;
    this.#terms = terms;
    this.#loadBackbone = loadBackbone;
    this.#backbone = JSON.stringify([terms.backbone, terms.preparation]);
  }

  async read() {
    this.cases = new Map((await this.#store.cases()).map((each) => [each.id, each]));
    this.#features = await this.#store.features(this.#backbone);
  }

  /** @param {Head | null} head */
  suggestBy(head) {
    if (head?.digest !== this.#head?.digest) this.#suggestions.clear();
    this.#head = head;
  }

  /**
   * @param {Case} of
   * @returns {Suggestion | undefined}
   */
  suggestion({ id }) {
    const features = this.#features.get(id);
    if (features && this.#head && !this.#suggestions.has(id)) {
      const probabilities = logProbabilities(this.#head.values, features).map(Math.exp);
      const certainty = Math.max(...probabilities);
      const label = this.#terms.classes[probabilities.indexOf(certainty)];
      this.#suggestions.set(id, { label, certainty, probabilities });
    }
    return this.#suggestions.get(id);
  }

  /**
   * A label from an earlier study that this one does not have is kept, and counts as none.
   * @param {Case} of
   * @returns {Pile}
   */
  pileOf({ label, rejected }) {
    if (rejected) return "rejected";
    return label !== null && this.#terms.classes.includes(label) ? "labelled" : "open";
  }

  /**
   * Open images come least certain first, and the others newest first.
   * @param {Pile} pile
   */
  pile(pile) {
    const rank = (/** @type {Case} */ each) => (pile === "open" ? (this.suggestion(each)?.certainty ?? 2) : -each.decided);
    return [...this.cases.values()]
      .filter((each) => this.pileOf(each) === pile)
      .map((each) => ({ each, rank: rank(each) }))
      .sort((a, b) => a.rank - b.rank)
      .map(({ each }) => each);
  }

  /** @returns {Sample[]} */
  samples() {
    return this.pile("labelled").flatMap(({ id, label }) => {
      const features = this.#features.get(id);
      return features ? [{ features, label: this.#terms.classes.indexOf(label ?? "") }] : [];
    });
  }

  /** It changes with the labelled images and their labels, and is the same again after an undo. */
  get fingerprint() {
    const term = (/** @type {Case} */ { id, label }) => BigInt(`0x${id.slice(0, 16)}`) * BigInt(1 + this.#terms.classes.indexOf(label ?? ""));
    return String(this.pile("labelled").reduce((sum, each) => sum + term(each), 0n));
  }

  /**
   * @param {Case} old
   * @param {string | null} label
   * @param {boolean} rejected
   */
  decide(old, label, rejected) {
    const decided = { ...old, label, rejected, decided: Math.max(Date.now(), old.decided + 1) };
    this.cases.set(old.id, decided);
    return this.#store.putCase(decided);
  }

  /**
   * A file that cannot be used is skipped. A failure that would strike the next file too ends the work.
   * @param {Chosen[]} files
   * @param {OnProgress} onProgress
   */
  async add(files, onProgress) {
    const outcome = { added: 0, relabelled: 0, renamed: /** @type {string[]} */ ([]), known: /** @type {string[]} */ ([]), skipped: /** @type {string[]} */ ([]), stopped: /** @type {Problem | null} */ (null) };
    if (files.length > MAX_IMAGES) throw tooMany();
    const [names, tables] = [new Set([...this.cases.values()].map(({ name }) => name)), /** @type {Blob[]} */ ([])];
    for (const [done, chosen] of files.entries()) {
      onProgress(done, files.length);
      try {
        if (await holdsLabels(chosen)) {
          tables.push(chosen.file);
          continue;
        }
        const name = freeName(chosen.path, names);
        const twin = await this.#addOne(chosen.file, name);
        if (twin) {
          outcome.known.push(`${chosen.path} ${twin.name === chosen.path ? "is here already" : `is the same image as ${twin.name}`}.`);
          continue;
        }
        outcome.added += 1;
        names.add(name);
        if (name !== chosen.path) outcome.renamed.push(`${chosen.path} has the name of another image, so the labels call it ${name}.`);
      } catch (error) {
        const { reason, message } = asProblem(error);
        if (reason === "picture") {
          outcome.skipped.push(`${chosen.path} ${message}`);
          continue;
        }
        outcome.skipped = outcome.skipped.concat(files.slice(done).map(({ path }) => `${path} was not reached.`));
        return { ...outcome, stopped: new Problem(reason, message) };
      }
    }
    for (const table of tables) outcome.relabelled += await this.#takeLabels(await table.text());
    return outcome;
  }

  /**
   * For the images that are here and undecided.
   * @param {string} table
   */
  async #takeLabels(table) {
    const labels = labelsIn(table, this.#terms.classes);
    const found = this.pile("open").filter(({ id }) => labels.has(id));
    await Promise.all(found.map((each) => this.decide(each, labels.get(each.id) ?? null, false)));
    return found.length;
  }

  /** The images that were added under another backbone or image size. */
  get outdated() {
    return [...this.cases.keys()].filter((id) => !this.#features.has(id));
  }

  /** @param {OnProgress} onProgress */
  async renewFeatures(onProgress) {
    const ids = this.outdated;
    for (const [done, id] of ids.entries()) {
      onProgress(done, ids.length);
      const features = await this.#extract(await this.#store.file(id));
      await this.#store.putFeatures(id, this.#backbone, features);
      this.#features.set(id, features);
    }
  }

  async removeRejected() {
    const ids = this.pile("rejected").map(({ id }) => id);
    await this.#store.remove(ids);
    for (const id of ids) [this.cases, this.#features, this.#suggestions].forEach((map) => map.delete(id));
  }

  /**
   * @param {Chosen["file"]} file
   * @param {string} name
   * @returns {Promise<Case | undefined>} The same image, if it was here already.
   */
  async #addOne(file, name) {
    const { type } = await inspect(file);
    const content = await file.arrayBuffer();
    const added = { id: await checksum(content), name, label: null, rejected: false, decided: 0 };
    const known = this.cases.get(added.id);
    if (known) return known;
    if (this.cases.size >= MAX_IMAGES) throw tooMany();
    const features = await this.#extract(new Blob([content], { type }));
    await this.#store.add(added, { content, type }, this.#backbone, features);
    this.cases.set(added.id, added);
    this.#features.set(added.id, features);
    return undefined;
  }

  /** @param {Blob} file */
  async #extract(file) {
    await this.#loadBackbone();
    return this.#engine.run("features", file);
  }
}
