// What both pages use.

export const $ = (selector) => document.querySelector(selector);

/** Children that are strings stay text, whatever a customer or a model has put in them. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const DOLLARS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 4 });

export const dollars = (costUnits) => DOLLARS.format(costUnits / 1e6);

export function showLimit(scope, { cost_units: spent, max_cost_units: limit }) {
  $(`#${scope} span`).textContent = `${dollars(spent)} of ${dollars(limit)}`;
  $(`#${scope} progress`).value = spent / limit;
}

/** With a body, it is a POST. */
export async function api(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, body && post);
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  throw new Error(typeof answer?.detail === "string" ? answer.detail : "The server could not do that.");
}
