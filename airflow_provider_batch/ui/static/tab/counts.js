// How many jobs are in each state.

import { number } from "../shared/format.js";
import { Dot } from "../shared/parts.js";
import { html } from "../shared/preact.js";

const ORDER = ["succeeded", "failed", "stopped", "running", "held", "queued", "submitted", "waiting"];

const present = (counts) => [...new Set([...ORDER, ...Object.keys(counts)])].filter((state) => counts[state]);
export const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);

export function Bar({ counts, ...attributes }) {
  const part = (state) =>
    html`<span data-state=${state} title=${`${number(counts[state])} ${state}`} style=${{ flexGrow: counts[state] }} />`;
  return html`<div class="bar" ...${attributes}>${present(counts).map(part)}</div>`;
}

/** With `onChoose`, each state is a button. */
export function Legend({ counts, chosen, onChoose }) {
  const entry = (state) => {
    const words = html`<${Dot} state=${state} />${number(counts[state])} ${state}`;
    const button = html`<button aria-pressed=${state === chosen} onClick=${() => onChoose(state)}>${words}</button>`;
    return html`<li key=${state}>${onChoose ? button : words}</li>`;
  };
  return html`<ul class="legend">${present(counts).map(entry)}</ul>`;
}
