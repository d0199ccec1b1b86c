// One item, node or pilot, in place of the overview.

import { AirflowLink } from "../shared/airflow.js";
import { counted } from "../shared/format.js";
import { Callout } from "../shared/parts.js";
import { html, useLayoutEffect, useRef } from "../shared/preact.js";
import { addressOf } from "./choice.js";

export function Chosen({ tree, view, children }) {
  const back = useRef();
  useLayoutEffect(() => back.current.focus(), []);
  const close = () => view.choose({ node: null, attempt: null });
  const node = tree.chosen?.id === view.choice.node ? tree.chosen : null;
  return html`
    <section id="chosen" onKeyDown=${(event) => event.key === "Escape" && close()}>
      <header>
        <button ref=${back} class="link" onClick=${close}>← Back</button>
        <h3>${node ? node.label : "Loading…"}</h3>
        ${node && html`<${Links} node=${node} tree=${tree} view=${view} />`}
      </header>
      ${node?.label.includes("…") && html`<code class="value">${node.text}</code>`}
      ${node?.is_without_a_job && html`<${Callout} state=${node.state}>${node.note}<//>`}
      ${node && children}
    </section>
  `;
}

const Links = ({ node, tree, view }) => html`
  <span class="links">
    ${node.items > 0 && html`<button class="link" onClick=${() => view.search({ pilot: -node.id })}>Its ${counted(node.items, "item")}</button>`}
    ${node.row && html`<${AirflowLink} path=${node.row}>Task log<//>`}
    <a href=${addressOf(node.id, tree.is_array)} target="_top">Link to this page</a>
  </span>
`;
