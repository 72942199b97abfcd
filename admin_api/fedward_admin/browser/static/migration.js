// Moves what formats 1 and 2 stored in the clear into encrypted databases, and deletes the old ones.

/** @import { Cipher } from "./cipher.js" */
/** @import { Kept, Owner } from "./databases.js" */
/** @import { Change } from "./store.js" */
/** @import { Case } from "./types.js" */
import { belongsTo, committed, erase, inventory, lockOf, markFilled, openDatabase, resultOf, wasFilled } from "./databases.js";
import { ANY_STUDY } from "./labels.js";
import { asProblem, Problem } from "./problem.js";
import { decisionChange, Store } from "./store.js";

/** The images move a few at a time, so the disk needs no room for a second copy of all. */
const [BATCH_BYTES, BATCH_IMAGES] = [8_000_000, 100];
const IMAGE_TABLES = ["cases", "files", "features"];

/**
 * All of this user's datasets. A database without an owner goes to the clinic's first user who opens its dataset.
 * @param {Owner} owner The caller holds its lock.
 * @param {Cipher} cipher
 * @param {(message: string) => void} tell
 */
export async function encryptEarlierStores(owner, cipher, tell) {
  for (const old of (await inventory()).filter((kept) => !kept.key && belongsTo(kept, owner))) {
    const its = { user: owner.user, site: old.site, dataset: old.dataset };
    const work = () => migrate(old, its, cipher, tell);
    if (lockOf(its) === lockOf(owner)) await work().catch(explain);
    // Another dataset that is in use, or does not fit, waits until the next visit. The page says that it is left.
    else if (old.user) await navigator.locks.request(lockOf(its), { ifAvailable: true }, (lock) => lock && work().catch(() => {}));
  }
  // Those formats kept their mark of a filled store under the lock's name. If it is still there, the store was evicted.
  if (await wasFilled(lockOf(owner))) {
    await markFilled(`${lockOf(owner)}/${await cipher.id()}`, true);
    await markFilled(lockOf(owner), false);
  }
}

/** @param {unknown} error */
function explain(error) {
  if (asProblem(error).reason !== "full") throw error;
  throw new Problem("full", "The browser has no room to encrypt your images. Nothing is lost: free some disk space, and reload the page.");
}

/**
 * A record is deleted only once its encrypted copy is on disk, so the work can stop anywhere and go on later.
 * @param {Kept} old
 * @param {Owner} owner
 * @param {Cipher} cipher
 * @param {(message: string) => void} tell
 */
async function migrate({ name }, owner, cipher, tell) {
  const [source, target] = [await resultOf(indexedDB.open(name)), await openDatabase(owner, await cipher.id())];
  try {
    // A database that another tab deleted a moment ago comes back without tables.
    if (source.objectStoreNames.contains("cases")) await move(source, new Store(target, cipher), tell);
    if (await wasFilled(name)) await markFilled(target.name, true);
  } finally {
    [source, target].forEach((database) => database.close());
  }
  await erase([name], tell);
}

/**
 * @param {IDBDatabase} source
 * @param {Store} store
 * @param {(message: string) => void} tell
 */
async function move(source, store, tell) {
  const table = (/** @type {string} */ name) => source.transaction(name).objectStore(name);
  /** @type {Record<string, Case>} The labels that a full database did not take. */
  const spilt = JSON.parse(localStorage.getItem(source.name) ?? "{}");
  /** @type {Case[]} */
  const cases = await resultOf(table("cases").getAll());
  let [changes, ids, bytes] = [/** @type {Change[]} */ ([]), /** @type {string[]} */ ([]), 0];
  for (const [done, stored] of cases.entries()) {
    const { id, name, label, rejected, decided } = spilt[stored.id]?.decided > stored.decided ? spilt[stored.id] : stored;
    const [file, features] = [await resultOf(table("files").get(id)), await resultOf(table("features").get(id))];
    changes.push(["images", id, { id, name }], ["files", id, file], ["features", id, features]);
    if (label !== null || rejected) changes.push(decisionChange({ study: ANY_STUDY, id, label, rejected, decided }));
    ids.push(id);
    bytes += file.content.byteLength;
    if (bytes < BATCH_BYTES && ids.length < BATCH_IMAGES && done + 1 < cases.length) continue;
    await store.write(changes);
    const removal = source.transaction(IMAGE_TABLES, "readwrite");
    for (const each of IMAGE_TABLES) ids.forEach((moved) => removal.objectStore(each).delete(moved));
    await committed(removal);
    tell(`Encrypting the images that an earlier release kept here: ${done + 1} of ${cases.length}.`);
    [changes, ids, bytes] = [[], [], 0];
  }
  for (const run of await resultOf(table("runs").getAllKeys())) await store.putRun(String(run), await resultOf(table("runs").get(run)));
}
