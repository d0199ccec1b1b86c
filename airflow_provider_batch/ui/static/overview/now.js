// What is in each cluster's queue, with what is stuck first.

import { AirflowLink } from "../shared/airflow.js";
import { counted, duration, number } from "../shared/format.js";
import { Dot } from "../shared/parts.js";
import { html } from "../shared/preact.js";
import { DagLink, Missing, Table } from "./parts.js";

const STATES = ["running", "queued", "held"];

export function Now({ answer }) {
  const isEmpty = answer && !answer.clusters.length && !answer.missing.length;
  return html`
    <section aria-labelledby="now">
      <h2 id="now">On the clusters now</h2>
      ${!answer && html`<p class="muted">Loading…</p>`}
      ${isEmpty && html`<p class="muted">No job is queued or running.</p>`}
      ${answer?.clusters.map((cluster) => html`<${Cluster} key=${cluster.conn_id} ...${cluster} />`)}
      ${answer && html`<${Missing} connections=${answer.missing} />`}
    </section>
  `;
}

function Cluster({ conn_id, title, counts, cpus, gpus, stuck, rows, rows_left_out }) {
  const inUse = [cpus && counted(cpus, "CPU"), gpus && counted(gpus, "GPU")].filter(Boolean).join(" and ");
  const headings = ["Job", "DAG", "Task", "State", "Age", "Why it waits"];
  return html`
    <article class="card" aria-label=${conn_id}>
      <header>
        <h3>${conn_id}</h3>
        <span class="tag">${title}</span>
        ${stuck > 0 && html`<span class="badge" data-state="held">${number(stuck)} stuck</span>`}
        <${Counts} counts=${counts} />
        <span class="muted">${rows.length ? inUse && `${inUse} in use` : "No job is queued or running."}</span>
      </header>
      ${rows.length > 0 &&
      html`<${Table} label=${`Jobs on ${conn_id}`} headings=${headings} figures=${["Age"]}>
        ${rows.map((row) => html`<${Submission} key=${row.job_id} ...${row} />`)}
      <//>`}
      ${rows_left_out > 0 && html`<p class="muted">And ${number(rows_left_out)} more, which airflow batch jobs lists.</p>`}
    </article>
  `;
}

const Counts = ({ counts }) => html`
  <ul class="counts">
    ${STATES.filter((state) => counts[state]).map(
      (state) => html`<li key=${state}><${Dot} state=${state} />${number(counts[state])} ${state}</li>`,
    )}
  </ul>
`;

function Submission({ job_id, dag_id, run_id, task_id, map_index, link, counts, age, is_stuck, reasons }) {
  const reason = ({ state, count, text }) =>
    html`<p>${reasons.length > 1 && `${number(count)} ${state}: `}${text || "The scheduler gives no reason."}</p>`;
  return html`
    <tr data-state=${is_stuck ? "held" : null}>
      <td>${job_id}</td>
      <td title=${run_id}><${DagLink} id=${dag_id} /></td>
      <td><${AirflowLink} path=${link}>${task_id}${map_index >= 0 && ` [${map_index}]`}<//></td>
      <td><${Counts} counts=${counts} /></td>
      <td class="figure">${duration(Math.round(age))}</td>
      <td class="reasons">${is_stuck && html`<strong>Stuck.</strong>`}${reasons.map(reason)}</td>
    </tr>
  `;
}
