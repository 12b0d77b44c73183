// Keeps a page live: fetches it again, and changes only what differs.

import { morph } from "./morph.js";

const main = document.querySelector("main");
const pulse = document.querySelector("#pulse");
const outage = document.querySelector("#outage");
const REST_PER_MS_OF_WAITING = 4;
const LONGEST_REST_MS = 5000;
const RETRY_MS = 2000;
const PATIENCE_MS = 3000;

let timer;
let isPaused = false;
let isFetching = false;
let isWantedAgain = false;

const askedRest = () => Number(main.dataset.refreshMs);

/** The server's time when it drew the page, in microseconds. */
export const drawnAt = () => main.dataset.now;

export async function refresh() {
  clearTimeout(timer);
  isWantedAgain = isFetching;
  if (isFetching) return;
  isFetching = true;
  const began = performance.now();
  const watchdog = setTimeout(show, PATIENCE_MS, "Stalled", "The server is slow to answer.");
  const trouble = await redraw();
  clearTimeout(watchdog);
  isFetching = false;
  show(trouble ? "Offline" : isPaused ? "Paused" : "Live", trouble);
  if (isWantedAgain) return refresh();
  // The server asks for next to no rest while it is still reading. A slow one gets a longer rest.
  const earned = Math.min((performance.now() - began) * REST_PER_MS_OF_WAITING, LONGEST_REST_MS);
  const asked = askedRest();
  rest(trouble ? RETRY_MS : asked > 1 ? Math.max(asked, earned) : asked);
}

/** Gives the reason, if the page could not be brought up to date. */
async function redraw() {
  let response, html;
  try {
    const options = { headers: { accept: "text/html" }, signal: AbortSignal.timeout(30_000) };
    response = await fetch(location.href, options);
    html = await response.text();
  } catch {
    return "The server cannot be reached.";
  }
  if (response.status === 401) {
    if (!document.querySelector("dialog[open]")) location.reload();
    return "You are signed out.";
  }
  const page = new DOMParser().parseFromString(html, "text/html").querySelector("main");
  if (!page) return "The server cannot be reached.";
  if (response.status >= 500) return `${page.querySelector("h1").textContent}.`;
  // While a newer page is wanted, this one would pull the slider back from under the hand.
  morph(main, page, { keepsSlider: isWantedAgain });
}

function rest(milliseconds) {
  if (!milliseconds) return;
  timer = setTimeout(() => {
    if (!(isPaused || document.hidden || !getSelection().isCollapsed)) return refresh();
    show("Paused");
    rest(RETRY_MS);
  }, milliseconds);
}

function show(state, trouble) {
  if (state === "Stalled" && pulse.dataset.state === "Offline") return;
  pulse.hidden = !askedRest();
  pulse.textContent = pulse.dataset.state = state;
  const time = drawnAt() && new Date(drawnAt() / 1000).toISOString().slice(11, 19);
  const text = trouble ? `${trouble}${time ? ` This page is as of ${time} UTC.` : ""}` : "";
  if (outage.textContent !== text) outage.textContent = text;
}

pulse.addEventListener("click", () => {
  isPaused = !isPaused;
  if (isPaused) show("Paused");
  else refresh();
});

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !isPaused && askedRest()) refresh();
});

show(drawnAt() ? "Live" : "Offline");
rest(askedRest());
