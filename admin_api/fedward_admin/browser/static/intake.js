// Holds the files that are dropped or chosen until the page can add them. It loads before the rest, so it misses no drop.

/** @import { Chosen } from "./types.js" */
import { button, counted, say, typed } from "./dom.js";
import { droppedFiles, pickedFiles } from "./dropping.js";

/** @type {Chosen[]} */
let waiting = [];
let onArrival = () => {};

export function takeFiles() {
  say("waiting-notice", "");
  return waiting.splice(0);
}

/** @param {() => void} listener It is called at once if files are waiting. */
export function onFiles(listener) {
  onArrival = listener;
  if (waiting.length) listener();
}

/** @param {Chosen[]} files */
function hold(files) {
  if (!files.length) return say("waiting-notice", "There was no file in what you chose.");
  waiting = waiting.concat(files);
  say("waiting-notice", `Waiting to add ${counted(waiting.length, "file")}. Keep this page open.`);
  onArrival();
}

for (const id of ["files", "folder"]) {
  const input = typed(id, HTMLInputElement);
  button(`choose-${id}`).onclick = () => input.click();
  input.onchange = () => {
    hold(pickedFiles(input.files ?? []));
    input.value = "";
  };
}
// On the whole page, where a browser would otherwise leave it to show the file.
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  if (!event.dataTransfer?.types.includes("Files")) return;
  droppedFiles(event.dataTransfer).then(hold, (error) => say("waiting-notice", `Nothing of that drop was added, as it could not be read: ${error.message}`));
};
