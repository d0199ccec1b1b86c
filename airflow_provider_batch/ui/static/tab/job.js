// One job, with its other attempts.

import { counted, duration } from "../shared/format.js";
import { Badge, Callout, Dot } from "../shared/parts.js";
import { html } from "../shared/preact.js";
import { Gauges } from "./gauges.js";
import { JobList } from "./job-list.js";
import { Buttons } from "./presses.js";
import { Directory, Products } from "./products.js";
import { Texts } from "./texts.js";
import { Timeline } from "./timeline.js";

export const Job = ({ job, view }) => html`
  <section class="job" aria-label="Job">
    ${job.attempts.length > 1 && html`<${Attempts} job=${job} choose=${view.choose} />`}
    <header>
      <h2>${job.is_in_a_pilot ? `In a pilot: ` : ""}${job.scheduler} job ${job.job_id}</h2>
      <${Badge} state=${job.state} />
      ${job.site_page && html`<a href=${job.site_page} target="_blank" rel="noreferrer">Page at the site</a>`}
      <${Buttons} actions=${job.actions} job=${job} node=${view.choice.node} ask=${view.ask} />
    </header>
    ${job.problem && html`<${Callout} state="held">${job.problem}<//>`}
    ${job.why && html`<p class="callout why" data-state=${job.state}>${job.why}</p>`}
    <${Facts} facts=${job.facts} />
    ${job.nodes && html`<${JobList} ...${job.nodes} />`}
    <div class="cards">
      ${job.timeline.length > 0 && html`<${Timeline} job=${job} />`}
      ${!job.nodes && html`<${Gauges} gauges=${job.gauges} isInAPilot=${job.is_in_a_pilot} />`}
      ${job.chain && html`<${Chain} ...${job.chain} />`}
    </div>
    ${job.products && html`<${Products} ...${job.products} />`}
    ${job.texts.length > 0 && html`<${Texts} texts=${job.texts} owner=${job.directory} hasFailed=${job.state === "failed"} />`}
    <${Directory} path=${job.directory} />
  </section>
`;

export const Facts = ({ facts }) => html`
  <dl>${Object.entries(facts).map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>
`;

function Attempts({ job, choose }) {
  const chip = (each, index) => html`
    <button aria-pressed=${index === job.attempt}
      onClick=${() => choose({ attempt: index === job.attempts.length - 1 ? null : index })}>
      <${Dot} state=${each.state} />
      ${job.attempts[index - 1]?.state === "checkpointed" ? "→ Continued" : `Attempt ${index + 1}`}
      <span class="muted">${each.job_id}</span>
    </button>
  `;
  return html`<nav class="attempts" aria-label="Attempts">${job.attempts.map(chip)}</nav>`;
}

const Chain = ({ continuations, most, wall_time, queue_time, directory }) => html`
  <div class="card chain">
    <h3>Checkpoint chain</h3>
    <p>${counted(continuations, "continuation")}${most !== null && `, of at most ${most}`}.</p>
    <p>Its jobs have run for ${duration(wall_time)}, and queued for ${duration(queue_time)}.</p>
    ${directory && html`<${Directory} name="Checkpoint" path=${directory} />`}
  </div>
`;
