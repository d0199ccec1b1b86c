// What a whole tree or array has used, when, and which of its nodes took longest.

import { counted, duration, number, size } from "../shared/format.js";
import { html } from "../shared/preact.js";
import { OverTime } from "./over-time.js";

const Figure = ({ name, value, children }) =>
  html`<div class="card"><dt>${name}</dt><dd><strong>${value ?? "not measured"}</strong><span class="muted">${children}</span></dd></div>`;

const hours = (seconds) => (seconds < 360_000 ? String(Number((seconds / 3600).toPrecision(2))) : number(Math.round(seconds / 3600)));

export function Totals({ tree, view }) {
  if (!tree.totals) return html`<p class="empty">Loading…</p>`;
  const { attempts, cpu_time, wall_time, queue_time, peak_memory, asked_memory, is_peak_a_pilots } = tree.totals;
  const slow = (row) => html`
    <li class="node">
      <button class="label" onClick=${() => view.open(row.id)}>${row.label}</button>
      <span class="note" /><span class="figure">${duration(row.seconds)}</span>
    </li>
  `;
  return html`
    <dl class="totals">
      <${Figure} name="CPU hours used" value=${cpu_time && hours(cpu_time)}>${cpu_time && `${duration(cpu_time)} of CPU time`}<//>
      <${Figure} name="Time run" value=${duration(wall_time)}>in ${counted(attempts, "attempt")} that ended<//>
      <${Figure} name="Time queued" value=${queue_time === null ? null : duration(queue_time)}>
        ${tree.pilots.length ? "by the pilots that ended" : "by all jobs together"}
      <//>
      <${Figure} name="Peak memory" value=${peak_memory && size(peak_memory)}>
        ${asked_memory && `of ${size(asked_memory)} requested`}${is_peak_a_pilots && " for a pilot"}
      <//>
    </dl>
    ${tree.over_time && html`<${OverTime} ...${tree.over_time} things=${tree.is_array ? "Items" : "Nodes"} />`}
    ${tree.slowest.length > 0 && html`
      <section class="slowest" aria-label="The slowest"><h3>The slowest</h3><ul class="nodes">${tree.slowest.map(slow)}</ul></section>
    `}
  `;
}
