// Tables that a spreadsheet opens, with no cell that it would run, and that fedward reads back as manifests.

/** @import { Album } from "./album.js" */
/** @import { Case, Chosen } from "./types.js" */
import { make } from "./dom.js";

const FORMULA = /^(\s*[=+\-@]|[\t\r])/;
const HEADER = /^"?path"?([,;\t])"?label"?\1"?sha256/i;

/** @param {Case[]} cases */
export function labelsAsCsv(cases) {
  const rows = cases.flatMap(({ id, name, label, rejected }) => (label === null || rejected ? [] : [[path(name), label, id]]));
  return csv(["path", "label", "sha256"], rows);
}

/**
 * Whether it is a file of `labelsAsCsv`, perhaps saved again by a spreadsheet.
 * @param {Chosen} chosen
 */
export async function holdsLabels({ file, path }) {
  // A file that cannot be read is named when it is tried as an image.
  return /\.csv$/i.test(path) && HEADER.test(await file.slice(0, 50).text().catch(() => ""));
}

/**
 * Each image's label, by its hash, and the number of rows that give none.
 * @param {string} table
 * @param {string[]} classes
 */
export function labelsIn(table, classes) {
  const separator = HEADER.exec(table)?.[1];
  const rows = /** @type {string[][]} */ ([[]]);
  for (const [, quoted, bare, end] of table.matchAll(new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "g"))) {
    rows.at(-1)?.push((quoted?.replaceAll('""', '"') ?? bare).trim());
    if (end !== separator) rows.push([]);
  }
  const labels = /** @type {Map<string, string>} */ (new Map());
  let unread = 0;
  for (const [, cell, hash = ""] of rows.slice(1).filter((row) => row.some(Boolean))) {
    const label = classes.find((name) => [name, `'${name}`].includes(cell));
    if (label !== undefined && /^[0-9a-f]{64}$/i.test(hash)) labels.set(hash.toLowerCase(), label);
    else unread += 1;
  }
  return { labels, unread };
}

/** @param {Album} album */
export function suggestionsAsCsv(album) {
  const rows = [...album.cases.values()].flatMap((each) => {
    const found = each.rejected ? undefined : album.suggestion(each);
    return found ? [[path(each.name), found.label, found.certainty.toFixed(4), each.id]] : [];
  });
  return csv(["path", "suggestion", "probability", "sha256"], rows);
}

/**
 * @param {string} name
 * @param {string} text
 */
export function saveCsv(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * With "./" in front it is no formula, and still the same file to any program.
 * @param {string} name
 */
const path = (name) => (/^[\s=+\-@']/.test(name) ? `./${name}` : name);

/**
 * @param {string[]} headings
 * @param {string[][]} rows
 */
function csv(headings, rows) {
  const cell = (/** @type {string} */ text) => `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
  return [`\ufeff${headings.join()}`, ...rows.map((row) => row.map(cell).join()).sort(), ""].join("\r\n");
}
