// What the page's sections share.

import { AirflowLink } from "../shared/airflow.js";
import { Callout } from "../shared/parts.js";
import { html } from "../shared/preact.js";

const MONTH = new Intl.DateTimeFormat("en", { month: "long", year: "numeric", timeZone: "UTC" });

/** From `2026-03`. */
export const monthName = (month) => MONTH.format(new Date(month));

export function hours(amount) {
  if (amount > 0 && amount < 0.01) return "<0.01";
  return amount.toLocaleString("en", { maximumFractionDigits: amount >= 100 ? 0 : amount >= 1 ? 1 : 2 });
}

export const DagLink = ({ id }) => html`<${AirflowLink} path=${`dags/${encodeURIComponent(id)}`}>${id}<//>`;

/** It scrolls by itself, also by the keyboard. `figures` are the headings of the columns that hold numbers. */
export const Table = ({ label, headings, figures = [], children }) => html`
  <div class="scrolls" role="region" aria-label=${label} tabindex="0">
    <table>
      <thead>
        <tr>${headings.map((name) => html`<th scope="col" class=${figures.includes(name) ? "figure" : ""}>${name}</th>`)}</tr>
      </thead>
      <tbody>${children}</tbody>
    </table>
  </div>
`;

/** The connections that have not answered. Their names come only to those who may read them. */
export function Missing({ connections }) {
  const line = ({ conn_id, problem, is_awaited }) => {
    const name = conn_id ?? "A cluster";
    if (is_awaited) return html`<${Callout} state="queued">${name} has not answered yet.<//>`;
    return html`<${Callout} state="failed">${name} does not answer, so its jobs are missing here. ${problem}<//>`;
  };
  return connections.map(line);
}
