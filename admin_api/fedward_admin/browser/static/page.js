// Starts the page, and runs what its buttons ask for, one thing at a time.

/** @import { Status } from "./types.js" */
import { Album } from "./album.js";
import { button, counted, find, make, say, typed } from "./dom.js";
import { droppedFiles, isClutter } from "./dropping.js";
import { Engine } from "./engine.js";
import { Participant } from "./participant.js";
import { asProblem, Problem } from "./problem.js";
import { Review } from "./review.js";
import { Service } from "./service.js";
import { renderStanding } from "./standing.js";
import { Store } from "./store.js";

const POLL_MILLISECONDS = 4000;
const RENDER_MILLISECONDS = 1000;
const SKIPPED_SHOWN = 20;
const settings = /** @type {Record<string, string>} */ ({ ...find("clinic").dataset });

class Page {
  #service = new Service(settings.routes, settings.csrf);
  #engine = new Engine();
  /** @type {{ album: Album, review: Review } | null} Null until the study's terms are known. */
  #work = null;
  /** The page does one thing at a time, and a poll waits its turn like the rest. */
  #queue = Promise.resolve();
  #busy = 0;
  #finished = false;
  #loaded = false;
  #store;
  #participant;

  /**
   * @param {Store} store
   * @param {import("./types.js").RunState} state
   */
  constructor(store, state) {
    this.#store = store;
    this.#participant = new Participant(settings.run, state, store, this.#service, this.#engine);
    this.#listen();
    this.#poll();
  }

  #listen() {
    for (const id of ["files", "folder"]) {
      const input = typed(id, HTMLInputElement);
      button(`choose-${id}`).onclick = () => input.click();
      input.onchange = () => {
        this.#add([...(input.files ?? [])].filter((file) => id === "files" || !isClutter(file)));
        input.value = "";
      };
    }
    // On the whole page, where a browser would otherwise leave it to show the file.
    document.ondragover = (event) => event.preventDefault();
    document.ondrop = async (event) => {
      event.preventDefault();
      if (event.dataTransfer?.types.includes("Files")) this.#add(await droppedFiles(event.dataTransfer));
    };
    button("train").onclick = () => this.#act("training", (album) => this.#train(album));
    button("send").onclick = () => this.#act("training", () => this.#send());
    button("prune").onclick = () => this.#act("keeping", (album) => album.removeRejected());
    button("save").onclick = () => this.#saveLabels();
    button("erase").onclick = () => typed("erasing", HTMLDialogElement).showModal();
    button("keep").onclick = () => typed("erasing", HTMLDialogElement).close();
    button("confirm").onclick = async () => {
      this.#engine.stop();
      await this.#store.erase();
      location.reload();
    };
  }

  async #poll() {
    await (this.#queue = this.#queue.then(() => this.#follow()));
    if (!this.#finished) setTimeout(() => this.#poll(), POLL_MILLISECONDS);
  }

  async #follow() {
    const before = this.#participant.state;
    try {
      if (before.status) await this.#begin(before.status);
      if (before.outbox) await this.#send().catch((error) => this.#complain("training", error));
      await this.#begin(await this.#participant.refresh());
      say("study-notice", "");
    } catch (error) {
      this.#complain("study", error);
    }
    if (before !== this.#participant.state || this.#finished) this.#render();
  }

  /** @param {Status} status */
  async #begin({ terms }) {
    if (this.#work) return;
    const album = new Album(this.#store, this.#engine, terms, () => this.#loadBackbone());
    await album.read();
    const review = new Review(album, this.#store, terms.classes, (saving) => {
      this.#render();
      saving.catch((error) => this.#complain("keeping", error));
    });
    this.#work = { album, review };
    this.#render();
    if (album.outdated.length) this.#add([]);
  }

  async #loadBackbone() {
    const terms = this.#participant.state.status?.terms;
    if (this.#loaded || !terms) return;
    if (!settings.runtime) throw new Problem("runtime", "No image can be read until the runtime is installed.");
    say("adding-note", `Loading the network (${Math.ceil(terms.backbone_bytes / 1e6)} MB)…`);
    const model = await this.#service.backbone(terms.backbone);
    await this.#engine.run("load", { runtime: settings.runtime, model, preparation: terms.preparation }).catch((error) => {
      // A worker remembers a module that it failed to fetch.
      this.#engine.stop();
      throw new Problem("runtime", `The network did not load. Check the connection, and try again. ${error.message}`);
    });
    this.#loaded = true;
  }

  /** @param {File[]} files */
  #add(files) {
    this.#act("adding", async (album) => {
      // Without this, a browser that runs short of space may drop the store unasked.
      navigator.storage.persist();
      find("skipped").replaceChildren();
      let [began, rendered] = [0, performance.now()];
      /** @type {import("./album.js").OnProgress} */
      const onProgress = (done, total) => {
        // The first image waits for the network to load.
        if (done === 1) began = performance.now();
        const rate = done > 1 ? `, ${((1000 * (done - 1)) / (performance.now() - began)).toFixed(1)} a second` : "";
        this.#progress("adding", done, total, `Reading image ${done + 1} of ${total}${rate}`);
        if (performance.now() - rendered < RENDER_MILLISECONDS) return;
        rendered = performance.now();
        this.#render();
      };
      await album.renewFeatures(onProgress);
      const lastDecision = () => Math.max(...[...album.cases.values()].map((each) => each.decided));
      const [start, { added, known, skipped, stopped }] = [Date.now(), await album.add(files, onProgress)];
      const parts = [`Added ${counted(added, "image")}.`, known ? `Already here: ${known}.` : ""];
      say("adding-note", files.length ? [...parts, skipped.length ? `Skipped ${counted(skipped.length, "file")}:` : ""].join(" ").trim() : "");
      const lines = skipped.length > SKIPPED_SHOWN ? [...skipped.slice(0, SKIPPED_SHOWN), "…"] : skipped;
      find("skipped").replaceChildren(...lines.map((line) => make("li", {}, line)));
      say("adding-notice", stopped && `${stopped} The remaining files were not added.`);
      if (added && lastDecision() < start) this.#work?.review.rewind();
    });
  }

  /** @param {Album} album */
  async #train(album) {
    await this.#participant.train(album.samples(), ([done, steps, loss]) =>
      this.#progress("training", done, steps, `Step ${done} of ${steps}, mean loss ${loss.toFixed(3)}`),
    );
  }

  async #send() {
    await this.#participant.send();
    say("training-notice", "");
    say("training-note", "The study has your update.");
  }

  /**
   * @param {string} part
   * @param {(album: Album) => Promise<void>} action
   */
  #act(part, action) {
    const focused = document.activeElement;
    this.#busy += 1;
    this.#render();
    this.#queue = this.#queue.then(async () => {
      say(`${part}-notice`, "");
      say(`${part}-note`, "");
      try {
        if (!this.#work) throw new Problem("unavailable", "The study has not answered yet. Try again when it has.");
        await action(this.#work.album);
      } catch (error) {
        say(`${part}-note`, "");
        this.#complain(part, error);
      }
      document.getElementById(`${part}-progress`)?.setAttribute("hidden", "");
      this.#busy -= 1;
      this.#render();
      // A button loses the focus while it is disabled.
      if (focused === button("train") && document.activeElement?.matches("body, #train")) button("send").focus();
    });
  }

  /**
   * @param {string} part
   * @param {number} value
   * @param {number} max
   * @param {string} note
   */
  #progress(part, value, max, note) {
    Object.assign(typed(`${part}-progress`, HTMLProgressElement), { max, value, hidden: false });
    say(`${part}-note`, note);
  }

  /**
   * @param {string} part
   * @param {unknown} error
   */
  #complain(part, error) {
    const { reason, message } = asProblem(error);
    this.#finished ||= reason === "finished";
    if (reason === "finished") say("study-notice", `${message} Your images and labels are kept.`);
    if (reason !== "finished" || part !== "study") say(`${part}-notice`, message);
  }

  #saveLabels() {
    const href = URL.createObjectURL(new Blob([this.#work?.album.labelsAsCsv() ?? ""], { type: "text/csv" }));
    make("a", { href, download: "labels.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  #render() {
    const { status, head } = this.#participant.state;
    if (!this.#work || !status) return;
    const { album, review } = this.#work;
    find("work").hidden = false;
    album.suggestBy(head);
    review.render();
    renderStanding(this.#participant, status, album, !this.#busy && !this.#finished);
    if (this.#finished) say("next", "The study has finished.");
    button("prune").disabled = !album.pile("rejected").length;
    button("save").disabled = !album.cases.size;
  }
}

async function start() {
  if (!isSecureContext) throw new Problem("insecure", "This page needs an https address. Ask the service's admin.");
  const name = `fedward/${settings.site}/${settings.dataset}`;
  const waiting = setTimeout(say, 1000, "study-notice", "These images are open in another tab. Close it to go on here.");
  // Held until the tab closes: two tabs would overwrite each other's record of what has been released.
  await new Promise((granted) => navigator.locks.request(name, () => new Promise(() => granted(null))));
  clearTimeout(waiting);
  say("study-notice", "");
  const store = await Store.open(name);
  new Page(store, await store.run(settings.run));
}

start().catch((error) => say("study-notice", asProblem(error).message));
