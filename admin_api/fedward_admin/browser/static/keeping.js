// The part of the page about what this browser keeps: saving it, erasing it, and noticing its loss.

/** @import { Owner } from "./databases.js" */
/** @import { Store } from "./store.js" */
import { erase, inventory, markFilled, wasFilled } from "./databases.js";
import { button, find, say, typed } from "./dom.js";
import { asProblem } from "./problem.js";
import { labelsAsCsv, saveCsv } from "./tables.js";

const EVICTED = "The browser has removed the images and labels that it kept here, because its disk was short or its site data was cleared.";

export class Keeping {
  #name;
  #lost = false;

  /**
   * None of this needs the study to answer.
   * @param {IDBDatabase} database
   * @param {Store} store
   * @param {Owner} owner
   * @param {(why: string) => void} onGone The database can no longer be used.
   */
  constructor(database, store, owner, onGone) {
    this.#name = database.name;
    database.onclose = () => onGone(`${EVICTED} Reload the page to begin again.`);
    database.onversionchange = () => {
      database.close();
      onGone("These images are being erased. Reload the page to begin again.");
    };
    const dialog = typed("erasing", HTMLDialogElement);
    button("save").onclick = async () => saveCsv("labels.csv", labelsAsCsv(await store.cases()));
    button("keep").onclick = () => dialog.close();
    button("erase").onclick = async () => {
      const { all, own } = await inventory(owner);
      find("others").hidden = button("confirm-all").hidden = all.length === own.length;
      button("confirm").onclick = () => eraseAndReload(own);
      button("confirm-all").onclick = () => eraseAndReload(all);
      dialog.showModal();
    };
    const eraseAndReload = (/** @type {string[]} */ names) => {
      dialog.close();
      const tell = (/** @type {string} */ text) => say("study-notice", text);
      erase(names, tell).then(() => location.reload(), (error) => tell(asProblem(error).message));
    };
  }

  /** @param {import("./types.js").Case[]} cases As the page found them. */
  async begin(cases) {
    this.#lost = !cases.length && (await wasFilled(this.#name));
    await this.render(cases);
  }

  /** @param {import("./types.js").Case[]} cases */
  async render(cases) {
    this.#lost &&= !cases.length;
    button("save").disabled = !cases.some(({ label, rejected }) => label !== null && !rejected);
    say("loss-notice", this.#lost ? `${EVICTED} Add the images again. The updates that you sent still count.` : "");
    await markFilled(this.#name, this.#lost || cases.length > 0);
    find("evictable").hidden = !cases.length || (await navigator.storage.persisted());
  }
}
