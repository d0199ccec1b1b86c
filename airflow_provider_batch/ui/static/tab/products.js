// The files that a job has made, and work that an earlier run had done.

import { AirflowLink } from "../shared/airflow.js";
import { number, size } from "../shared/format.js";
import { Callout } from "../shared/parts.js";
import { html } from "../shared/preact.js";
import { Texts } from "./texts.js";

export const Directory = ({ name = "Files", path }) => html`<p class="directory">${name}: <code>${path}</code></p>`;

export function Products({ files, count }) {
  const line = (file) => {
    const cut = file.path.lastIndexOf("/") + 1;
    return html`
      <li>
        <code><span class="muted">${file.path.slice(0, cut)}</span><strong>${file.path.slice(cut)}</strong></code>
        <span class=${file.kind === "gone" ? "figure danger" : "figure"}>${file.kind === "file" ? size(file.size) : file.kind}</span>
      </li>
    `;
  };
  return html`
    <div class="card products">
      <h3>Products</h3>
      <ul>${files.map(line)}</ul>
      ${count > files.length && html`<p class="muted">And ${number(count - files.length)} more.</p>`}
    </div>
  `;
}

export const Reused = ({ source, directory, products, texts }) => html`
  <section class="reused" aria-label="Reused work">
    <${Callout} state="succeeded">
      <strong>Reused.</strong> No job ran, since an earlier one had done this work${source ? ": " : "."}
      ${source && html`<${AirflowLink} path=${source.path}>${source.words}<//>`}
    <//>
    ${products && html`<${Products} ...${products} />`}
    ${texts.length > 0 && html`<${Texts} texts=${texts} owner=${directory} />`}
    ${directory && html`<${Directory} path=${directory} />`}
  </section>
`;
