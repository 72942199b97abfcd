// Encrypts all that the page stores, with WebCrypto's AES-GCM. The keys live only in the page's memory.

import { hex } from "./checksum.js";
import { Problem } from "./problem.js";

const NONCE_BYTES = 12;
const NEWLINE = 10;
const utf8 = (/** @type {string} */ text) => new TextEncoder().encode(text);

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */

export class Cipher {
  #encryption;
  #naming;

  /**
   * @param {CryptoKey} encryption
   * @param {CryptoKey} naming
   */
  constructor(encryption, naming) {
    this.#encryption = encryption;
    this.#naming = naming;
  }

  /** @param {ArrayBuffer} secret The user's, from the service. */
  static async from(secret) {
    const root = await crypto.subtle.importKey("raw", secret, "HKDF", false, ["deriveKey"]);
    const purpose = (/** @type {string} */ info) => ({ name: "HKDF", hash: "SHA-256", salt: new Uint8Array(), info: utf8(info) });
    return new Cipher(
      await crypto.subtle.deriveKey(purpose("encryption"), root, { name: "AES-GCM", length: 256 }, false, ["encrypt", "decrypt"]),
      await crypto.subtle.deriveKey(purpose("naming"), root, { name: "HMAC", hash: "SHA-256", length: 256 }, false, ["sign"]),
    );
  }

  /** Tells this key from another, without giving it away. */
  async id() {
    return (await this.place("key")).slice(0, 16);
  }

  /**
   * Where a record lies. Under its plain hash, anyone with a copy of a picture could tell that it is here.
   * @param {string} name
   */
  async place(name) {
    return hex(await crypto.subtle.sign("HMAC", this.#naming, utf8(name)));
  }

  /**
   * A random nonce and the ciphertext, which opens only at the same place.
   * @param {string} place
   * @param {unknown} value
   */
  async encrypt(place, value) {
    const iv = crypto.getRandomValues(new Uint8Array(NONCE_BYTES));
    const text = await crypto.subtle.encrypt({ name: "AES-GCM", iv, additionalData: utf8(place) }, this.#encryption, pack(value));
    return joined([iv, new Uint8Array(text)]);
  }

  /**
   * @param {string} place
   * @param {Bytes} record
   */
  async decrypt(place, record) {
    const mode = { name: "AES-GCM", iv: record.subarray(0, NONCE_BYTES), additionalData: utf8(place) };
    try {
      return unpack(await crypto.subtle.decrypt(mode, this.#encryption, record.subarray(NONCE_BYTES)));
    } catch {
      throw new Problem("damaged", "What this browser keeps is damaged. Erase it, and add your images and the CSV of their labels again.");
    }
  }
}

/**
 * One line of JSON, and after it the bytes of the value's buffers and vectors.
 * @param {unknown} value
 */
function pack(value) {
  const parts = /** @type {Uint8Array[]} */ ([]);
  let end = 0;
  const line = JSON.stringify(value, (_, one) => {
    const floats = one instanceof Float32Array;
    if (!floats && !(one instanceof ArrayBuffer)) return one;
    parts.push(floats ? new Uint8Array(one.buffer, one.byteOffset, one.byteLength) : new Uint8Array(one));
    return { $bytes: [end, (end += one.byteLength)], floats };
  });
  return joined([utf8(`${line}\n`), ...parts]);
}

/** @param {ArrayBuffer} packed */
function unpack(packed) {
  const start = new Uint8Array(packed).indexOf(NEWLINE) + 1;
  return JSON.parse(new TextDecoder().decode(packed.slice(0, start)), (_, one) => {
    if (!one?.$bytes) return one;
    const buffer = packed.slice(start + one.$bytes[0], start + one.$bytes[1]);
    return one.floats ? new Float32Array(buffer) : buffer;
  });
}

/** @param {Uint8Array[]} parts */
function joined(parts) {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  parts.reduce((at, part) => (whole.set(part, at), at + part.length), 0);
  return whole;
}
