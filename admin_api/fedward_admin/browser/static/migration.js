// Moves what formats 1 and 2 stored in the clear into encrypted databases, and deletes the old ones.

/** @import { Cipher } from "./cipher.js" */
/** @import { Kept, Owner } from "./databases.js" */
/** @import { Change } from "./store.js" */
/** @import { Case } from "./types.js" */
import { belongsTo, claim, committed, erase, inventory, lockOf, markFilled, openDatabase, peek, resultOf, wasFilled, withLock } from "./databases.js";
import { ANY_STUDY } from "./labels.js";
import { decisionChange, Store } from "./store.js";

/** The images move a few at a time, so the disk needs no room for a second copy of all. */
const [BATCH_BYTES, BATCH_IMAGES] = [8_000_000, 100];
const LARGE_TABLES = ["files", "features"];

/** @param {Owner} owner */
const earlierStores = async (owner) => (await inventory()).filter((kept) => !kept.key && belongsTo(kept, owner));

/**
 * All of this user's datasets. A database without an owner goes to the clinic's first user who opens its dataset.
 * @param {Owner} owner The caller holds its lock.
 * @param {Cipher} cipher
 * @param {(message: string) => void} tell
 */
export async function encryptEarlierStores(owner, cipher, tell) {
  for (const old of await earlierStores(owner)) {
    const its = { user: owner.user, site: old.site, dataset: old.dataset };
    const work = () => migrate(old, its, cipher, tell);
    // A tab of format 1 holds a lock of the database's name, and what it labelled meanwhile would be deleted.
    if (lockOf(its) === lockOf(owner)) await (old.user ? work() : withLock(old.name, tell, work));
    // Another dataset that is in use, or does not fit, waits until the next visit. The page says that it is left.
    else if (old.user) await navigator.locks.request(lockOf(its), { ifAvailable: true }, (lock) => lock && work().catch(() => {}));
  }
  // Those formats kept their mark of a filled store under the lock's name. If it is still there, the store was evicted.
  if (await wasFilled(lockOf(owner))) {
    await markFilled(`${lockOf(owner)}/${await cipher.id()}`, true);
    await markFilled(lockOf(owner), false);
  }
}

/**
 * This dataset's labels stay in the earlier store until all of it has moved, so they can be saved if it cannot.
 * @param {Owner} owner
 */
export async function earlierCases(owner) {
  const stores = (await earlierStores(owner)).filter(({ site, dataset }) => site === owner.site && dataset === owner.dataset);
  return (await Promise.all(stores.map(({ name }) => casesIn(name)))).flat();
}

/** @param {string} name */
async function casesIn(name) {
  /** @type {Record<string, Case>} The labels that a full database did not take. */
  const spilt = JSON.parse(localStorage.getItem(name) ?? "{}");
  /** @type {Case[]} */
  const cases = (await peek(name, "cases", (table) => table.getAll())) ?? [];
  return cases.map((each) => (spilt[each.id]?.decided > each.decided ? spilt[each.id] : each));
}

/**
 * A record is deleted only once its encrypted copy is on disk, so the work can stop anywhere and go on later.
 * @param {Kept} old
 * @param {Owner} owner
 * @param {Cipher} cipher
 * @param {(message: string) => void} tell
 */
async function migrate(old, owner, cipher, tell) {
  // If the work stops halfway, the rest must not go to another user.
  if (!old.user) claim(old, owner);
  const [target, source] = [await openDatabase(owner, await cipher.id()), await resultOf(indexedDB.open(old.name))];
  try {
    // A database that another tab deleted a moment ago comes back without tables.
    if (source.objectStoreNames.contains("cases")) await move(source, new Store(target, cipher), tell);
    if (await wasFilled(old.name)) await markFilled(target.name, true);
  } finally {
    [source, target].forEach((database) => database.close());
  }
  await erase([old.name], tell);
}

/**
 * @param {IDBDatabase} source
 * @param {Store} store
 * @param {(message: string) => void} tell
 */
async function move(source, store, tell) {
  const table = (/** @type {string} */ name) => source.transaction(name).objectStore(name);
  const cases = await casesIn(source.name);
  let [changes, ids, bytes] = [/** @type {Change[]} */ ([]), /** @type {string[]} */ ([]), 0];
  for (const [done, { id, name, label, rejected, decided }] of cases.entries()) {
    const [file, features] = [await resultOf(table("files").get(id)), await resultOf(table("features").get(id))];
    // An image without a file has moved on an earlier visit.
    if (file) changes.push(["images", id, { id, name }], ["files", id, file], ["features", id, features]);
    if (label !== null || rejected) changes.push(decisionChange({ study: ANY_STUDY, id, label, rejected, decided }));
    ids.push(id);
    bytes += file?.content.byteLength ?? 0;
    if (bytes < BATCH_BYTES && ids.length < BATCH_IMAGES && done + 1 < cases.length) continue;
    await store.write(changes);
    const removal = source.transaction(LARGE_TABLES, "readwrite");
    for (const each of LARGE_TABLES) ids.forEach((moved) => removal.objectStore(each).delete(moved));
    await committed(removal);
    tell(`Encrypting the images that an earlier release kept here: ${done + 1} of ${cases.length}.`);
    [changes, ids, bytes] = [[], [], 0];
  }
  for (const run of await resultOf(table("runs").getAllKeys())) await store.putRun(String(run), await resultOf(table("runs").get(run)));
}
