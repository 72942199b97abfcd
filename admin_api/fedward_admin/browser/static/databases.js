// Which of this browser's IndexedDB databases is whose.

import { checksum } from "./checksum.js";
import { Problem } from "./problem.js";

/** Format 1 had one database for each clinic and dataset, with no owner. */
const FORMAT = 2;
const PREFIX = "fedward/";
const OWNER = "owner";
export const TABLES = ["cases", "files", "features", "runs"];
const BLOCKED = "Another tab holds these images. Close it to go on here.";

/** @typedef {{ user: string, site: string }} Owner */

/**
 * The user's own. One of format 1 goes, in place, to the first member of its clinic who opens it.
 * @param {Owner} owner
 * @param {string} dataset
 * @param {(message: string) => void} onBlocked
 */
export async function openDatabase(owner, dataset, onBlocked) {
  const shared = `${PREFIX}${owner.site}/${dataset}`;
  const inherited = (await names()).includes(shared) && (await belongsTo(owner, shared));
  const opening = indexedDB.open(inherited ? shared : `${shared}/${owner.user}`, FORMAT);
  opening.onblocked = () => onBlocked(BLOCKED);
  opening.onupgradeneeded = ({ oldVersion }) => {
    if (!oldVersion) TABLES.forEach((table) => opening.result.createObjectStore(table));
    opening.result.createObjectStore(OWNER).put(owner.user, OWNER);
  };
  try {
    return await resultOf(opening);
  } catch (error) {
    if (!(error instanceof DOMException && error.name === "VersionError")) throw error;
    throw new Problem("format", "A later fedward stored this browser's images. Upgrade the service.");
  }
}

/**
 * The names of all that fedward keeps here, of every dataset.
 * @param {Owner} owner
 */
export async function inventory(owner) {
  const all = await names();
  const owned = await Promise.all(all.map((name) => belongsTo(owner, name)));
  return { all, own: all.filter((_, at) => owned[at]) };
}

/**
 * @param {string[]} doomed
 * @param {(message: string) => void} onBlocked
 */
export async function erase(doomed, onBlocked) {
  for (const name of doomed) {
    await markFilled(name, false);
    localStorage.removeItem(name);
    const deleting = indexedDB.deleteDatabase(name);
    deleting.onblocked = () => onBlocked(BLOCKED);
    await resultOf(deleting);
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

/**
 * Cookies ignore ports, and storage does not.
 * @param {string} name
 */
async function cookieOf(name) {
  return `fedward-filled-${(await checksum(new TextEncoder().encode(location.origin + name))).slice(0, 16)}`;
}

async function names() {
  return (await indexedDB.databases()).flatMap(({ name }) => (name?.startsWith(PREFIX) ? [name] : []));
}

/**
 * @param {Owner} owner
 * @param {string} name
 */
async function belongsTo({ user, site }, name) {
  const database = await resultOf(indexedDB.open(name));
  try {
    if (!database.objectStoreNames.contains(OWNER)) return name.startsWith(`${PREFIX}${site}/`);
    return (await resultOf(database.transaction(OWNER).objectStore(OWNER).get(OWNER))) === user;
  } finally {
    database.close();
  }
}
