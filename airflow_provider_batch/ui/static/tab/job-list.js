// Jobs that are only listed: a sensor's, or the nodes of a DAG that the scheduler runs.

import { number } from "../shared/format.js";
import { Callout, Dot } from "../shared/parts.js";
import { html } from "../shared/preact.js";
import { Bar, Legend, total } from "./counts.js";

export function JobList({ title, counts, rows, problem }) {
  const line = ({ label, job_id, state, note }) => html`
    <li class="node" data-node-state=${state}>
      <${Dot} state=${state} />
      <span class="label">${label}</span>
      <span class="figure">${job_id}</span>
      <span class="tag">${state}</span>
      <span class="muted note">${note}</span>
    </li>
  `;
  return html`
    <section class="job-list" aria-label=${title}>
      <h3>${title}</h3>
      ${problem && html`<${Callout} state="held">${problem}<//>`}
      <${Bar} counts=${counts} />
      <${Legend} counts=${counts} />
      <ul class="nodes">${rows.map(line)}</ul>
      ${total(counts) > rows.length && html`<p class="muted">These are the first ${number(rows.length)}, those in trouble first.</p>`}
    </section>
  `;
}
