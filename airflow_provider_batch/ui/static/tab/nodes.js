// The rows of a tree or an array. The server sends only those that are unfolded, or one page of those found.

import { AirflowLink } from "../shared/airflow.js";
import { counted, duration, number } from "../shared/format.js";
import { Dot } from "../shared/parts.js";
import { html, useLayoutEffect, useRef } from "../shared/preact.js";
import { Bar, total } from "./counts.js";
import { Pages, SearchBox } from "./search.js";

const PAGE = 50;
const DEEPEST_INDENT = 16;

const indent = (row) => ({ "--depth": Math.min(row.depth ?? 0, DEEPEST_INDENT) });
const unfold = (view, node, rows) => view.choose({ unfolded: { ...view.choice.unfolded, [node]: rows } });

export function Nodes({ tree, view }) {
  const isFlat = tree.is_array || tree.found !== null;
  const rows = tree.rows.filter((row) => !(isFlat && row.more));
  const line = (row) =>
    row.more
      ? html`<${More} key=${`more ${row.id}`} row=${row} view=${view} />`
      : html`<${Node} key=${row.id} row=${row} view=${view} isFlat=${isFlat} />`;
  return html`
    <${SearchBox} tree=${tree} view=${view} />
    ${rows.length > 0 && html`<ul class="nodes" aria-busy=${view.isStale}>${rows.map(line)}</ul>`}
    ${tree.is_cut && html`<p class="muted">These are the first ${number(rows.length)} rows. Search to reach any other.</p>`}
    ${isFlat && html`<${Pages} ...${tree.found ?? { count: total(tree.counts), start: 0, page: PAGE }} view=${view} />`}
  `;
}

export const Pilots = ({ tree, view }) =>
  html`<ul class="nodes">${tree.pilots.map((row) => html`<${Node} key=${row.id} row=${row} view=${view} isFlat />`)}</ul>`;

function More({ row, view }) {
  const step = Math.min(row.more, Math.max(PAGE, row.shown));
  return html`
    <li style=${indent(row)}>
      <span class="fold" />
      <button class="link" onClick=${() => unfold(view, row.id, row.shown + step)}>
        Show ${number(step)} more of ${number(row.more)}
      </button>
    </li>
  `;
}

function Node({ row, view, isFlat }) {
  const label = useRef();
  useLayoutEffect(() => {
    if (view.lastOpened.current !== row.id) return;
    view.lastOpened.current = null;
    label.current.focus();
  }, []);
  const fold = html`
    <button class="fold" aria-label=${`Jobs below ${row.label}`} aria-expanded=${row.shown > 0}
      onClick=${() => unfold(view, row.id, row.shown ? 0 : PAGE)} />
  `;
  return html`
    <li class="node" style=${indent(row)} data-node-state=${row.state}>
      ${!isFlat && (row.below ? fold : html`<span class="fold" />`)}
      <${Dot} state=${row.state} />
      ${row.is_follow_on && html`<span class="muted" title="A follow-on">then</span>`}
      <button ref=${label} class="label" onClick=${() => view.open(row.id)}>${row.label}</button>
      ${row.attempts > 1 && html`<span class="tag">attempt ${row.attempts}</span>`}
      ${row.id < 0 && html`<span class="tag">${row.state}</span><span class="tag">${counted(row.items, "item")}</span>`}
      <span class="muted note" title=${row.note}>${row.note}</span>
      ${row.below > 0 && html`<span class="muted figure">${number(total(row.counts))}</span><${Bar} counts=${row.counts} />`}
      <span class="muted figure column" title="Its job">${row.job_id}</span>
      <span class="figure column" title="How long it ran">${row.seconds !== null && duration(row.seconds)}</span>
      ${!view.isArray && html`<span class="figure column">${row.row && html`<${AirflowLink} path=${row.row}>Task log<//>`}</span>`}
    </li>
  `;
}
