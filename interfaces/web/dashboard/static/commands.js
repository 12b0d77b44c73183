// Sends a dialog's form as JSON. A field is text, unless it says otherwise:
//
//   data-json     it is JSON already
//   data-amount   a count or a sum of money, with data-places decimals to the whole unit
//   data-in-url   it takes the place of {NAME} in the address

import { drawnAt } from "./live.js";

// The key of each request whose answer was lost. The same request gets it again, and no other does.
const unanswered = new Map();

export class Refusal extends Error {}

export async function send(form, url, extra = {}) {
  const members = Object.entries(extra).map(([name, value]) => [name, JSON.stringify(value)]);
  for (const field of form.querySelectorAll("[name]")) {
    if ("inUrl" in field.dataset) {
      url = url.replace(`{${field.name}}`, encodeURIComponent(textOf(field)));
    } else if (field.value.trim()) members.push([field.name, await jsonOf(field)]);
  }
  const body = `{${members.map(([name, json]) => `"${name}":${json}`).join(",")}}`;
  const request = `${url} ${body}`;
  const headers = { "content-type": "application/json" };
  if ("keyed" in form.dataset) {
    const random = crypto.getRandomValues(new BigUint64Array(2)).join("-");
    headers["idempotency-key"] = unanswered.get(request) ?? `${drawnAt()}:dashboard:${random}`;
    unanswered.set(request, headers["idempotency-key"]);
  }
  const answer = await ask(url, { method: "POST", headers, body });
  unanswered.delete(request);
  return answer;
}

/** The answer's JSON, if it has any. Anything but success is thrown, as a plain sentence. */
export async function ask(url, options = {}) {
  const doubt = options.body ? " This may have been done or not. It is safe to send it again." : "";
  let response, answer;
  try {
    const headers = { accept: "application/json, text/html", ...options.headers };
    response = await fetch(url, { ...options, headers, signal: AbortSignal.timeout(60_000) });
    answer = response.status === 204 ? null : await response.json();
  } catch {
    throw new Refusal(`No answer came from the server.${doubt}`);
  }
  if (response.ok) return answer;
  if (response.status === 401) {
    const isSigningIn = options.headers?.authorization;
    throw new Refusal(isSigningIn ? "This server does not know that token." : "Sign in again.");
  }
  if (response.status === 503) throw new Refusal(`The database cannot be reached.${doubt}`);
  throw new Refusal(answer.detail ?? "The server refused this, and did not say why.");
}

/** Without stray spaces, unless a known name really has them. */
export function textOf({ value, dataset }) {
  return JSON.parse(dataset.known ?? "[]").includes(value) ? value : value.trim();
}

async function jsonOf(field) {
  const { name, value, type, dataset } = field;
  if ("amount" in dataset) return unitsOf(field);
  if (type === "number") return field.valueAsNumber;
  if (!("json" in dataset)) return JSON.stringify(textOf(field));
  try {
    JSON.parse(value.trim());
  } catch {
    // The server judges it, so that a form takes what the command line does, and says the same.
    const url = `${document.documentElement.dataset.prefix}/actions/fields/${name}`;
    await ask(url, { method: "POST", headers: { "content-type": "application/json" }, body: value });
  }
  return value.trim(); // As it was typed, since parsing it here would round its large numbers.
}

// Only a comma between thousands is dropped, or 0,25 would be 25.
function unitsOf({ value, dataset: { amount, places, least, leastShown } }) {
  const text = value.trim().replace(places > 0 ? /^\$\s*/ : "", "");
  const found = /^(?=\.?\d)(\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.(\d*))?$/.exec(text);
  if (!found || found[2]?.length > places) {
    const form = places > 0 ? "dollars, such as 2.50, to six decimals at most" : "a whole number";
    throw new Refusal(`${amount} must be ${form}.`);
  }
  const units = BigInt(found[1].replaceAll(",", "") + (found[2] ?? "").padEnd(places, "0"));
  if (units < BigInt(least)) throw new Refusal(`${amount} must be at least ${leastShown}.`);
  return units;
}
