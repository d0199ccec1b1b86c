// The search above the rows, and the pages below them.

import { number } from "../shared/format.js";
import { html, useEffect, useLayoutEffect, useState } from "../shared/preact.js";

const PAUSE_MILLISECONDS = 150;

export function SearchBox({ tree, view }) {
  const { choice, choose } = view;
  const [typed, setTyped] = useState(choice.find);
  const [opensFirst, setOpensFirst] = useState(false);
  // At once, since a later effect could undo a key that was pressed meanwhile.
  useLayoutEffect(() => setTyped(choice.find), [choice.find]);
  useLayoutEffect(() => {
    const timer = setTimeout(() => typed !== choice.find && choose({ find: typed, start: null }), PAUSE_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [typed]);
  // Enter may come before the answer.
  useEffect(() => {
    if (!opensFirst || view.isStale || typed !== choice.find) return;
    setOpensFirst(false);
    if (tree.rows.length) view.open(tree.rows[0].id);
  });
  const onSubmit = (event) => {
    event.preventDefault();
    setOpensFirst(true);
  };
  const isNarrowed = choice.find || choice.in_state || choice.like !== null || choice.pilot !== null;
  return html`
    <form class="search" role="search" onSubmit=${onSubmit}>
      <input type="search" aria-label="Search" maxlength="500" value=${typed} onInput=${(event) => setTyped(event.target.value)}
        placeholder=${`Find by ${tree.is_array ? "index, value" : "number, name, arguments"}, job id or state`} />
      <div class="buttons">
        <button type="button" aria-pressed=${choice.slowest} onClick=${() => choose({ slowest: !choice.slowest, start: null })}>
          Slowest first
        </button>
        ${isNarrowed && html`<button type="button" onClick=${() => view.search({})}>Show all</button>`}
      </div>
    </form>
  `;
}

export function Pages({ count, start, page, view }) {
  const end = Math.min(count, start + page);
  const turn = (words, to, isPossible) =>
    html`<button aria-disabled=${!isPossible} onClick=${() => isPossible && view.choose({ start: to })}>${words}</button>`;
  return html`
    <nav class="pages" aria-label="Pages">
      <span class="muted" role="status">${count ? `${number(start + 1)} to ${number(end)} of ${number(count)}` : "Nothing was found."}</span>
      ${count > page && html`<div class="buttons">${turn("Previous", start - page, start > 0)}${turn("Next", end, end < count)}</div>`}
    </nav>
  `;
}
