// A tree or an array. The server sends only the rows that are unfolded.

import { buttons } from "./actions.js";
import { airflowLink, dot, h, number } from "./dom.js";

const ORDER = ["succeeded", "failed", "running", "held", "queued", "submitted", "waiting"];
const PAGE = 50;
const DEEPEST_INDENT = 16;

const present = (counts) => ORDER.filter((state) => counts[state]);
const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);

function bar(counts, properties) {
  const part = (state) =>
    h("span", { "data-state": state, title: `${number(counts[state])} ${state}`, style: { flex: counts[state] } });
  return h("div.bar", properties, present(counts).map(part));
}

export function treeView(tree, view) {
  const [done, all] = [tree.counts.succeeded ?? 0, total(tree.counts)];
  const count = (state) => h("li", null, dot(state), `${number(tree.counts[state])} ${state}`);
  return h(
    "section.tree",
    { "aria-label": tree.title },
    h(
      "header",
      null,
      h("h2", null, tree.title),
      h("span.muted", null, `${number(done)} of ${number(all)} jobs done`),
      view.mayAct && buttons(tree.actions, null, (action) => view.send(action, {}, null)),
    ),
    tree.problem && h("p.callout", { "data-state": "held" }, tree.problem),
    bar(tree.counts, { role: "progressbar", "aria-label": "Done", "aria-valuenow": done, "aria-valuemax": all }),
    h("ul.legend", null, present(tree.counts).map(count)),
    h(
      "ul.nodes",
      { "data-key": "nodes", "data-scrolls": "start" },
      tree.rows.map((row) => (row.more ? more(row, view) : node(row, view))),
      tree.is_cut && h("li.muted", null, `Only ${number(tree.rows.length)} rows are shown. Fold some to see others.`),
    ),
  );
}

const indent = (row) => ({ "--depth": Math.min(row.depth, DEEPEST_INDENT) });

function more(row, view) {
  const step = Math.min(row.more, Math.max(PAGE, row.shown));
  const onclick = () => view.unfold(row.id, row.shown + step);
  return h(
    "li",
    { style: indent(row) },
    h("span.fold"),
    h("button.link", { onclick, "data-key": `more-${row.id}` }, `Show ${number(step)} more of ${number(row.more)}`),
  );
}

function node(row, view) {
  const fold = h("button.fold", {
    "aria-label": `Jobs below ${row.label}`,
    "aria-expanded": row.shown > 0,
    "data-key": `fold-${row.id}`,
    onclick: () => view.unfold(row.id, row.shown ? 0 : PAGE),
  });
  const select = () => view.choose({ node: view.node === row.id ? null : row.id, attempt: null });
  return h(
    "li.node",
    { style: indent(row), "data-node-state": row.state, "aria-current": view.node === row.id },
    row.below ? fold : h("span.fold"),
    dot(row.state),
    row.is_follow_on && h("span.muted", { title: "A follow-on" }, "then"),
    h("button.label", { onclick: select, "data-key": `node-${row.id}`, title: "Show its job and output" }, row.label),
    row.attempts > 1 && h("span.tag", null, `attempt ${row.attempts}`),
    h("span.muted.clipped", { title: row.note }, row.note),
    row.below > 0 && [h("span.muted.figure", null, number(total(row.counts))), bar(row.counts)],
    h("span.row", null, row.row && airflowLink(row.row, "Task log")),
  );
}
