// Which of this browser's IndexedDB databases is whose.

import { checksum } from "./checksum.js";
import { Problem } from "./problem.js";

const FORMAT = 3;
const ROOT = "fedward";
const OWNER = "owner";
export const TABLES = ["images", "files", "features", "labels", "runs"];
const BLOCKED = "These images are open in another tab. Close it to go on here.";

/** @typedef {{ user: string, site: string, dataset: string }} Owner */

/**
 * @typedef {object} Kept A database, whose name is fedward/SITE/DATASET/USER/KEY.
 * @property {string} name
 * @property {string} site
 * @property {string} dataset
 * @property {string} [user] Format 1 had no owner.
 * @property {string} [key] The id of the key. Formats 1 and 2 were not encrypted.
 */

/**
 * A tab holds this lock for as long as it uses the database.
 * @param {Owner} owner
 */
export const lockOf = ({ site, dataset, user }) => [ROOT, site, dataset, user].join("/");

/**
 * @template T
 * @param {string} lock
 * @param {(message: string) => void} tell
 * @param {() => Promise<T>} work
 */
export function withLock(lock, tell, work) {
  const waiting = setTimeout(tell, 1000, BLOCKED);
  return navigator.locks.request(lock, () => {
    clearTimeout(waiting);
    return work();
  });
}

/**
 * Each key has a database of its own, so what a lost key encrypted is never written over.
 * @param {Owner} owner
 * @param {string} key
 */
export async function openDatabase(owner, key) {
  const opening = indexedDB.open(`${lockOf(owner)}/${key}`, FORMAT);
  opening.onupgradeneeded = () => TABLES.forEach((table) => opening.result.createObjectStore(table));
  try {
    return await resultOf(opening);
  } catch (error) {
    if (!(error instanceof DOMException && error.name === "VersionError")) throw error;
    throw new Problem("format", "A later fedward stored this browser's images. Upgrade the service.");
  }
}

/**
 * All that fedward keeps here, of every user and dataset.
 * @returns {Promise<Kept[]>}
 */
export async function inventory() {
  const names = (await indexedDB.databases()).flatMap(({ name }) => (name?.startsWith(`${ROOT}/`) ? [name] : []));
  const described = async (/** @type {string} */ name) => {
    const [, site, dataset, user, key] = name.split("/");
    // Format 2 gave a database of format 1 an owner, and kept its name.
    return { name, site, dataset, key, user: user ?? localStorage.getItem(`${name}/${OWNER}`) ?? (await peek(name, OWNER, (table) => table.get(OWNER))) };
  };
  return Promise.all(names.map(described));
}

/**
 * @param {Kept} kept
 * @param {Owner} owner
 */
export const belongsTo = (kept, { user, site }) => (kept.user ? kept.user === user : kept.site === site);

/**
 * Gives a database of format 1 an owner, with no write to it, which a full one would refuse.
 * @param {Kept} kept
 * @param {Owner} owner
 */
export const claim = ({ name }, { user }) => localStorage.setItem(`${name}/${OWNER}`, user);

/**
 * It needs no key.
 * @param {Kept} kept
 */
export const countImages = async ({ name }) => (await peek(name, "files", (table) => table.count())) ?? 0;

/**
 * @param {string[]} doomed
 * @param {(message: string) => void} onBlocked
 */
export async function erase(doomed, onBlocked) {
  for (const name of doomed) {
    await markFilled(name, false);
    localStorage.removeItem(name);
    markAdding(name, false);
    const deleting = indexedDB.deleteDatabase(name);
    deleting.onblocked = () => onBlocked(BLOCKED);
    await resultOf(deleting);
    localStorage.removeItem(`${name}/${OWNER}`);
  }
}

/**
 * A browser that evicts a site's storage keeps its cookies, so one of those tells a loss from a first visit.
 * @param {string} name
 * @param {boolean} filled
 */
export async function markFilled(name, filled) {
  document.cookie = `${await cookieOf(name)}=1; path=/runs; samesite=strict; max-age=${filled ? 400 * 86_400 : 0}`;
}

/** @param {string} name */
export async function wasFilled(name) {
  return document.cookie.split("; ").includes(`${await cookieOf(name)}=1`);
}

/**
 * The mark outlasts a page that ends before it has added all its files.
 * @param {string} name
 * @param {boolean} adding
 */
export function markAdding(name, adding) {
  if (adding) localStorage.setItem(`${name}/adding`, "1");
  else localStorage.removeItem(`${name}/adding`);
}

/** @param {string} name */
export const wasAdding = (name) => localStorage.getItem(`${name}/adding`) !== null;

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
export function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** @param {IDBTransaction} transaction */
export function committed(transaction) {
  return new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
}

/**
 * Cookies ignore ports, and storage does not.
 * @param {string} name
 */
async function cookieOf(name) {
  return `fedward-filled-${(await checksum(new TextEncoder().encode(location.origin + name))).slice(0, 16)}`;
}

/**
 * @template T
 * @param {string} name
 * @param {string} table
 * @param {(table: IDBObjectStore) => IDBRequest<T>} ask
 */
export async function peek(name, table, ask) {
  const database = await resultOf(indexedDB.open(name));
  try {
    if (!database.objectStoreNames.contains(table)) return undefined;
    return await resultOf(ask(database.transaction(table).objectStore(table)));
  } finally {
    database.close();
  }
}
