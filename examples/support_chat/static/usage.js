import { $, api, dollars, element, showLimit } from "./page.js";

function row({ keys, quantities: { input_tokens = 0, output_tokens = 0 }, cost_units }) {
  const cells = [keys.join(", "), input_tokens.toLocaleString(), output_tokens.toLocaleString(), dollars(cost_units)];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

$("#back").search = location.search;
const { budget, customers, days, estimated } = await api("usage");
showLimit("org", budget);
$("#customers").append(...customers.map(row));
$("#days").append(...days.map(row));
$("#estimated").hidden = !estimated;
$("#estimated").textContent =
  `${dollars(estimated)} is an estimate. A call that is cut off is charged the most that it could have cost.`;
