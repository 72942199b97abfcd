// The parts of the page that say where the study and this clinic stand.

/** @import { Album } from "./album.js" */
/** @import { Participant } from "./participant.js" */
/** @import { Receipt, Status } from "./types.js" */
import { updateId } from "./checksum.js";
import { button, counted, find, make, percent, say } from "./dom.js";

/**
 * @param {Participant} participant
 * @param {Status} status
 * @param {Album} album
 * @param {{ idle: boolean, finished: boolean }} page
 */
export function renderStanding(participant, status, album, { idle, finished }) {
  const { draft, outbox, history } = participant.state;
  const { min_cases: needed, protection } = status.terms;
  const labelled = album.pile("labelled");
  const agreed = labelled.filter((each) => album.suggestion(each)?.label === each.label).length;
  const left = protection.releases - participant.released;
  const outdated = participant.whyOutdated(album.fingerprint);
  const usable = idle && !finished;

  say("round", `${status.round} of ${protection.releases}`);
  say("version", status.finished ? "Final" : status.version ? `Version ${status.version}` : "Untrained");
  say("agreement", labelled.length ? `${percent(agreed / labelled.length)} of ${labelled.length}` : "–");
  say("released", `${participant.released} of ${protection.releases}`);
  say(
    "protection",
    protection.deviation
      ? `This browser clips each update and adds noise to it: ε = ${protection.epsilon}, δ = ${protection.delta} for ` +
          "all of your clinic's images, over the whole study."
      : "This study adds no noise. An update holds no image, but things about the images can be inferred from it.",
  );

  let next = `Train on ${counted(labelled.length, "labelled image")}.`;
  if (labelled.length < needed) next = `Label ${counted(needed - labelled.length, "more image")} to train.`;
  else if (draft) next = outdated || `An update from ${counted(draft.cases, "image")} is ready to send.`;
  if (left <= 0) next = "Your clinic has sent all the updates that this study allows.";
  if (outbox) next = "The study has not confirmed your update. The page tries again until it answers.";
  if (finished) next = "The study has finished, and takes no more updates.";
  say("next", next);
  find("final").hidden = !status.finished;
  find("pace").hidden = finished;
  button("train").disabled = !usable || labelled.length < needed || left <= 0 || Boolean(outbox);
  button("send").disabled = !usable || !(outbox || (draft && !outdated && left > 0));

  // A receipt goes to the first release of its bytes: an earlier release of fedward sent repeats too.
  const receipts = new Map(status.receipts.map((receipt) => [updateId(receipt), receipt]));
  const arrived = new Set(receipts.keys());
  const rows = history.map((release) => {
    const [id, time] = [updateId(release), new Date(release.time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" })];
    const receipt = receipts.get(id);
    receipts.delete(id);
    let outcome = "Received";
    if (receipt) outcome = fate(receipt, status);
    else if (arrived.has(id)) outcome = "Not used: it repeated an earlier update";
    else if (release.refusal) outcome = `Not used. ${release.refusal}`;
    else if (outbox && release === history.at(-1)) outcome = "Not confirmed yet";
    return row(time, release.cases, release.base, outcome);
  });
  // Under differential privacy a receipt has the study's minimum, and not the count of images.
  const others = [...receipts.values()].map((each) => row("By another user or browser", protection.deviation ? "–" : each.cases, each.base, fate(each, status)));
  find("history").hidden = !rows.length && !others.length;
  find("releases").replaceChildren(...rows.reverse(), ...others.reverse());
}

/**
 * @param {string} sent
 * @param {number | string} images
 * @param {number} base
 * @param {string} outcome
 */
function row(sent, images, base, outcome) {
  const cells = [sent, images, base].map((cell) => make("td", {}, String(cell)));
  [cells[1].dataset.label, cells[2].dataset.label] = ["Images", "From version"];
  return make("tr", {}, ...cells, make("td", { className: "words" }, outcome));
}

/**
 * @param {Receipt} receipt
 * @param {Status} status
 */
function fate({ stale, version, weight }, { finished }) {
  if (stale) return "Not used: the shared model had moved on";
  if (version) return `In version ${version}, with weight ${weight?.toFixed(2)}`;
  return finished ? "Not used: the study ended before its next version" : "Received, and waiting for other updates";
}
