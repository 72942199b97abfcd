// Starts the page, and runs what its buttons ask for, one thing at a time.

/** @import { Chosen, RunState, Status } from "./types.js" */
import { Album } from "./album.js";
import { openDatabase } from "./databases.js";
import { button, counted, find, make, say, typed } from "./dom.js";
import { droppedFiles, pickedFiles } from "./dropping.js";
import { Engine } from "./engine.js";
import { Keeping } from "./keeping.js";
import { Messages } from "./messages.js";
import { Participant } from "./participant.js";
import { asProblem, Problem } from "./problem.js";
import { Review } from "./review.js";
import { Service } from "./service.js";
import { renderStanding } from "./standing.js";
import { Store } from "./store.js";
import { saveCsv, suggestionsAsCsv } from "./tables.js";

const POLL_MILLISECONDS = 4000;
const RENDER_MILLISECONDS = 1000;
const settings = /** @type {Record<string, string>} */ ({ ...find("clinic").dataset });
const owner = { user: settings.user, site: settings.site };

class Page {
  #service = new Service(settings.routes, settings.csrf);
  #engine = new Engine();
  #messages = new Messages();
  /** @type {{ album: Album, review: Review } | null} Null until the study's terms are known. */
  #work = null;
  /** The page does one thing at a time, and a poll waits its turn like the rest. */
  #queue = Promise.resolve();
  #busy = 0;
  #finished = false;
  #closed = false;
  #loaded = false;
  #store;
  #keeping;
  #participant;

  /**
   * @param {IDBDatabase} database
   * @param {Store} store
   * @param {RunState} state
   */
  constructor(database, store, state) {
    this.#store = store;
    this.#keeping = new Keeping(database, store, owner, (why) => this.#close(why));
    this.#participant = new Participant(settings.run, state, store, this.#service, this.#engine);
  }

  async start() {
    await this.#keeping.begin(await this.#store.cases());
    find("kept").hidden = false;
    this.#listen();
    while (!this.#closed) {
      await (this.#queue = this.#queue.then(() => this.#follow()));
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    }
  }

  #listen() {
    for (const id of ["files", "folder"]) {
      const input = typed(id, HTMLInputElement);
      button(`choose-${id}`).onclick = () => input.click();
      input.onchange = () => {
        this.#add(pickedFiles(input.files ?? []));
        input.value = "";
      };
    }
    // On the whole page, where a browser would otherwise leave it to show the file.
    document.ondragover = (event) => event.preventDefault();
    document.ondrop = async (event) => {
      event.preventDefault();
      if (this.#closed || !event.dataTransfer?.types.includes("Files")) return;
      this.#add(await droppedFiles(event.dataTransfer));
    };
    button("train").onclick = () => this.#act("training", (album) => this.#train(album));
    button("send").onclick = () => this.#act("training", (album) => this.#send(album));
    button("save-suggestions").onclick = () => this.#work && saveCsv("suggestions.csv", suggestionsAsCsv(this.#work.album));
    button("prune").onclick = () =>
      this.#act("keeping", async (album) => {
        await album.removeRejected();
        this.#forgetAdditions();
      });
  }

  async #follow() {
    if (this.#closed) return;
    const [before, finished] = [this.#participant.state, this.#finished];
    try {
      if (before.status) await this.#begin(before.status);
      const album = this.#work?.album;
      if (before.outbox && album) await this.#send(album).catch((error) => this.#complain("training", error));
      const status = await this.#participant.refresh();
      await this.#begin(status);
      this.#finished = Boolean(status.finished);
      this.#messages.end("answer");
      this.#tell("");
    } catch (error) {
      const { reason, message } = asProblem(error);
      this.#finished ||= reason === "finished";
      if (reason === "signed-out") this.#close(message);
      this.#tell(reason === "finished" ? `${message} Your images and labels are kept.` : message);
    }
    if (this.#finished && !finished) this.#messages.end("labels");
    if (before !== this.#participant.state || finished !== this.#finished) this.#render();
  }

  /** @param {string} text */
  #tell(text) {
    if (!this.#closed) say("study-notice", text);
  }

  /**
   * Takes the images off the screen, where the next person would see them.
   * @param {string} why
   */
  #close(why) {
    this.#tell(why);
    this.#closed = true;
    this.#engine.stop();
    typed("erasing", HTMLDialogElement).close();
    for (const id of ["work", "kept"]) find(id).hidden = true;
  }

  /** @param {Status} status */
  async #begin({ terms }) {
    if (this.#work) return;
    const album = new Album(this.#store, this.#engine, terms, () => this.#loadBackbone());
    await album.read();
    const review = new Review(album, this.#store, terms.classes, (saving) => {
      this.#messages.end("labels");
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
    say("adding-step", `Loading the network (${Math.ceil(terms.backbone_bytes / 1e6)} MB)…`);
    const model = await this.#service.backbone(terms.backbone);
    await this.#engine.run("load", { runtime: settings.runtime, model, preparation: terms.preparation }).catch((error) => {
      // A worker remembers a module that it failed to fetch.
      this.#engine.stop();
      throw new Problem("runtime", `The network did not load. Check the connection, and try again. ${error.message}`);
    });
    this.#loaded = true;
  }

  /** @param {Chosen[]} files */
  #add(files) {
    this.#act("adding", async (album) => {
      // Without this, a browser that runs short of space may drop the store unasked.
      navigator.storage.persist();
      this.#forgetAdditions();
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
      if (!files.length) return;
      const lastDecision = () => Math.max(...[...album.cases.values()].map((each) => each.decided));
      const [start, { added, relabelled, renamed, known, skipped, stopped }] = [Date.now(), await album.add(files, onProgress)];
      const others = [relabelled && `Took back ${counted(relabelled, "label")}.`, known.length && `Already here: ${known.length}.`, skipped.length && `Not added: ${counted(skipped.length, "file")}.`];
      say("adding-note", [`Added ${counted(added, "image")}.`, ...others.filter(Boolean)].join(" "));
      for (const line of [...skipped, ...renamed, ...known]) find("skipped").append(make("li", {}, line));
      if (relabelled || (added && lastDecision() < start)) this.#work?.review.rewind();
      if (stopped) throw stopped;
    });
  }

  #forgetAdditions() {
    say("adding-note", "");
    find("skipped").replaceChildren();
  }

  /** @param {Album} album */
  async #train(album) {
    await this.#participant.train(album.samples(), album.fingerprint, ([done, steps, loss]) =>
      this.#progress("training", done, steps, `Step ${done} of ${steps}, mean loss ${loss.toFixed(3)}`),
    );
  }

  /** @param {Album} album */
  async #send(album) {
    await this.#participant.send(() => album.fingerprint);
    this.#messages.show("training-notice", "");
    this.#messages.show("training-note", "The study has your update.", "action", "labels");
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
      this.#messages.end("action");
      try {
        if (!this.#work) throw new Problem("unavailable", "The study has not answered yet. Try again when it has.");
        await action(this.#work.album);
      } catch (error) {
        this.#complain(part, error);
      }
      document.getElementById(`${part}-progress`)?.setAttribute("hidden", "");
      document.getElementById(`${part}-step`)?.replaceChildren();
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
   * @param {string} step
   */
  #progress(part, value, max, step) {
    Object.assign(typed(`${part}-progress`, HTMLProgressElement), { max, value, hidden: false });
    say(`${part}-step`, step);
  }

  /**
   * @param {string} part
   * @param {unknown} error
   */
  #complain(part, error) {
    const { reason, message } = asProblem(error);
    if (reason === "signed-out") this.#close(message);
    else this.#messages.complain(`${part}-notice`, error);
  }

  #render() {
    const { status, head } = this.#participant.state;
    if (!this.#work || !status || this.#closed) return;
    const { album, review } = this.#work;
    find("work").hidden = false;
    album.suggestBy(head);
    review.render();
    renderStanding(this.#participant, status, album, { idle: !this.#busy, finished: this.#finished });
    button("prune").disabled = !album.pile("rejected").length;
    button("save-suggestions").disabled = !album.cases.size;
    this.#keeping.render([...album.cases.values()]);
  }
}

async function start() {
  if (!isSecureContext) throw new Problem("insecure", "This page needs an https address. Ask the service's admin.");
  const tell = (/** @type {string} */ text) => say("study-notice", text);
  const waiting = setTimeout(tell, 1000, "These images are open in another tab. Close it to go on here.");
  // Held until the tab closes: two tabs would overwrite each other's record of what has been released.
  const lock = `fedward/${owner.site}/${settings.dataset}/${owner.user}`;
  await new Promise((granted) => navigator.locks.request(lock, () => new Promise(() => granted(null))));
  clearTimeout(waiting);
  const database = await openDatabase(owner, settings.dataset, tell);
  tell("");
  const store = new Store(database);
  await new Page(database, store, await store.run(settings.run)).start();
}

start().catch((error) => say("study-notice", asProblem(error).message));
