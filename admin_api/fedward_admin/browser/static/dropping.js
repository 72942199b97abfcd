/** @import { Chosen } from "./types.js" */

const CLUTTER = /(^|\/)(\.|(Thumbs\.db|desktop\.ini|__MACOSX)($|\/))/i;

/**
 * The files of a drop, with those in its folders.
 * @param {DataTransfer} transfer
 * @returns {Promise<Chosen[]>}
 */
export async function droppedFiles(transfer) {
  // A drop can be read only before the first await.
  const items = [...transfer.items].map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const found = items.map(({ entry, file }) => (entry?.isDirectory ? filesUnder(entry) : file ? [{ file, path: file.name }] : []));
  return (await Promise.all(found)).flat();
}

/**
 * The files of a picker, without what file managers leave in folders.
 * @param {Iterable<File>} files
 * @returns {Chosen[]}
 */
export function pickedFiles(files) {
  const inFolder = (/** @type {File} */ file) => file.webkitRelativePath.replace(/^[^/]*\//, "");
  return [...files].flatMap((file) => (CLUTTER.test(inFolder(file)) ? [] : [{ file, path: file.webkitRelativePath || file.name }]));
}

/**
 * @param {FileSystemEntry} entry
 * @returns {Promise<Chosen[]>}
 */
async function filesUnder(entry) {
  if (entry.isFile) {
    const file = await new Promise((...ends) => /** @type {FileSystemFileEntry} */ (entry).file(...ends));
    return [{ file, path: entry.fullPath.replace(/^\//, "") }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const files = [];
  for (;;) {
    /** @type {FileSystemEntry[]} */
    const entries = await new Promise((...ends) => reader.readEntries(...ends));
    if (!entries.length) return files.flat();
    for (const inner of entries.filter(({ name }) => !CLUTTER.test(name))) files.push(await filesUnder(inner));
  }
}
