// A tree or an array: how far it is, and then either its overview or one chosen node.

import { number } from "../shared/format.js";
import { Badge, Callout, Tabs } from "../shared/parts.js";
import { html, useRef } from "../shared/preact.js";
import { NO_SEARCH, useNodeInAddress } from "./choice.js";
import { Chosen } from "./chosen.js";
import { Bar, Legend, total } from "./counts.js";
import { Groups } from "./groups.js";
import { Nodes, Pilots } from "./nodes.js";
import { Buttons } from "./presses.js";
import { Totals } from "./totals.js";

/** `children` is the chosen node's job. */
export function Tree({ tree, view, children }) {
  const { choice, choose } = view;
  const list = tree.is_array ? "Items" : "Nodes";
  const part = choice.part ?? list;
  const lastOpened = useRef(null);
  useNodeInAddress(choice.node, tree.is_array);
  const actions = {
    search(changes) {
      choose({ ...NO_SEARCH, ...changes, part: null, node: null });
    },
    open(node) {
      lastOpened.current = node;
      choose({ node, attempt: null });
    },
    lastOpened,
  };
  const inner = { ...view, ...actions, isArray: tree.is_array };
  const [done, all] = [tree.counts.succeeded ?? 0, total(tree.counts)];
  const toggle = (state) => actions.search({ in_state: state === choice.in_state ? "" : state });
  const Part = { Totals, Pilots }[part] ?? Nodes;
  const overview = html`
    <${Groups} title="Why they failed" ...${tree.failures} view=${inner} />
    <${Groups} title="Why they wait" ...${tree.waits} view=${inner} />
    <${Tabs} label="Parts" names=${[list, "Totals", ...(tree.pilots.length ? ["Pilots"] : [])]} chosen=${part}
      onChoose=${(name) => choose({ part: name })} />
    <${Part} tree=${tree} view=${inner} />
  `;
  return html`
    <section class="tree" aria-label=${tree.title}>
      <header>
        <h2>${tree.title}</h2>
        <${Badge} state=${tree.state} />
        <span class="muted">
          ${number(done)} of ${number(all)} ${list.toLowerCase()} done${tree.reused > 0 && `, ${number(tree.reused)} of them reused`}
        </span>
        <${Buttons} actions=${tree.actions} ask=${view.ask} />
      </header>
      ${tree.problem && html`<${Callout} state="held">${tree.problem}<//>`}
      <${Bar} counts=${tree.counts} role="progressbar" aria-label="Done" aria-valuenow=${done} aria-valuemax=${all} />
      <${Legend} counts=${tree.counts} chosen=${choice.in_state} onChoose=${toggle} />
      ${choice.node === null ? overview : html`<${Chosen} tree=${tree} view=${inner}>${children}<//>`}
    </section>
  `;
}
