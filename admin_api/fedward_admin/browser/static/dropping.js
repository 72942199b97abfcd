/**
 * The files of a drop, with those in its folders.
 * @param {DataTransfer} transfer
 * @returns {Promise<File[]>}
 */
export async function droppedFiles(transfer) {
  // A drop can be read only before the first await.
  const items = [...transfer.items].map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const found = items.map(({ entry, file }) => (entry?.isDirectory ? filesUnder(entry) : (file ?? [])));
  return (await Promise.all(found)).flat();
}

/**
 * What file managers leave in folders.
 * @param {{ name: string }} file
 */
export const isClutter = ({ name }) => /^(\.|Thumbs\.db$|desktop\.ini$|__MACOSX$)/i.test(name);

/**
 * @param {FileSystemEntry} entry
 * @returns {Promise<File[]>}
 */
async function filesUnder(entry) {
  if (entry.isFile) return [await new Promise((...ends) => /** @type {FileSystemFileEntry} */ (entry).file(...ends))];
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const files = [];
  for (;;) {
    /** @type {FileSystemEntry[]} */
    const entries = await new Promise((...ends) => reader.readEntries(...ends));
    if (!entries.length) return files.flat();
    for (const inner of entries.filter((each) => !isClutter(each))) files.push(await filesUnder(inner));
  }
}
