// Small components for any page. A `state` picks the colour; see base.css.

import { html } from "./preact.js";

export const Badge = ({ state }) => html`<span class="badge" data-state=${state}>${state}</span>`;

export const Dot = ({ state }) =>
  html`<span class="dot" data-state=${state} role="img" aria-label=${state} title=${state} />`;

export const Callout = ({ state, children }) => html`<p class="callout" data-state=${state}>${children}</p>`;

/** What `useAnswer` has to tell the user. */
export const Notices = ({ error, isPaused }) => html`
  <div class="notices" role="status">
    ${error && html`<${Callout} state="failed">${error.message}<//>`}
    ${isPaused && html`<p class="paused">Updates are paused while text is selected.</p>`}
  </div>
`;

/** Tabs with these `names`. The arrow keys move between them. */
export function Tabs({ label, names, chosen, onChoose, children }) {
  const onKeyDown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const index = (names.indexOf(chosen) + step + names.length) % names.length;
    event.currentTarget.children[index].focus();
    onChoose(names[index]);
  };
  const tab = (name) => html`
    <button key=${name} role="tab" aria-selected=${name === chosen} tabindex=${name === chosen ? 0 : -1}
      onClick=${() => onChoose(name)}>${name}</button>
  `;
  return html`
    <div class="tabs">
      <div role="tablist" aria-label=${label} onKeyDown=${onKeyDown}>${names.map(tab)}</div>
      ${children}
    </div>
  `;
}
