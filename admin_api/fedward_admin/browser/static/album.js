// The clinic's images: their labels, their features, and what the shared model makes of them.

/** @import { Sample } from "./head.js" */
/** @import { Labels } from "./labels.js" */
/** @import { Store } from "./store.js" */
/** @import { Case, Chosen, Head, Listed, Terms, Values } from "./types.js" */
import { checksum } from "./checksum.js";
import { counted } from "./dom.js";
import { logProbabilities } from "./head.js";
import { inspect } from "./pictures.js";
import { asProblem, Problem } from "./problem.js";
import { holdsLabels, labelsIn } from "./tables.js";

export const MAX_IMAGES = 20_000;
const tooMany = () => new Problem("limit", `A browser keeps up to ${MAX_IMAGES.toLocaleString("en")} images. Add fewer.`);

/** @typedef {"open" | "labelled" | "rejected"} Pile */
/** @typedef {{ label: string, certainty: number, probabilities: number[] }} Suggestion */
/** @typedef {(done: number, total: number) => void} OnProgress */

/** What became of the files of one or more drops. */
export class Outcome {
  added = 0;
  /** @type {Set<string>} The images that a table has given a label, whether they are here or not. */
  fromTables = new Set();
  /** The images that found a label waiting. */
  awaited = 0;
  /** @type {string[]} */
  known = [];
  /** @type {string[]} */
  skipped = [];
  /** @type {string[]} The rows of tables that were not taken. */
  passedOver = [];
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
  #labels;
  #terms;
  #extract;
  #backbone;

  /**
   * @param {Store} store
   * @param {Labels} labels
   * @param {Terms} terms
   * @param {(file: Blob) => Promise<Values>} extract Gives an image's features.
   */
  constructor(store, labels, terms, extract) {
    this.#store = store;
    this.#labels = labels;
    this.#terms = terms;
    this.#extract = extract;
    this.#backbone = JSON.stringify([terms.backbone, terms.preparation]);
  }

  /** @param {Listed[]} images */
  async read(images) {
    this.cases = new Map(images.map((image) => [image.id, this.#labels.of(image)]));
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
   * @param {Case} of
   * @returns {Pile}
   */
  pileOf({ label, rejected }) {
    if (rejected) return "rejected";
    return label === null ? "open" : "labelled";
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

  /** What other studies have said about the images that are open here. */
  get offers() {
    return this.#labels.offers([...this.cases.values()].filter((each) => this.pileOf(each) === "open"));
  }

  /** @param {Pick<Case, "id" | "label" | "rejected">[]} changes */
  decide(changes) {
    const saving = this.#labels.decide(changes);
    for (const image of changes.flatMap(({ id }) => this.cases.get(id) ?? [])) this.cases.set(image.id, this.#labels.of(image));
    return saving;
  }

  /**
   * A file that cannot be used is skipped. A failure that would strike the next file too ends the work.
   * @param {Chosen[]} files
   * @param {Outcome} outcome
   * @param {OnProgress} onProgress
   */
  async add(files, outcome, onProgress) {
    const areTables = await Promise.all(files.map(holdsLabels));
    // The tables come first, as they need no network. Their labels wait in the store for images that come later.
    const [tables, images] = [true, false].map((wanted) => files.filter((_, at) => areTables[at] === wanted));
    if (images.length > MAX_IMAGES) throw tooMany();
    const all = [...tables, ...images];
    for (const [at, chosen] of all.entries()) {
      try {
        if (at < tables.length) {
          await this.#takeLabels(chosen, outcome);
          continue;
        }
        onProgress(at - tables.length, images.length);
        await this.#addImage(chosen, outcome);
      } catch (error) {
        const { reason, message } = asProblem(error);
        if (reason === "picture") {
          outcome.skipped.push(`${chosen.path} ${message}`);
          continue;
        }
        outcome.skipped = outcome.skipped.concat(all.slice(at).map(({ path }) => `${path} was not reached.`));
        throw error;
      }
    }
  }

  /**
   * A table changes nothing that was decided here.
   * @param {Chosen} table
   * @param {Outcome} outcome
   */
  async #takeLabels({ file, path }, outcome) {
    const { labels, unread } = labelsIn(await file.text(), this.#terms.classes);
    const rows = [...labels].map(([id, label]) => ({ id, label, rejected: false, here: this.#labels.of({ id, name: "" }) }));
    const isFree = (/** @type {Case} */ here) => !this.cases.has(here.id) || this.pileOf(here) === "open";
    const taken = rows.filter(({ here }) => isFree(here));
    const differing = rows.filter(({ label, here }) => !isFree(here) && (here.rejected || here.label !== label)).length;
    await this.decide(taken);
    for (const { id } of taken) outcome.fromTables.add(id);
    if (unread) outcome.passedOver.push(`${path}: passed over ${counted(unread, "row")} without a hash, or with no class of this study.`);
    if (differing) outcome.passedOver.push(`${path}: passed over ${counted(differing, "label")} where you have decided otherwise here.`);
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

  /** @returns {Promise<number>} How many stay, because another study has a label for them. */
  async removeRejected() {
    const rejected = this.pile("rejected").map(({ id }) => id);
    const ids = rejected.filter((id) => !this.#labels.isLabelledElsewhere(id));
    await this.#labels.remove(ids);
    for (const id of ids) [this.cases, this.#features, this.#suggestions].forEach((map) => map.delete(id));
    return rejected.length - ids.length;
  }

  /**
   * Two images may have one name. Their hashes tell them apart, here and in a manifest.
   * @param {Chosen} chosen
   * @param {Outcome} outcome
   */
  async #addImage({ file, path }, outcome) {
    const { type } = await inspect(file);
    const content = await file.arrayBuffer();
    const image = { id: await checksum(content), name: path };
    const twin = this.cases.get(image.id);
    if (twin) {
      outcome.known.push(`${path} ${twin.name === path ? "is here already" : `is the same image as ${twin.name}`}.`);
      return;
    }
    if (this.cases.size >= MAX_IMAGES) throw tooMany();
    const features = await this.#extract(new Blob([content], { type }));
    await this.#store.add(image, { content, type }, this.#backbone, features);
    const added = this.#labels.of(image);
    this.cases.set(image.id, added);
    this.#features.set(image.id, features);
    outcome.added += 1;
    if (added.label !== null && !outcome.fromTables.has(image.id)) outcome.awaited += 1;
  }
}
