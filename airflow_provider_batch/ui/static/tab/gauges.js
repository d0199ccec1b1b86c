// What a job used, against what it asked for.

import { html } from "../shared/preact.js";

const NAMES = { memory: "Memory", cpus: "CPUs", walltime: "Time" };

function Gauge({ name, used, asked, share }) {
  const colour = share > 0.9 && name !== "cpus" ? "held" : "used";
  const bar = html`<div class="bar"><span data-state=${colour} style=${{ width: `${Math.min(100, 100 * share)}%` }} /></div>`;
  return html`
    <div class="gauge">
      <span>${NAMES[name]}</span>
      ${share !== null ? bar : html`<span class="muted">${used === null ? "not measured" : "the site's default"}</span>`}
      <span class="figure">${used}${asked && html`<span class="muted">${used === null ? `asked for ${asked}` : ` of ${asked}`}</span>`}</span>
    </div>
  `;
}

export function Gauges({ gauges, isInAPilot }) {
  const suggested = gauges
    .filter((each) => each.suggested)
    .map(({ name, suggested }) => `${name}=${name === "cpus" ? suggested : JSON.stringify(suggested)}`);
  return html`
    <div class="card usage">
      <h3>Used of requested</h3>
      ${gauges.filter((each) => !isInAPilot || each.name === "walltime").map((each) => html`<${Gauge} ...${each} />`)}
      ${isInAPilot && html`<p class="muted">Memory and CPUs are measured for the pilot as a whole.</p>`}
      ${suggested.length > 0 && html`<p class="suggestion">Suggested request: <code>${suggested.join(", ")}</code></p>`}
    </div>
  `;
}
