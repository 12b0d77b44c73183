// Dialogs. One that is open is a copy outside the page's live part, so it keeps what it showed and
// what was typed into it, and its command carries the version that the person saw.

import { prepareBulk } from "./bulk.js";
import { Refusal, send, textOf } from "./commands.js";
import { refresh } from "./live.js";

const NEWS_MS = 6000;
const news = document.querySelector("#news");

let newsTimer;

export function tell(text) {
  clearTimeout(newsTimer);
  news.textContent = text;
  newsTimer = setTimeout(() => (news.textContent = ""), NEWS_MS);
}

/** Has the form do this, one submission at a time. Once it says it is over, it does no more. */
export function onSubmit(form, action) {
  const button = form.querySelector("button:not([type])");
  let isBusy = false;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (isBusy) return;
    // A button that was really disabled would lose the focus.
    button.ariaDisabled = isBusy = true;
    form.querySelector(".refusal").textContent = "";
    button.ariaDisabled = isBusy = Boolean(await action().catch((error) => refuse(form, error)));
  });
}

function refuse(form, error) {
  if (!(error instanceof Refusal)) throw error;
  if (form.isConnected) form.querySelector(".refusal").textContent = error.message;
  else tell(error.message);
}

async function open(template) {
  const dialog = document.importNode(template.content, true).querySelector("dialog");
  const form = dialog.querySelector("form");
  const button = form.querySelector("button:not([type])");
  const mayGo = warnOfUnknownName(form, button);
  let perform = "command" in form.dataset && (() => command(form));

  onSubmit(form, async () => {
    if (!perform || !mayGo()) return false;
    const outcome = await perform();
    if (outcome.address) location.assign(outcome.address);
    else {
      if (!outcome.staysOpen) dialog.close();
      tell(outcome.news);
      refresh();
    }
    return true;
  });
  dialog.addEventListener("close", () => dialog.remove());
  form.querySelector("[data-close]").addEventListener("click", () => dialog.close());
  document.body.append(dialog);
  dialog.showModal();
  dialog.scrollTop = 0; // The focus on a long value would have scrolled the title away.
  if (perform) return;
  button.hidden = true;
  perform = await prepareBulk(form, button).catch((error) => refuse(form, error));
}

async function command(form) {
  const made = await send(form, form.dataset.command);
  const { prefix } = document.documentElement.dataset;
  return made?.id ? { address: `${prefix}/runs/${made.id}` } : { news: form.dataset.done };
}

/** Gives a function that says no the first time that it is asked about each unknown name. */
function warnOfUnknownName(form, button) {
  const field = form.querySelector("[data-known]");
  if (!field) return () => true;
  const verb = button.textContent;
  let isWarned = false;
  const warn = (wanted) => {
    isWarned = wanted;
    form.querySelector("[role=status]").textContent = wanted ? field.dataset.warning : "";
    button.textContent = wanted ? `${verb} anyway` : verb;
  };
  field.addEventListener("input", () => warn(false));
  return () => {
    if (isWarned || JSON.parse(field.dataset.known).includes(textOf(field))) return true;
    warn(true);
    return false;
  };
}

addEventListener("click", (event) => {
  // The second click of a double click must not confirm what the first has only just brought up.
  if (event.detail > 1 && event.target.closest("dialog button")) return event.preventDefault();
  const opener = event.target.closest("[data-open]");
  if (opener && event.detail < 2) open(document.getElementById(`dialog-${opener.dataset.open}`));
});

// The page that a fork left may be brought back as it was.
addEventListener("pageshow", (event) => {
  if (event.persisted) document.querySelector("dialog")?.close();
});
