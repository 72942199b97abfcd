// What was decided about each image, study by study. No study changes what another has decided.

/** @import { Store } from "./store.js" */
/** @import { Case, Decision, Listed } from "./types.js" */

/** Formats 1 and 2 had one label for each image. It stands in every study that has its class, until that study has its own. */
export const ANY_STUDY = "";
const UNDECIDED = { label: null, rejected: false, decided: 0 };

export class Labels {
  /** @type {Map<string, Map<string, Decision>>} By study, and then by image. */
  #studies = new Map();
  #store;
  #study;
  #classes;

  /**
   * Runs with the same name and classes ask the same question, so they share their labels.
   * @param {Store} store
   * @param {string} name
   * @param {string[]} classes
   */
  constructor(store, name, classes) {
    this.#store = store;
    this.#study = JSON.stringify([name, ...classes.toSorted()]);
    this.#classes = classes;
  }

  async read() {
    for (const decision of await this.#store.decisions()) this.#keep(decision);
  }

  /**
   * The image as this study sees it.
   * @param {Listed} image
   * @returns {Case}
   */
  of({ id, name }) {
    const { label, rejected, decided } = this.#studies.get(this.#study)?.get(id) ?? this.#studies.get(ANY_STUDY)?.get(id) ?? UNDECIDED;
    return { id, name, label: this.#isClass(label) ? label : null, rejected, decided };
  }

  /**
   * An image need not be here yet: the label waits for it.
   * @param {Omit<Decision, "study" | "decided">[]} changes
   */
  decide(changes) {
    const decisions = changes.map(({ id, label, rejected }) => ({ study: this.#study, id, label, rejected, decided: Date.now() }));
    for (const decision of decisions) this.#keep(decision);
    return this.#store.putDecisions(decisions);
  }

  /**
   * The labels that other studies have for these images, where this study has the class too.
   * @param {Listed[]} images
   */
  offers(images) {
    return [...this.#studies].flatMap(([study, decisions]) => {
      if (study === this.#study || study === ANY_STUDY) return [];
      const labels = images.flatMap(({ id }) => decisions.get(id) ?? []).filter(({ label, rejected }) => !rejected && this.#isClass(label));
      return labels.length ? [{ study, name: String(JSON.parse(study)[0]), labels }] : [];
    });
  }

  /**
   * Whether another study would lose a label with this image.
   * @param {string} id
   */
  isLabelledElsewhere(id) {
    const isOwn = (/** @type {Decision} */ { study, label }) => study === this.#study || (study === ANY_STUDY && this.#isClass(label));
    return this.#about(id).some((decision) => decision.label !== null && !decision.rejected && !isOwn(decision));
  }

  /**
   * Removes the images from the store, with all that was decided about them.
   * @param {string[]} ids
   */
  async remove(ids) {
    await this.#store.remove(ids, ids.flatMap((id) => this.#about(id)));
    for (const decisions of this.#studies.values()) ids.forEach((id) => decisions.delete(id));
  }

  /** @param {string} id */
  #about(id) {
    return [...this.#studies.values()].flatMap((decisions) => decisions.get(id) ?? []);
  }

  /** @param {string | null} label */
  #isClass(label) {
    return label !== null && this.#classes.includes(label);
  }

  /** @param {Decision} decision */
  #keep(decision) {
    const decisions = this.#studies.get(decision.study) ?? new Map();
    this.#studies.set(decision.study, decisions.set(decision.id, decision));
  }
}
