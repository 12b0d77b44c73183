// Dialogs that send commands to the API, and signing in and out.

import { refresh } from "./live.js";

const { prefix } = document.documentElement.dataset;

// One key for each opening of a dialog, so that sending again after a lost answer is harmless.
let key;

addEventListener("click", async (event) => {
  const opener = event.target.closest("[data-open]");
  if (opener) {
    const dialog = document.getElementById(opener.dataset.open);
    key = `dashboard:${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;
    dialog.querySelector("form").reset();
    dialog.querySelector(".refusal").textContent = "";
    dialog.showModal();
  }
  event.target.closest("[data-close]")?.closest("dialog").close();
  if (event.target.closest("#sign-out")) {
    await fetch(`${prefix}/session`, { method: "DELETE" });
    location.reload();
  }
});

addEventListener("submit", async (event) => {
  const form = event.target;
  const send = form.matches("#sign-in") ? signIn : form.dataset.command && command;
  if (!send) return;
  event.preventDefault();
  const button = form.querySelector("button:not([type])");
  button.disabled = true;
  try {
    await send(form);
  } catch (error) {
    form.querySelector(".refusal").textContent = error.message;
  }
  button.disabled = false;
});

async function signIn(form) {
  const headers = { authorization: `Bearer ${form.querySelector("input").value.trim()}` };
  const response = await fetch(`${prefix}/session`, { method: "POST", headers });
  if (response.status === 401) throw new Error("This server does not know that token.");
  await accepted(response);
  location.reload();
}

async function command(form) {
  const headers = { "content-type": "application/json" };
  if ("keyed" in form.dataset) headers["idempotency-key"] = key;
  const body = `{${[...form.querySelectorAll("[name]")].flatMap(member).join(",")}}`;
  const response = await accepted(
    await fetch(form.dataset.command, { method: "POST", headers, body }),
  );
  if (response.status === 201) {
    return location.assign(`${prefix}/runs/${(await response.json()).id}`);
  }
  form.closest("dialog").close();
  refresh();
}

// JSON goes as it was typed, since parsing it here would round its large numbers.
function member(field) {
  const { name, value, type, dataset } = field;
  if (!value.trim()) return [];
  if ("dollars" in dataset) return `"${name}":${Math.round(field.valueAsNumber * 1e6)}`;
  if (type === "number") return `"${name}":${field.valueAsNumber}`;
  if (!("json" in dataset)) return `"${name}":${JSON.stringify(value)}`;
  try {
    JSON.parse(value);
  } catch (error) {
    throw new Error(`The ${name} is not JSON: ${error.message}`);
  }
  return `"${name}":${value}`;
}

async function accepted(response) {
  if (response.ok) return response;
  throw new Error((await response.json()).detail);
}
