/** A failure whose message is written for the person at the browser. */
export class Problem extends Error {
  /**
   * @param {string} reason
   * @param {string} message
   */
  constructor(reason, message) {
    super(message);
    this.reason = reason;
  }
}

/**
 * @param {unknown} error
 * @returns {Problem}
 */
export function asProblem(error) {
  if (error instanceof Problem) return error;
  if (error instanceof DOMException && error.name === "QuotaExceededError") {
    return new Problem("full", "The browser's store is full. Free some disk space, or remove the rejected images.");
  }
  return new Problem("unexpected", `Something went wrong: ${error instanceof Error ? error.message : error}`);
}
