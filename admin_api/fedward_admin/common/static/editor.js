// The study form: line numbers, jumping to a fault, and opening a file.

/**
 * @param {HTMLTextAreaElement} text
 * @param {HTMLInputElement} picker
 * @param {HTMLElement} gutter
 */
export function assist(text, picker, gutter) {
  const marks = [...document.querySelectorAll(/** @type {"button"} */ ("button.line"))];
  const checked = text.value.split("\n");

  const number = () => {
    const rows = text.value.split("\n").map((line, at) => {
      const faulty = line === checked[at] && marks.some((mark) => Number(mark.dataset.line) === at + 1);
      return Object.assign(document.createElement(faulty ? "mark" : "div"), { textContent: String(at + 1) });
    });
    gutter.replaceChildren(...rows);
    follow();
  };
  const follow = () => (gutter.scrollTop = text.scrollTop);

  gutter.hidden = false;
  number();
  text.addEventListener("input", number);
  text.addEventListener("scroll", follow);
  // The guarantee and the sites that are shown are those of the form as it was checked.
  const withdraw = () => document.querySelector("button[name=launch]")?.closest("#outcome")?.remove();
  text.form?.addEventListener("input", withdraw);
  // After Back, the browser restores what was typed and ticked, and sends no event for that.
  addEventListener("pageshow", () =>
    setTimeout(() => {
      const ticks = [...document.querySelectorAll(/** @type {"input"} */ ("input[name=site]"))];
      if (text.value !== text.defaultValue || ticks.some((tick) => tick.checked !== tick.defaultChecked)) withdraw();
      number();
    }),
  );
  picker.onchange = async () => {
    text.value = (await picker.files?.[0]?.text()) ?? text.value;
    number();
  };
  for (const mark of marks) {
    mark.onclick = () => {
      const [lines, at] = [text.value.split("\n"), Number(mark.dataset.line) - 1];
      const start = lines.slice(0, at).reduce((sum, line) => sum + line.length + 1, 0);
      text.setSelectionRange(start, start + (lines[at]?.length ?? 0));
      text.focus();
      text.scrollTop = (text.scrollHeight * at) / lines.length - text.clientHeight / 2;
    };
  }
}
