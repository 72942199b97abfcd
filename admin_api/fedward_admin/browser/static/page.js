// Starts the page, and runs what its buttons ask for, one thing at a time.

/** @import { Listed, RunState, Status } from "./types.js" */
import { Album, Outcome } from "./album.js";
import { Cipher } from "./cipher.js";
import { lockOf, markAdding, openDatabase, wasAdding, withLock } from "./databases.js";
import { button, counted, find, make, say, typed } from "./dom.js";
import { Engine } from "./engine.js";
import { onFiles, takeFiles } from "./intake.js";
import { Keeping } from "./keeping.js";
import { Labels } from "./labels.js";
import { Messages } from "./messages.js";
import { earlierCases, encryptEarlierStores } from "./migration.js";
import { Participant } from "./participant.js";
import { asProblem, Problem } from "./problem.js";
import { Review } from "./review.js";
import { Service } from "./service.js";
import { leave, watchSession } from "./session.js";
import { renderStanding } from "./standing.js";
import { Store } from "./store.js";
import { saveCsv, suggestionsAsCsv } from "./tables.js";

const POLL_MILLISECONDS = 4000;
const RENDER_MILLISECONDS = 1000;
const settings = /** @type {Record<string, string>} */ ({ ...find("clinic").dataset });
const owner = { user: settings.user, site: settings.site, dataset: settings.dataset };
const service = new Service(settings.routes, settings.csrf);
const pause = () => new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
const INTERRUPTED = "This page was closed while it added files, so some may be missing. Add them again: it passes over those that are here.";
const NO_ROOM = "The browser has no room to encrypt your images. Nothing is lost: free some disk space, and reload the page. You can save your labels meanwhile.";

class Page {
  #engine = new Engine();
  #messages = new Messages();
  /** @type {{ album: Album, review: Review } | null} Null until the study's terms are known. */
  #work = null;
  /** The page does one thing at a time, and a poll waits its turn like the rest. */
  #queue = Promise.resolve();
  #saving = Promise.resolve();
  #busy = 0;
  #finished = false;
  #closed = false;
  /** @type {ArrayBuffer | null} */
  #model = null;
  #adding = false;
  /** @type {Listed[]} As the page found them. */
  #images = [];
  #name;
  #store;
  #labels;
  #keeping;
  #participant;

  /**
   * @param {IDBDatabase} database
   * @param {Store} store
   * @param {RunState} state
   */
  constructor(database, store, state) {
    this.#name = database.name;
    this.#store = store;
    this.#labels = new Labels(store, settings.study, JSON.parse(settings.classes));
    this.#keeping = new Keeping(owner);
    this.#keeping.watch(database, (why) => this.#close(why));
    this.#participant = new Participant(settings.run, state, store, service, this.#engine);
  }

  async start() {
    await this.#labels.read();
    this.#images = await this.#store.images();
    await this.#keeping.begin(this.#images.map((image) => this.#labels.of(image)));
    if (wasAdding(this.#name)) say("interrupted", INTERRUPTED);
    markAdding(this.#name, false);
    this.#listen();
    while (!this.#closed) {
      await (this.#queue = this.#queue.then(() => this.#follow()));
      await pause();
    }
  }

  #listen() {
    button("train").onclick = () => this.#act("training", (album) => this.#train(album));
    button("send").onclick = () => this.#act("training", (album) => this.#send(album));
    button("save-suggestions").onclick = () => this.#work && saveCsv("suggestions.csv", suggestionsAsCsv(this.#work.album));
    button("prune").onclick = () =>
      this.#act("keeping", async (album) => {
        const staying = await album.removeRejected();
        this.#forgetAdditions();
        if (staying) this.#messages.show("keeping-notice", `Kept ${counted(staying, "rejected image")} that you have labelled in another study.`, "action");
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
      if (reason === "signed-out") return leave();
      this.#tell(reason === "finished" ? `${message} Your images and labels are kept.` : message);
    }
    if (this.#finished && !finished) this.#messages.end("labels");
    if (before !== this.#participant.state || finished !== this.#finished) this.#render();
  }

  /** @param {string} text */
  #tell(text) {
    if (!this.#closed) say("study-notice", text);
  }

  /** @param {string} why The store is gone. */
  #close(why) {
    this.#tell(why);
    this.#closed = true;
    this.#engine.stop();
    onFiles(() => takeFiles().length && say("waiting-notice", "Nothing was added. Reload the page first."));
    typed("erasing", HTMLDialogElement).close();
    for (const id of ["work", "kept"]) find(id).hidden = true;
  }

  /** @param {Status} status */
  async #begin({ terms }) {
    if (this.#work) return;
    const album = new Album(this.#store, this.#labels, terms, (file) => this.#extract(terms, file));
    await album.read(this.#images);
    const review = new Review(album, this.#store, terms.classes, (saving) => {
      this.#messages.end("labels");
      this.#render();
      // Writes end in the order in which they began, so the last one says when all are on disk.
      const last = (this.#saving = saving.catch((error) => this.#complain("keeping", error)));
      find("kept").ariaBusy = "true";
      last.then(() => (find("kept").ariaBusy = String(last !== this.#saving)));
    });
    this.#work = { album, review };
    this.#render();
    if (album.outdated.length) this.#add();
    onFiles(() => this.#add());
  }

  /**
   * @param {Status["terms"]} terms
   * @param {Blob} file
   */
  async #extract({ backbone, backbone_bytes, preparation }, file) {
    if (!settings.runtime) throw new Problem("runtime", "No image can be read until the runtime is installed.");
    if (!this.#model) say("adding-step", `Loading the network (${Math.ceil(backbone_bytes / 1e6)} MB)…`);
    this.#model ??= await service.backbone(backbone);
    return this.#engine.features({ runtime: settings.runtime, model: this.#model, preparation }, file);
  }

  /** Files that come meanwhile join the same work, so one report covers them all. */
  #add() {
    if (this.#adding) return;
    this.#adding = true;
    this.#act("adding", async (album) => {
      // Without this, a browser that runs short of space may drop the store unasked.
      navigator.storage.persist();
      this.#forgetAdditions();
      const [start, outcome, onProgress] = [Date.now(), new Outcome(), this.#addingProgress()];
      let tried = false;
      try {
        await album.renewFeatures(onProgress).catch((error) => this.#complain("adding", error));
        for (let files; (files = takeFiles()).length; tried = true) {
          say("interrupted", "");
          markAdding(this.#name, true);
          await album.add(files, outcome, onProgress).catch((error) => this.#complain("adding", error));
        }
      } finally {
        this.#adding = false;
      }
      if (!tried || this.#closed) return;
      markAdding(this.#name, false);
      this.#report(outcome, album);
      // The image on the screen stays if the user has begun to label meanwhile.
      const decidedMeanwhile = [...album.cases.values()].some(({ id, decided }) => decided >= start && !outcome.fromTables.has(id));
      if (outcome.added && !decidedMeanwhile) this.#work?.review.rewind();
    });
  }

  /** @returns {import("./album.js").OnProgress} */
  #addingProgress() {
    let [began, rendered] = [0, performance.now()];
    return (done, total) => {
      // The first image waits for the network to load.
      if (done === 1) began = performance.now();
      const rate = done > 1 ? `, ${((1000 * (done - 1)) / (performance.now() - began)).toFixed(1)} a second` : "";
      this.#progress("adding", done, total, `Reading image ${done + 1} of ${total}${rate}`);
      if (performance.now() - rendered < RENDER_MILLISECONDS) return;
      rendered = performance.now();
      this.#render();
    };
  }

  /**
   * @param {Outcome} outcome
   * @param {Album} album
   */
  #report({ added, fromTables, awaited, known, skipped, passedOver }, album) {
    const early = [...fromTables].filter((id) => !album.cases.has(id)).length;
    const taken = fromTables.size - early + awaited;
    const sentences = [
      `Added ${counted(added, "image")}.`,
      taken && `Took back ${counted(taken, "label")}.`,
      early && `Kept ${counted(early, "label")} for images that are not here yet.`,
      known.length && `Already here: ${known.length}.`,
      skipped.length && `Not added: ${counted(skipped.length, "file")}.`,
    ];
    say("adding-note", sentences.filter(Boolean).join(" "));
    for (const line of [...passedOver, ...skipped, ...known]) find("skipped").append(make("li", {}, line));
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
        if (this.#work) await action(this.#work.album);
      } catch (error) {
        this.#complain(part, error);
      }
      document.getElementById(`${part}-progress`)?.setAttribute("hidden", "");
      document.getElementById(`${part}-step`)?.replaceChildren();
      this.#busy -= 1;
      this.#render();
      // A button loses the focus while it is disabled.
      if (focused?.matches("#train, #send") && [focused, document.body].includes(document.activeElement ?? focused)) {
        ["send", "train"].map(button).find((each) => !each.disabled)?.focus();
      }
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
    if (asProblem(error).reason !== "signed-out") return this.#messages.complain(`${part}-notice`, error);
    this.#closed = true;
    leave();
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

/** @param {string} text */
const tell = (text) => say("study-notice", text);

async function fetchCipher() {
  for (;;) {
    try {
      return await Cipher.from(await service.key());
    } catch (error) {
      if (!["offline", "unavailable"].includes(asProblem(error).reason)) throw error;
      tell("The service does not answer, and only it can unlock your images. The page keeps trying.");
      await pause();
    }
  }
}

async function start() {
  if (!isSecureContext) throw new Problem("insecure", "This page needs an https address. Ask the service's admin.");
  watchSession(service);
  // Held until the tab closes: two tabs would overwrite each other's record of what has been released.
  await new Promise((granted) => withLock(lockOf(owner), tell, () => new Promise(() => granted(null))));
  const cipher = await fetchCipher();
  try {
    await encryptEarlierStores(owner, cipher, tell);
  } catch (error) {
    new Keeping(owner).offer(await earlierCases(owner));
    throw asProblem(error).reason === "full" ? new Problem("full", NO_ROOM) : error;
  }
  const database = await openDatabase(owner, await cipher.id());
  tell("");
  const store = new Store(database, cipher);
  await new Page(database, store, await store.run(settings.run)).start();
}

start().catch((error) => (asProblem(error).reason === "signed-out" ? leave() : tell(asProblem(error).message)));
