// Keeps a page live: fetches it again, and changes only what differs.

const main = document.querySelector("main");
const pulse = document.querySelector("#pulse");
const REST_PER_MS_OF_WAITING = 4;
const RETRY_MS = 2000;

let timer;
let isPaused = false;
let isFetching = false;
let isWantedAgain = false;

export async function refresh() {
  clearTimeout(timer);
  isWantedAgain = isFetching;
  if (isFetching) return;
  isFetching = true;
  const began = performance.now();
  const isReached = await redraw();
  isFetching = false;
  show(isPaused ? "Paused" : isReached ? "Live" : "Offline");
  if (isWantedAgain) return refresh();
  // The server asks for no rest while it is still reading, and a slow server gets a longer one.
  const asked = isReached ? Number(main.dataset.refreshMs) : RETRY_MS;
  rest(asked && Math.max(asked, (performance.now() - began) * REST_PER_MS_OF_WAITING));
}

async function redraw() {
  let response, html;
  try {
    const options = { headers: { accept: "text/html" }, signal: AbortSignal.timeout(30_000) };
    response = await fetch(location.href, options);
    html = await response.text();
  } catch {
    return false;
  }
  if (response.status === 401) location.reload();
  const page = new DOMParser().parseFromString(html, "text/html").querySelector("main");
  if (response.status >= 500 || !page) return false;
  morph(main, page);
  return true;
}

function rest(milliseconds) {
  if (!("refreshMs" in main.dataset)) return;
  timer = setTimeout(() => {
    const isInTheWay = isPaused || document.hidden || !getSelection().isCollapsed;
    if (isInTheWay) rest(RETRY_MS);
    else refresh();
  }, milliseconds);
}

function show(state) {
  pulse.hidden = !("refreshMs" in main.dataset);
  pulse.textContent = pulse.dataset.state = state;
}

function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element)) return void (old.nodeValue = fresh.nodeValue);
  if (old.matches("[data-keep], .dialogs:has(dialog[open])")) return;
  if (old.matches("details")) fresh.open = old.open;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // While a newer page is wanted, this one would pull the slider back from under the hand.
  if (old.matches("[type=range]") && !isWantedAgain) old.value = old.defaultValue;
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((node, at) => (olds[at] ? morph(olds[at], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

pulse.addEventListener("click", () => {
  isPaused = !isPaused;
  if (isPaused) show("Paused");
  else refresh();
});

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !isPaused && !pulse.hidden) refresh();
});

show("Live");
rest(Number(main.dataset.refreshMs));
