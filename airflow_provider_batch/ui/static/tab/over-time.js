// Two charts on one axis of time: the jobs in the queue, and the attempts that ended.

import { dateAndTime, duration, number, timeOfDay } from "../shared/format.js";
import { Dot } from "../shared/parts.js";
import { html } from "../shared/preact.js";

const DAY = 86_400;

export const OverTime = ({ start, step, queued, running, succeeded, failed, things }) => html`
  <div class="cards">
    <${Chart} title="Jobs over time" series=${{ running, queued }} start=${start} step=${step} />
    <${Chart} title=${`${things} ended in each ${duration(step)}`} series=${{ failed, succeeded }} start=${start} step=${step} />
  </div>
`;

/** `series` has a list of values for each state. They are stacked, the first at the bottom. */
function Chart({ title, series, start, step }) {
  const states = Object.keys(series);
  const sums = series[states[0]].map((_, index) => states.reduce((sum, state) => sum + series[state][index], 0));
  const top = Math.max(1, Math.ceil(Math.max(...sums)));
  const end = start + step * sums.length;
  const clock = end - start < DAY ? timeOfDay : dateAndTime;
  const column = (_, index) => {
    const values = states.map((state) => `${number(series[state][index])} ${state}`).join(", ");
    const part = (state) =>
      series[state][index] > 0 && html`<span data-state=${state} style=${{ height: `${(100 * series[state][index]) / top}%` }} />`;
    return html`<div title=${`${clock(start + index * step)}: ${values}`}>${states.map(part)}</div>`;
  };
  const peaks = states.map((state) => `${number(Math.ceil(Math.max(...series[state])))} ${state}`).join(" and ");
  return html`
    <figure class="card chart">
      <figcaption>
        <h3>${title}</h3>
        <ul class="legend">${states.map((state) => html`<li><${Dot} state=${state} />${state}</li>`)}</ul>
      </figcaption>
      <div class="plot">
        <div class="scale muted"><span>${number(top)}</span><span>0</span></div>
        <div class="columns" role="img" aria-label=${`${title}: at most ${peaks}`}>${sums.map(column)}</div>
        <div class="axis muted"><time>${clock(start)}</time><time>${clock(end)}</time></div>
      </div>
    </figure>
  `;
}
