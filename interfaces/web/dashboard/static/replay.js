// The replay slider. Its position is in the address, so a moment in a run can be shared.

import { refresh } from "./live.js";

const slider = () => document.querySelector("#slider");

function moveTo(version) {
  slider().value = version;
  const { value, max } = slider();
  history.replaceState(null, "", value === max ? location.pathname : `?at=${value}`);
  refresh();
}

addEventListener("input", (event) => {
  if (event.target === slider()) moveTo(event.target.value);
});

addEventListener("click", (event) => {
  const control = event.target.closest("[data-at], [data-move]");
  if (!control || event.metaKey || event.ctrlKey) return;
  event.preventDefault();
  moveTo(control.dataset.at ?? slider().valueAsNumber + Number(control.dataset.move));
});
