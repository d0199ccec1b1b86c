// The states that a job has been in.

import { dateAndTime, duration, timeOfDay } from "../shared/format.js";
import { Dot } from "../shared/parts.js";
import { html } from "../shared/preact.js";

const CHANGES_SHOWN = 12;

export function Timeline({ job }) {
  const spans = job.timeline.map((change, index) => {
    const end = job.timeline[index + 1]?.at ?? (job.is_over ? null : Date.now() / 1000);
    return { ...change, seconds: end === null ? null : Math.max(0, end - change.at) };
  });
  const part = ({ state, seconds }) =>
    html`<span data-state=${state} title=${`${state}, ${duration(seconds)}`} style=${{ flexGrow: 1 + seconds }} />`;
  const line = ({ at, state, reason, seconds }) => html`
    <li title=${reason}>
      <${Dot} state=${state} />
      <span class="state">${state}</span>
      <span class="muted clipped">${reason}</span>
      <span class="figure">${seconds !== null && duration(Math.round(seconds))}</span>
      <time class="muted" title=${dateAndTime(at)}>${timeOfDay(at)}</time>
    </li>
  `;
  return html`
    <div class="card timeline">
      <h3>Timeline</h3>
      <div class="bar">${spans.filter((each) => each.seconds !== null).map(part)}</div>
      <ol>${spans.slice(-CHANGES_SHOWN).map(line)}</ol>
    </div>
  `;
}
