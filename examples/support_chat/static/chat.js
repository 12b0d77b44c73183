import { $, api, element, showLimit } from "./page.js";

const OUT_OF_MONEY = {
  chat: "This conversation has too little left for what an answer might cost. Top it up to go on.",
  user: "You have too little left today for an answer. It will come tomorrow, or once you top up.",
  org: "The shop has too little left this month for an answer. It will come next month, or after a top-up.",
};
const NO_ANSWER = "This question will get no answer. Please ask again.";

const chatId = new URLSearchParams(location.search).get("chat") ?? crypto.randomUUID();
const path = `chats/${encodeURIComponent(chatId)}`;
history.replaceState(null, "", `?chat=${encodeURIComponent(chatId)}`);
$("a[href='usage.html']").search = location.search;

let chat = { budgets: {}, turns: [], decisions: [] };
// Questions that the server has accepted, and that no worker may have read yet.
let queued = JSON.parse(sessionStorage.getItem(chatId) ?? "[]");
// The answer that is being written: its receipt, its texts by key, and what holds it back.
let live = null;
// A question that is sent again after an error keeps its id, and so is answered once.
let requestId = crypto.randomUUID();
// The receipts of questions whose run was cancelled or has failed.
const unanswerable = new Set();
let refreshes = 0;

const turns = () =>
  [...chat.turns, ...queued].map((turn) => (unanswerable.has(turn.receipt) ? { ...turn, answer: NO_ANSWER } : turn));

async function refresh() {
  const own = ++refreshes;
  const latest = await api(path);
  if (own !== refreshes) return;
  chat = latest;
  queued = queued.filter(({ receipt }) => !chat.turns.some((turn) => turn.receipt === receipt));
  sessionStorage.setItem(chatId, JSON.stringify(queued));
  const open = turns().find((turn) => turn.answer === null);
  if (live && (live.hasEnded || live.receipt !== open?.receipt || chat.stopped_by)) {
    live.source.close();
    live = null;
  }
  if (open && !live && !chat.stopped_by) live = follow(open.receipt);
  render();
}

function follow(receipt) {
  const source = new EventSource(`api/answers/${receipt}`);
  const answer = { receipt, source, texts: new Map(), heldBy: null, hasEnded: false };
  const on = (kind, act) =>
    source.addEventListener(kind, (event) => {
      act(JSON.parse(event.data));
      render();
    });
  on("data", ({ key, value }) => {
    answer.texts.set(key, (answer.texts.get(key) ?? "") + value);
    answer.heldBy = null;
  });
  on("reset", ({ key }) => answer.texts.delete(key));
  on("waiting", ({ value }) => {
    answer.heldBy = value.shared_budget;
    refresh();
  });
  on("end", ({ is_unanswerable }) => {
    source.close();
    answer.hasEnded = true;
    if (is_unanswerable) unanswerable.add(receipt);
    refresh();
  });
  return answer;
}

function exhaustedScope() {
  const name = chat.stopped_by ?? live?.heldBy;
  return Object.keys(chat.budgets).find((scope) => chat.budgets[scope].name === name);
}

function render() {
  const log = $("#turns");
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  renderTurns(log);
  renderDecisions();
  for (const [scope, budget] of Object.entries(chat.budgets)) showLimit(scope, budget);
  $("#out-of-money").hidden = !exhaustedScope();
  $("#out-of-money span").textContent = OUT_OF_MONEY[exhaustedScope()] ?? "";
  $("#ask button").disabled = Boolean(chat.stopped_by);
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

/** It changes only what differs, so that a selection and the scroll position stay. */
function renderTurns(log) {
  const bubbles = turns().flatMap(({ receipt, question, answer }) => {
    const soFar = live?.receipt === receipt ? [...live.texts.values()].join("\n\n") : "";
    return [["question", question], answer === null ? ["answer open", soFar] : ["answer", answer]];
  });
  bubbles.forEach(([kind, text], at) => {
    const bubble = log.children[at] ?? log.appendChild(element("p"));
    bubble.className = kind;
    if (bubble.textContent !== text) bubble.textContent = text;
  });
  while (log.children.length > bubbles.length) log.lastChild.remove();
}

function renderDecisions() {
  const list = $("#decisions");
  const names = JSON.stringify(chat.decisions);
  if (list.dataset.shown === names) return;
  list.dataset.shown = names;
  const { version } = chat; // A verdict counts only for what was open when it was shown.
  const rows = chat.decisions.map(({ name, about }) => {
    const button = (label, is_approved) =>
      element("button", { className: label.toLowerCase(), onclick: () => post("verdicts", { name, version, is_approved }) }, label);
    const subject = element("span", {}, `Refund order ${about.number}`);
    return element("p", {}, subject, button("Approve", true), button("Decline", false));
  });
  list.replaceChildren(...rows);
}

async function post(what, body, then = () => {}) {
  try {
    then(await api(`${path}/${what}`, body));
    $("#problem").hidden = true;
    await refresh();
  } catch (error) {
    Object.assign($("#problem"), { hidden: false, textContent: error.message });
  }
}

const input = $("#ask input");
input.oninput = () => (requestId = crypto.randomUUID());
$("#ask").onsubmit = (event) => {
  event.preventDefault();
  const question = input.value;
  post("questions", { request_id: requestId, text: question }, ({ receipt }) => {
    if (!queued.some((turn) => turn.receipt === receipt)) queued.push({ receipt, question, answer: null });
    if (input.value === question) input.value = "";
  });
};

$("#out-of-money button").onclick = async ({ target }) => {
  target.disabled = true;
  await post("top-ups", { payment_id: crypto.randomUUID(), scope: exhaustedScope() });
  target.disabled = false;
};

$("#customer").value = document.cookie.match(/\bcustomer=(\d)/)?.[1] ?? "1";
$("#customer").onchange = ({ target }) => {
  document.cookie = `customer=${target.value}; samesite=strict`;
  location.assign("./");
};

// Another tab may ask, approve or top up, too. While the server is away, the next try will do.
setInterval(() => refresh().catch(() => {}), 2000);
refresh();
