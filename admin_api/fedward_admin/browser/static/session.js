// Ends the page when its user's session ends, whatever the page is busy with.

/** @import { Service } from "./service.js" */
import { asProblem } from "./problem.js";

const WATCH_MILLISECONDS = 3000;
let leaving = false;

/** Only leaving the page takes the key and the images out of memory, and frees the store for another tab. */
export function leave() {
  if (leaving) return;
  leaving = true;
  document.body.hidden = true;
  location.replace(`/login?next=${encodeURIComponent(location.pathname)}`);
}

/** @param {Service} service */
export function watchSession(service) {
  const check = () => service.session().catch((error) => asProblem(error).reason === "signed-out" && leave());
  // A message does not come back to the channel that sent it, so this tab's own sign-out is left to finish.
  const signOuts = new BroadcastChannel("fedward-sign-out");
  signOuts.onmessage = leave;
  document.querySelector("form[action='/logout']")?.addEventListener("submit", () => {
    signOuts.postMessage(null);
    leaving = document.body.hidden = true;
  });
  setInterval(check, WATCH_MILLISECONDS);
  // A browser slows the timers of a hidden tab.
  document.addEventListener("visibilitychange", () => document.hidden || check());
  // The Back button may bring a page back as it was, with its images.
  addEventListener("pagehide", () => (document.body.hidden = true));
  addEventListener("pageshow", (event) => event.persisted && location.reload());
}
