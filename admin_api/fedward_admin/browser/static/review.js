// The part of the page in which suggestions are accepted, changed or rejected.

/** @import { Album, Pile } from "./album.js" */
/** @import { Store } from "./store.js" */
/** @import { Case } from "./types.js" */
import { button, counted, find, make, percent, say, typed } from "./dom.js";

const THUMBNAILS = 24;
const DIGITS = "1234567890";
/** @type {Pile[]} */
const PILES = ["open", "labelled", "rejected"];
const EMPTY = {
  open: "No image is waiting for a label.",
  labelled: "No image is labelled yet.",
  rejected: "No image is rejected.",
};

export class Review {
  /** @type {Pile} */
  #pile = "open";
  /** @type {Case[]} */
  #cases = [];
  /** @type {Case | undefined} It stays when the order changes, so that a key never labels an image unseen. */
  #current;
  /** @type {Case[][]} For each step, its images as they were before it. */
  #undo = [];
  #offered = "";
  /** @type {Map<string, Promise<string>>} */
  #addresses = new Map();
  #album;
  #store;
  #classes;
  #onChange;
  #choices;

  /**
   * @param {Album} album
   * @param {Store} store
   * @param {string[]} classes
   * @param {(saving: Promise<void>) => void} onChange
   */
  constructor(album, store, classes, onChange) {
    this.#album = album;
    this.#store = store;
    this.#classes = classes;
    this.#onChange = onChange;
    this.#choices = classes.map((name, place) => {
      const [bar, share] = [make("meter", { ariaHidden: "true" }), make("span", { className: "share" })];
      const key = make("kbd", { ariaHidden: "true" }, DIGITS[place] ?? "");
      const onclick = () => this.#label(name);
      return { bar, share, choice: make("button", { onclick }, key, make("span", {}, name), bar, share) };
    });
    find("choices").replaceChildren(...this.#choices.map(({ choice }) => choice));
    button("accept").onclick = () => this.#accept();
    button("reject").onclick = () => this.#reject();
    button("undo").onclick = () => this.#takeBack();
    for (const pile of PILES) button(`pile-${pile}`).onclick = () => this.#select(undefined, pile);
    document.addEventListener("keydown", (event) => this.#press(event));
  }

  /** Go to the head of the pile. */
  rewind() {
    this.#select(undefined);
  }

  render() {
    const piles = PILES.map((pile) => this.#album.pile(pile));
    PILES.forEach((pile, at) => {
      say(`count-${pile}`, piles[at].length.toLocaleString("en"));
      button(`pile-${pile}`).ariaPressed = String(pile === this.#pile);
    });
    this.#cases = piles[PILES.indexOf(this.#pile)];
    const current = (this.#current = this.#cases.find(({ id }) => id === this.#current?.id) ?? this.#cases[0]);
    find("bench").hidden = !current;
    say("empty", current ? "" : EMPTY[this.#pile]);
    button("undo").disabled = !this.#undo.length;
    this.#renderStrip();
    this.#renderOffers();
    if (current) this.#renderCurrent(current);
  }

  /** Two studies may mean different things by one class, so the user chooses whether to take the labels. */
  #renderOffers() {
    const offers = this.#album.offers.map(({ study, name, labels }) => ({ study, text: `Copy ${counted(labels.length, "label")} from ${name}` }));
    // A button that is made again loses the focus.
    if (this.#offered === JSON.stringify(offers)) return;
    this.#offered = JSON.stringify(offers);
    find("offers").replaceChildren(...offers.map(({ study, text }) => make("button", { onclick: () => this.#copyFrom(study) }, text)));
  }

  /** @param {string} study */
  #copyFrom(study) {
    const labels = this.#album.offers.find((offer) => offer.study === study)?.labels ?? [];
    this.#undo.push(labels.flatMap(({ id }) => this.#album.cases.get(id) ?? []));
    this.#onChange(this.#album.decide(labels));
    button("undo").focus();
  }

  /** @param {Case} current */
  #renderCurrent(current) {
    const suggestion = this.#album.suggestion(current);
    this.#fill(typed("picture", HTMLImageElement), current);
    say("name", current.name);
    const yours = current.label && this.#pile === "labelled" ? ` Your label: ${current.label}.` : "";
    say("verdict", (suggestion ? `Suggested: ${suggestion.label}, ${percent(suggestion.certainty)}.` : "No suggestion yet.") + yours);
    button("accept").disabled = !suggestion;
    this.#choices.forEach(({ choice, bar, share }, place) => {
      bar.value = suggestion?.probabilities[place] ?? 0;
      share.textContent = suggestion ? percent(bar.value) : "";
      choice.classList.toggle("suggested", this.#classes[place] === suggestion?.label);
      choice.ariaPressed = String(this.#pile === "labelled" && this.#classes[place] === current.label);
    });
  }

  #renderStrip() {
    const first = this.#place - (this.#place % THUMBNAILS);
    const shown = this.#cases.slice(first, first + THUMBNAILS);
    const thumbnails = shown.map((each) => {
      const image = make("img", { alt: each.name });
      this.#fill(image, each);
      const caption = this.#pile === "labelled" ? each.label : this.#album.suggestion(each)?.label;
      const properties = { tabIndex: -1, ariaCurrent: String(each === this.#current), onclick: () => this.#select(each) };
      return make("button", properties, image, make("span", {}, caption ?? ""));
    });
    find("strip").replaceChildren(...thumbnails);
    for (const [id, address] of this.#addresses) {
      if (shown.some((each) => each.id === id)) continue;
      address.then(URL.revokeObjectURL);
      this.#addresses.delete(id);
    }
  }

  /**
   * @param {HTMLImageElement} image
   * @param {Case} shown
   */
  async #fill(image, { id }) {
    const pending = this.#addresses.get(id) ?? this.#store.file(id).then(URL.createObjectURL, () => "");
    this.#addresses.set(id, pending);
    if (image.dataset.id === id) return;
    image.dataset.id = id;
    const address = await pending;
    if (image.dataset.id === id) image.src = address;
  }

  get #place() {
    return Math.max(this.#cases.findIndex((each) => each === this.#current), 0);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open], #work[hidden]")) return;
    /** @type {Record<string, () => void>} */
    const actions = {
      a: () => this.#accept(),
      r: () => this.#reject(),
      u: () => this.#takeBack(),
      arrowleft: () => this.#move(-1),
      arrowright: () => this.#move(1),
      ...Object.fromEntries(this.#classes.slice(0, DIGITS.length).map((name, at) => [DIGITS[at], () => this.#label(name)])),
    };
    const action = actions[event.key.toLowerCase()];
    // A key that is held down must not accept a whole pile.
    if (!action || (event.repeat && !event.key.startsWith("Arrow"))) return;
    event.preventDefault();
    action();
  }

  #accept() {
    const suggestion = this.#current && this.#album.suggestion(this.#current);
    if (suggestion) this.#label(suggestion.label);
  }

  #reject() {
    this.#decide(this.#current?.label ?? null, true);
  }

  /** @param {string} label */
  #label(label) {
    this.#decide(label, false);
  }

  /**
   * @param {string | null} label
   * @param {boolean} rejected
   */
  #decide(label, rejected) {
    const decided = this.#current;
    if (!decided) return;
    this.#undo.push([decided]);
    this.#current = this.#pile === "open" ? undefined : this.#cases[this.#place + 1];
    this.#onChange(this.#album.decide([{ id: decided.id, label, rejected }]));
  }

  #takeBack() {
    const before = this.#undo.pop()?.filter(({ id }) => this.#album.cases.has(id));
    if (!before?.length) return this.render();
    [this.#current, this.#pile] = [before[0], this.#album.pileOf(before[0])];
    this.#onChange(this.#album.decide(before));
  }

  /** @param {number} by */
  #move(by) {
    this.#select(this.#cases[this.#place + by] ?? this.#current);
  }

  /**
   * @param {Case | undefined} chosen
   * @param {Pile} pile
   */
  #select(chosen, pile = this.#pile) {
    [this.#current, this.#pile] = [chosen, pile];
    this.render();
  }
}
