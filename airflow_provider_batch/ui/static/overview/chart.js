// A column for each day, stacked by who used the hours.

import { html } from "../shared/preact.js";
import { hours } from "./parts.js";

const sum = (amounts) => amounts.reduce((total, each) => total + each, 0);
const nameOf = ({ dag_id, task_id }) => [dag_id, task_id].filter(Boolean).join(" › ") || "All others";

/** The least round number that is not below `amount`. */
function roundedUp(amount) {
  const unit = 10 ** Math.floor(Math.log10(amount));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= amount);
}

export function Chart({ measure, days, series }) {
  if (!series.length) return html`<p class="muted">No ${measure} were used.</p>`;
  const top = roundedUp(Math.max(...days.map((_, day) => sum(series.map((each) => each.hours[day])))));
  const piece = (date, day) => (each, place) =>
    each.hours[day] > 0 &&
    html`<span data-series=${place} style=${{ height: `${(100 * each.hours[day]) / top}%` }}
      title=${`${date}, ${nameOf(each)}: ${hours(each.hours[day])} ${measure}`} />`;
  const column = (date, day) => html`<div key=${date} data-day=${day + 1}>${series.map(piece(date, day))}</div>`;
  const entry = (each, place) => html`
    <li key=${nameOf(each)}>
      <span class="dot" data-series=${place} />
      <span class="clipped" title=${nameOf(each)}>${nameOf(each)}</span>
      <span class="figure">${hours(sum(each.hours))}</span>
    </li>
  `;
  const mark = (amount) => html`<span>${amount.toLocaleString("en", { maximumSignificantDigits: 3 })}</span>`;
  return html`
    <figure class="daily">
      <div class="scale" aria-hidden="true">${[top, top / 2, 0].map(mark)}</div>
      <div class="days" role="img" aria-label=${`${measure} by the day on which jobs ended`}>${days.map(column)}</div>
      <ul aria-label=${`Who used the ${measure}`}>${series.map(entry)}</ul>
    </figure>
  `;
}
