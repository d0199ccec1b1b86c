// The tasks that ask for far more than they use, each with what to write instead.

import { number } from "../shared/format.js";
import { html } from "../shared/preact.js";
import { DagLink, Table, monthName } from "./parts.js";

const WORDS = { cpus: "CPUs", memory: "of memory", walltime: "of run time" };
const HEADINGS = ["DAG", "Task", "Jobs", "Asks for", "Most that a job used", "Write instead"];

export function Oversized({ tasks, month }) {
  const row = ({ dag_id, task_id, jobs, amounts, write }) => html`
    <tr key=${`${dag_id} ${task_id}`}>
      <td><${DagLink} id=${dag_id} /></td>
      <td>${task_id}</td>
      <td class="figure">${number(jobs)}</td>
      <td>${amounts.map(({ name, asked }) => html`<p>${asked} ${WORDS[name]}</p>`)}</td>
      <td>${amounts.map(({ name, used }) => html`<p>${used} ${WORDS[name]}</p>`)}</td>
      <td><code>${write}</code></td>
    </tr>
  `;
  return html`
    <section aria-labelledby="oversized">
      <h2 id="oversized">Tasks that ask for too much</h2>
      ${tasks.length
        ? html`<${Table} label="Requests" headings=${HEADINGS} figures=${["Jobs"]}>${tasks.map(row)}<//>`
        : html`<p class="muted">No task asked for far more than it used in ${monthName(month)}.</p>`}
    </section>
  `;
}
