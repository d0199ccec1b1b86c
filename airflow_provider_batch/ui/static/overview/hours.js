// Who used the CPU and GPU hours of a month.

import { counted, duration, number, size } from "../shared/format.js";
import { Callout, Tabs } from "../shared/parts.js";
import { html, useState } from "../shared/preact.js";
import { address } from "../shared/server.js";
import { Chart } from "./chart.js";
import { DagLink, Missing, Table, hours, monthName } from "./parts.js";

const MEASURES = { "CPU hours": "cpu_hours", "GPU hours": "gpu_hours" };
const unless = (value, write) => (value == null ? "–" : write(value));
const FIGURES = {
  Jobs: (row) => number(row.jobs),
  Failed: (row) => number(row.failed),
  "CPU hours": (row) => hours(row.cpu_hours),
  "CPU efficiency": (row) => unless(row.cpu_efficiency, (share) => `${Math.round(100 * share)}%`),
  "GPU hours": (row) => hours(row.gpu_hours),
  "Peak memory": (row) => unless(row.peak_memory, size),
  "Requested memory": (row) => unless(row.requested_memory, size),
  "Mean wait": (row) => unless(row.queue_seconds, duration),
};

export function Hours({ answer, choice, onChoose }) {
  return html`
    <section aria-labelledby="hours">
      <header>
        <h2 id="hours">Hours used</h2>
        ${answer && html`<${Choices} answer=${answer} choice=${choice} onChoose=${onChoose} />`}
      </header>
      ${answer ? html`<${Month} ...${answer} />` : html`<p class="muted">Loading…</p>`}
    </section>
  `;
}

function Choices({ answer, choice, onChoose }) {
  const month = choice.month ?? answer.month;
  return html`
    <select aria-label="Month" value=${month} onChange=${(event) => onChoose({ month: event.target.value })}>
      ${answer.months.map((each) => html`<option key=${each} value=${each}>${monthName(each)}</option>`)}
    </select>
    <select aria-label="Rows" value=${choice.by} onChange=${(event) => onChoose({ by: event.target.value })}>
      <option value="task">By task</option>
      <option value="dag">By DAG</option>
    </select>
    <a class="download" href=${address("usage.csv", Object.entries({ month, by: choice.by }))} download>Download CSV</a>
  `;
}

function Month({ month, by, days, totals, chart, rows, rows_left_out, missing, warnings }) {
  const [measure, setMeasure] = useState("CPU hours");
  const notes = html`
    <${Missing} connections=${missing} />
    ${warnings.map((warning) => html`<${Callout} state="held">${warning}<//>`)}
  `;
  if (!rows.length) return html`${notes}<p class="muted">No job has ended in ${monthName(month)}.</p>`;
  const row = (each) => html`
    <tr key=${`${each.dag_id} ${each.task_id}`}>
      <td><${DagLink} id=${each.dag_id} /></td>
      ${by === "task" && html`<td>${each.task_id}</td>`}
      ${Object.values(FIGURES).map((write) => html`<td class="figure">${write(each)}</td>`)}
    </tr>
  `;
  const figures = Object.keys(FIGURES);
  return html`
    ${notes}
    <${Tabs} label="Chart" names=${Object.keys(MEASURES)} chosen=${measure} onChoose=${setMeasure}>
      <span class="totals">
        ${hours(totals.cpu_hours)} CPU hours and ${hours(totals.gpu_hours)} GPU hours in ${counted(totals.jobs, "job")}
      </span>
    <//>
    <${Chart} measure=${measure} days=${days} series=${chart[MEASURES[measure]]} />
    <${Table} label="Usage" headings=${["DAG", ...(by === "task" ? ["Task"] : []), ...figures]} figures=${figures}>
      ${rows.map(row)}
    <//>
    ${rows_left_out > 0 && html`<p class="muted">And ${number(rows_left_out)} more, which the CSV has.</p>`}
  `;
}
