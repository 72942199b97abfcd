// The clinic's part in one run: follow the shared model, train it, and release updates.

/** @import { Engine } from "./engine.js" */
/** @import { Sample } from "./head.js" */
/** @import { Service } from "./service.js" */
/** @import { Store } from "./store.js" */
/** @import { RunState, Status, Update, Values } from "./types.js" */
import { checksum, updateId } from "./checksum.js";
import { asProblem, Problem } from "./problem.js";
import { protect } from "./protect.js";

/** The server has seen the update and will never take it. A study that has just finished may have an earlier try. */
const FINAL_REFUSALS = ["stale", "malformed", "oversized", "exhausted", "uninvited"];
const FINISHED = "This study has finished, and takes no more updates.";
const REPEAT = "Training gave the same update as one that the study already has. Add or change labels, or wait until the shared model changes.";
const STALE = "The shared model has moved on since you trained. Train again: your labels are kept.";
const RELABELLED = "Your labels have changed since you trained. Train again.";

export class Participant {
  #run;
  #store;
  #service;
  #engine;

  /**
   * @param {string} run
   * @param {RunState} state
   * @param {Store} store
   * @param {Service} service
   * @param {Engine} engine
   */
  constructor(run, state, store, service, engine) {
    this.#run = run;
    this.state = state;
    this.#store = store;
    this.#service = service;
    this.#engine = engine;
  }

  /** By this browser's own record and by the server's, which has those of the clinic's other browsers too. */
  get released() {
    const { history, status } = this.state;
    return new Set([...history, ...(status?.receipts ?? [])].map(updateId)).size;
  }

  /**
   * Why the draft must not be sent, if it must not. The server would refuse a stale one, and still count it.
   * @param {string} labels Their fingerprint now.
   */
  whyOutdated(labels) {
    const { draft, status } = this.state;
    if (!draft || !status) return "";
    // A crash can undo a version, and give its number to another model.
    const undone = draft.version > status.version || (draft.version === status.version && draft.digest !== status.digest);
    if (undone || status.version - draft.version > status.terms.max_staleness) return STALE;
    return draft.labels === labels ? "" : RELABELLED;
  }

  /** @returns {Promise<Status>} */
  async refresh() {
    const status = await this.#service.status();
    const head = status.digest === this.state.head?.digest ? this.state.head : await this.#service.head();
    if (JSON.stringify(status) !== JSON.stringify(this.state.status) || head !== this.state.head) {
      this.state = { ...this.state, status, head };
      // These are only a copy, for when the service is away. A full store must not stop the suggestions.
      await this.#store.putRun(this.#run, this.state).catch(() => {});
    }
    return status;
  }

  /**
   * @param {Sample[]} samples
   * @param {string} labels Their fingerprint.
   * @param {(progress: number[]) => void} onProgress
   */
  async train(samples, labels, onProgress) {
    const { terms, lr } = await this.refresh();
    const { head } = this.state;
    if (!head || samples.length < terms.min_cases) {
      throw new Problem("few", `Label at least ${terms.min_cases} images before training.`);
    }
    const values = await this.#engine.run("train", { head: head.values, samples, recipe: terms.recipe, lr }, onProgress);
    if (!terms.protection.deviation && !values.every(Number.isFinite)) {
      throw new Problem("diverged", "Training gave no finite update. Ask the study's lead for a lower training.lr.");
    }
    await this.#refuseRepeat(head.version, protect(values, terms.protection));
    await this.#save({ draft: { version: head.version, digest: head.digest, cases: samples.length, values, labels } });
  }

  /**
   * Send the update that is waiting or, with none, protect the draft and send that.
   * @param {() => string} labels Gives their fingerprint.
   */
  async send(labels) {
    const { outbox } = this.state;
    try {
      // An earlier try may have arrived, with only its answer lost.
      if (!outbox || !(await this.#hasArrived(outbox))) await this.#post(outbox ?? (await this.#release(labels)));
    } catch (error) {
      const { reason, message } = asProblem(error);
      if (this.state.outbox && (FINAL_REFUSALS.includes(reason) || (reason === "finished" && this.state.status?.finished))) {
        const last = this.state.history.length - 1;
        const history = this.state.history.map((each, at) => (at === last ? { ...each, refusal: message } : each));
        await this.#save({ outbox: null, history });
      }
      throw error;
    }
    await this.#save({ outbox: null });
  }

  /** @param {Update} update */
  async #post(update) {
    try {
      await this.#service.send(update);
    } catch (error) {
      if (asProblem(error).reason !== "repeated" || !(await this.#hasArrived(update))) throw error;
    }
  }

  /**
   * The server's receipts have the last word. It throws for an update that arrived too late.
   * @param {Update} update
   */
  async #hasArrived({ version, values }) {
    const { finished } = await this.refresh();
    const receipt = await this.#receiptOf(version, values);
    if (receipt?.stale) throw new Problem("stale", STALE);
    if (!receipt && finished) throw new Problem("finished", FINISHED);
    return Boolean(receipt);
  }

  /**
   * @param {number} base
   * @param {Values} values
   */
  async #receiptOf(base, values) {
    const id = updateId({ base, checksum: await checksum(values) });
    return this.state.status?.receipts.find((receipt) => updateId(receipt) === id);
  }

  /**
   * Without noise, the same labels and model can give the same bytes, which the server would reject.
   * @param {number} base
   * @param {Values} values
   */
  async #refuseRepeat(base, values) {
    if (!(await this.#receiptOf(base, values))) return;
    await this.#save({ draft: null });
    throw new Problem("repeated", REPEAT);
  }

  /**
   * The noise is drawn once, and the release is on disk before it leaves.
   * @param {() => string} labels
   */
  async #release(labels) {
    const { terms, finished } = await this.refresh();
    if (finished) throw new Problem("finished", FINISHED);
    const { draft, history } = this.state;
    if (!draft) throw new Problem("few", "Train before you send.");
    if (this.released >= terms.protection.releases) {
      throw new Problem("exhausted", `Your clinic has sent the ${terms.protection.releases} updates that this study allows.`);
    }
    const outdated = this.whyOutdated(labels());
    if (outdated) throw new Problem("outdated", outdated);
    const { version, digest } = draft;
    // Differential privacy covers all that leaves, so the count of images stays here.
    const cases = terms.protection.deviation ? terms.min_cases : draft.cases;
    const outbox = { version, digest, cases, values: protect(draft.values, terms.protection) };
    await this.#refuseRepeat(version, outbox.values);
    const release = { checksum: await checksum(outbox.values), time: Date.now(), base: draft.version, cases: draft.cases };
    await this.#save({ draft: null, outbox, history: [...history, release] });
    return outbox;
  }

  /** @param {Partial<RunState>} change */
  async #save(change) {
    await this.#store.putRun(this.#run, { ...this.state, ...change });
    this.state = { ...this.state, ...change };
  }
}
