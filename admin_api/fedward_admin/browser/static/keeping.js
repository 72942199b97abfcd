// The part of the page about what this browser keeps: saving it, erasing it, and noticing its loss.

/** @import { Kept, Owner } from "./databases.js" */
/** @import { Case } from "./types.js" */
import { belongsTo, countImages, erase, inventory, markFilled, wasFilled } from "./databases.js";
import { button, counted, find, say, typed } from "./dom.js";
import { asProblem } from "./problem.js";
import { labelsAsCsv, saveCsv } from "./tables.js";

const EVICTED = "The browser has removed the images and labels that it kept here, because its disk was short or its site data was cleared.";

export class Keeping {
  #name = "";
  #owner;
  #lost = false;
  /** @type {Case[]} */
  #cases = [];

  /**
   * None of this needs the study to answer.
   * @param {Owner} owner
   */
  constructor(owner) {
    this.#owner = owner;
    const dialog = typed("erasing", HTMLDialogElement);
    button("save").onclick = () => saveCsv("labels.csv", labelsAsCsv(this.#cases));
    button("keep").onclick = () => dialog.close();
    button("erase").onclick = async () => {
      const all = await inventory();
      const [own, locked] = [all.filter((kept) => belongsTo(kept, owner)), all.filter((kept) => this.#isLocked(kept))];
      find("others").hidden = button("confirm-all").hidden = all.length === own.length;
      button("confirm-locked").hidden = !find("key-notice").textContent;
      button("confirm").onclick = () => eraseAndReload(own);
      button("confirm-all").onclick = () => eraseAndReload(all);
      button("confirm-locked").onclick = () => eraseAndReload(locked);
      dialog.showModal();
    };
    const eraseAndReload = (/** @type {Kept[]} */ doomed) => {
      dialog.close();
      const tell = (/** @type {string} */ text) => say("study-notice", text);
      erase(doomed.map(({ name }) => name), tell).then(() => location.reload(), (error) => tell(asProblem(error).message));
    };
    find("kept").hidden = false;
  }

  /**
   * @param {IDBDatabase} database
   * @param {(why: string) => void} onGone The database can no longer be used.
   */
  watch(database, onGone) {
    this.#name = database.name;
    database.onclose = () => onGone(`${EVICTED} Reload the page to begin again.`);
    database.onversionchange = () => {
      database.close();
      onGone("These images are being erased. Reload the page to begin again.");
    };
    find("encrypted").hidden = false;
  }

  /** @param {Case[]} cases Those whose labels the CSV has. */
  offer(cases) {
    this.#cases = cases;
    button("save").disabled = !cases.some(({ label, rejected }) => label !== null && !rejected);
  }

  /** @param {Case[]} cases As the page found them. */
  async begin(cases) {
    this.#lost = !cases.length && (await wasFilled(this.#name));
    const all = await inventory();
    const count = async (/** @type {Kept[]} */ some) => (await Promise.all(some.map(countImages))).reduce((a, b) => a + b, 0);
    const [locked, plain] = [await count(all.filter((kept) => this.#isLocked(kept))), await count(all.filter(({ key }) => !key))];
    const lockedText =
      `This browser keeps ${counted(locked, "image")} of yours, with their labels, locked by a key that the service does not have now. ` +
      "They are unharmed, and open again if its admin restores a backup that was made after you added them. " +
      "Or add the images again, with the CSV of their labels.";
    const plainText =
      `An earlier release left ${counted(plain, "image")} of other users or datasets in this browser, not encrypted. ` +
      "They are encrypted when their owner next opens their study's page here.";
    say("key-notice", locked ? lockedText : "");
    say("plain-notice", plain ? plainText : "");
    await this.render(cases);
  }

  /** @param {Case[]} cases */
  async render(cases) {
    this.offer(cases);
    this.#lost &&= !cases.length;
    say("loss-notice", this.#lost ? `${EVICTED} Add the images again. The updates that you sent still count.` : "");
    await markFilled(this.#name, this.#lost || cases.length > 0);
    find("evictable").hidden = !cases.length || (await navigator.storage.persisted());
  }

  /**
   * Whether it holds this user's images of this dataset under another key.
   * @param {Kept} kept
   */
  #isLocked({ name, key, user, site, dataset }) {
    return Boolean(key) && name !== this.#name && user === this.#owner.user && site === this.#owner.site && dataset === this.#owner.dataset;
  }
}
