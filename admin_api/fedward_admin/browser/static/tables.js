// Tables that a spreadsheet opens, with no cell that it would run, and that fedward reads back as manifests.

/** @import { Album } from "./album.js" */
/** @import { Case, Chosen } from "./types.js" */
import { make } from "./dom.js";

const FORMULA = /^(\s*[=+\-@]|[\t\r])/;

/** @param {Case[]} cases */
export function labelsAsCsv(cases) {
  const rows = cases.flatMap(({ id, name, label, rejected }) => (label === null || rejected ? [] : [[path(name), label, id]]));
  return csv(["path", "label", "sha256"], rows);
}

/**
 * Whether it is a file of `labelsAsCsv`, perhaps saved again by a spreadsheet.
 * @param {Chosen} chosen
 */
export const holdsLabels = async ({ file, path }) => /\.csv$/i.test(path) && /^"?path\W+label\W+sha256/.test(await file.slice(0, 50).text());

/**
 * Each image's label, by its hash. A row ends with those two, so no path has to be parsed.
 * @param {string} table
 * @param {string[]} classes
 */
export function labelsIn(table, classes) {
  const labels = /** @type {Map<string, string>} */ (new Map());
  for (const [, quoted, bare, id] of table.matchAll(/[,;\t](?:"((?:[^"\n]|"")*)"|([^",;\t\n]*))[,;\t]"?([0-9a-f]{64})"?\r?$/gm)) {
    const cell = quoted?.replaceAll('""', '"') ?? bare;
    const label = classes.find((name) => [name, `'${name}`].includes(cell ?? ""));
    if (label !== undefined && id) labels.set(id, label);
  }
  return labels;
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
