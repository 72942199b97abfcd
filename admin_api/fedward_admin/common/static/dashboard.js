// Keeps a page's live part fresh, and helps with the study form. Every page works without it.

import { assist } from "./editor.js";

/** @param {HTMLElement | null} part Its forms get new keys at each showing, which is no change to a reader. */
const markup = (part) => part?.outerHTML.replace(/name="once" value="\w+"/g, "") ?? "";

/** @param {string} shown The markup that the live part was last given. */
function keepFresh(shown) {
  const live = document.getElementById("live");
  if (!live?.dataset.every) return;
  setTimeout(async () => {
    const response = await fetch(location.href).catch(() => null);
    if (response?.redirected) return location.reload();
    const text = response?.ok ? await response.text().catch(() => "") : "";
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("live");
    document.getElementById("offline")?.toggleAttribute("hidden", Boolean(fresh));
    // Text that is being selected would vanish.
    const replace = fresh && markup(fresh) !== shown && getSelection()?.isCollapsed;
    if (replace) {
      shown = markup(fresh);
      swap(live, fresh);
    }
    keepFresh(shown);
  }, Number(live.dataset.every));
}

/**
 * The keyboard's focus, the ticks and each table's sideways scroll stay where they were.
 * @param {HTMLElement} old
 * @param {HTMLElement} fresh
 */
function swap(old, fresh) {
  const controls = (/** @type {HTMLElement} */ part) => [...part.querySelectorAll(/** @type {"a"} */ ("a, button, input, .scroll"))];
  const ticks = (/** @type {HTMLElement} */ part) => [...part.querySelectorAll(/** @type {"input"} */ ("input[type=checkbox]"))];
  const ticked = ticks(old).flatMap((tick) => (tick.checked ? [tick.value] : []));
  // A table is known by its id, since its figures change.
  const identity = (/** @type {HTMLElement} */ control) => control.querySelector("table")?.id ?? control.outerHTML;
  const focused = controls(old).filter((control) => control === document.activeElement).map(identity)[0];
  const scrolled = [...old.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  old.replaceWith(fresh);
  for (const tick of ticks(fresh)) tick.checked = ticked.includes(tick.value);
  fresh.querySelectorAll(".scroll").forEach((table, at) => (table.scrollLeft = scrolled[at] ?? 0));
  controls(fresh).find((control) => identity(control) === focused)?.focus({ preventScroll: true });
}

const [text, picker, gutter] = ["text", "study-file", "line-numbers"].map((id) => document.getElementById(id));
if (text instanceof HTMLTextAreaElement && picker instanceof HTMLInputElement && gutter) assist(text, picker, gutter);
// A clinic's page in another tab closes at once, even if it cannot reach the service.
document.querySelector("form[action='/logout']")?.addEventListener("submit", () => new BroadcastChannel("fedward-sign-out").postMessage(null));
// A refused sign-in is the one post that is answered with a page. Reloading it must not count as another attempt.
if ("posted" in document.body.dataset) history.replaceState(null, "", location.href);
keepFresh(markup(document.getElementById("live")));
