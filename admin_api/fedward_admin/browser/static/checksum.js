/** @param {ArrayBuffer} bytes */
export const hex = (bytes) => Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");

/**
 * SHA-256, in hexadecimal.
 * @param {BufferSource} content
 */
export const checksum = async (content) => hex(await crypto.subtle.digest("SHA-256", content));

/**
 * Tells one update from another. Two rounds can give the same values, so the version counts too.
 * @param {{ base: number, checksum: string }} update
 */
export const updateId = (update) => `${update.base} ${update.checksum}`;
