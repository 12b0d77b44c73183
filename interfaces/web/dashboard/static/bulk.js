// An action on all the runs that match. It is given to those that were counted, and to no other.

import { ask, send } from "./commands.js";

const BATCH = 25;

const runs = (count) => `${count.toLocaleString("en")} run${count === 1 ? "" : "s"}`;

/** Shows how many runs there are, and gives the function that acts on them. */
export async function prepareBulk(form, button) {
  const output = form.querySelector("output");
  const { ids, seen_at } = await ask(form.dataset.bulk);
  const sums = { tried: 0, done: 0, changed: 0, refusals: [] };
  output.textContent = ids.length
    ? `This applies to ${runs(ids.length)}.`
    : "This applies to none of the runs that match.";
  button.textContent += ` ${runs(ids.length)}`;
  button.hidden = !ids.length;

  return async () => {
    // Closing the dialog stops it. After an error, it goes on from the batch that had no answer.
    while (sums.tried < ids.length && form.isConnected) {
      const batch = ids.slice(sums.tried, sums.tried + BATCH);
      const { done, changed, refusals } = await send(form, form.dataset.bulk, { ids: batch, seen_at });
      sums.tried += batch.length;
      sums.done += done;
      sums.changed += changed;
      sums.refusals.push(...refusals);
      output.textContent = report(form.dataset.done, sums, ids.length);
    }
    form.querySelector(".refusal").textContent = sums.refusals.join("\n");
    button.hidden = true;
    return { news: output.textContent, staysOpen: sums.refusals.length > 0 };
  };
}

function report(past, { tried, done, changed, refusals }, total) {
  return [
    `${past} ${runs(done)}.`,
    changed && `${runs(changed)} had changed meanwhile, with a parent or otherwise.`,
    refusals.length && `${runs(refusals.length)} refused.`,
    tried < total && `${runs(total - tried)} not yet tried.`,
  ]
    .filter(Boolean)
    .join(" ");
}
