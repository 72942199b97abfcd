// Keeps a page's live part fresh, and helps with the study form. Every page works without it.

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
    const replace = fresh && fresh.outerHTML !== shown && getSelection()?.isCollapsed;
    if (replace) {
      shown = fresh.outerHTML;
      swap(live, fresh);
    }
    keepFresh(shown);
  }, Number(live.dataset.every));
}

/**
 * The keyboard's focus and each table's sideways scroll stay where they were.
 * @param {HTMLElement} old
 * @param {HTMLElement} fresh
 */
function swap(old, fresh) {
  const controls = (/** @type {HTMLElement} */ part) => [...part.querySelectorAll(/** @type {"a"} */ ("a, button"))];
  const focused = controls(old).find((control) => control === document.activeElement)?.outerHTML;
  const scrolled = [...old.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  old.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((table, at) => (table.scrollLeft = scrolled[at] ?? 0));
  controls(fresh).find((control) => control.outerHTML === focused)?.focus({ preventScroll: true });
}

/**
 * @param {HTMLTextAreaElement} text
 * @param {HTMLInputElement} picker
 */
function assist(text, picker) {
  const outdate = () => document.querySelector("button[name=launch]")?.closest("#outcome")?.remove();
  text.form?.addEventListener("input", outdate);
  picker.onchange = async () => (text.value = (await picker.files?.[0]?.text()) ?? text.value);
  const marks = [...document.querySelectorAll(/** @type {"button"} */ ("button.line"))];
  for (const mark of marks) {
    mark.onclick = () => {
      const [lines, at] = [text.value.split("\n"), Number(mark.dataset.line) - 1];
      const start = lines.slice(0, at).reduce((sum, line) => sum + line.length + 1, 0);
      text.setSelectionRange(start, start + (lines[at]?.length ?? 0));
      text.focus();
    };
  }
}

const [text, picker] = ["text", "study-file"].map((id) => document.getElementById(id));
if (text instanceof HTMLTextAreaElement && picker instanceof HTMLInputElement) assist(text, picker);
keepFresh(document.getElementById("live")?.outerHTML ?? "");
