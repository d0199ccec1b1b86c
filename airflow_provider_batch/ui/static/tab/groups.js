// Nodes that have failed alike, or that wait for the same reason. A click lists them.

import { capitalized, number } from "../shared/format.js";
import { html } from "../shared/preact.js";

export function Groups({ title, groups, others, view }) {
  const line = ({ state, cause, message, varies, count, first }) => {
    const isChosen = view.choice.like === first;
    return html`
      <li key=${first}>
        <button data-state=${state} aria-pressed=${isChosen} onClick=${() => view.search({ like: isChosen ? null : first })}>
          <strong class="figure">${number(count)}</strong>
          <span class="cause">${capitalized(cause)}</span>
          <span class="message">${message}${varies && html`<span class="muted"> (and similar)</span>`}</span>
        </button>
      </li>
    `;
  };
  if (!groups.length) return null;
  return html`
    <section class="groups" aria-label=${title}>
      <h3>${title}</h3>
      <ul>${groups.map(line)}</ul>
      ${others > 0 && html`<p class="muted">${number(others)} more, for rarer reasons.</p>`}
    </section>
  `;
}
