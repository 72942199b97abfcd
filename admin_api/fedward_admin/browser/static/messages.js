// The page's passing messages. Each is shown with what ends it, so none stays after it has stopped being true.

import { say } from "./dom.js";
import { asProblem } from "./problem.js";

/** @typedef {"answer" | "action" | "labels"} Ending The study answers, the user begins something, or a label changes. */

/** These hold only while the study cannot be reached. */
const PASSING = ["offline", "unavailable"];

export class Messages {
  /** @type {Map<string, Ending[]>} */
  #shown = new Map();

  /**
   * @param {string} id
   * @param {string} text
   * @param {Ending[]} endings
   */
  show(id, text, ...endings) {
    say(id, text);
    this.#shown.set(id, endings);
  }

  /**
   * @param {string} id
   * @param {unknown} error
   */
  complain(id, error) {
    const { reason, message } = asProblem(error);
    if (PASSING.includes(reason)) this.show(id, message, "answer", "action");
    else this.show(id, message, "action", ...(reason === "full" ? [] : /** @type {Ending[]} */ (["labels"])));
  }

  /** @param {Ending} ending */
  end(ending) {
    for (const [id, endings] of this.#shown) if (endings.includes(ending)) this.show(id, "");
  }
}
