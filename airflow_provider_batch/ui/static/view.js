// Asks the server for the page's state, now and then and after each choice, and draws it.

import { followTheme } from "./shared/airflow.js";
import { airflowLink, h, redraw } from "./dom.js";
import { jobView } from "./job.js";
import { treeView } from "./tree.js";

const REFRESH_MILLISECONDS = 4000;

const task = new URLSearchParams(location.search);
// Airflow leaves the placeholder in for a task that is not mapped.
if (!/^\d+$/.test(task.get("map_index"))) task.delete("map_index");

const unfolded = new Map();
let page = null;
let latestRequest = 0;
let timer = null;

const view = {
  node: null,
  attempt: null,
  text: null,
  mayAct: false,
  async choose(choice) {
    Object.assign(view, choice);
    await refresh(true);
    if (choice.node == null) return;
    for (const each of document.querySelectorAll("[aria-current=true], #chosen")) each.scrollIntoView({ block: "nearest" });
  },
  show(text) {
    view.text = text;
    draw();
  },
  unfold(node, rows) {
    unfolded.set(node, rows);
    refresh(true);
  },
  async send(action, body, node) {
    const headers = { "Content-Type": "application/json", "X-Batch-Action": "1" };
    const result = await call(`actions/${action}`, [["node", node]], { method: "POST", headers, body: JSON.stringify(body) });
    view.choose({ attempt: null });
    return result;
  },
};

async function call(route, parameters, options) {
  const query = new URLSearchParams([...task, ...parameters.filter(([, value]) => value !== null)]);
  const response = await fetch(`${route}?${query}`, options);
  if (response.ok) return response.json();
  if (response.status === 401) throw new Error("Your Airflow session has ended. Reload the page to sign in.");
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `Airflow answered with status ${response.status}.`);
}

async function refresh(isAskedFor) {
  clearTimeout(timer);
  const request = ++latestRequest;
  // A redraw would take away the text that someone is copying.
  if (isAskedFor || (!document.hidden && getSelection().isCollapsed)) {
    const folds = [...unfolded].map((pair) => ["unfold", pair.join(":")]);
    const answer = await call("state", [["node", view.node], ["attempt", view.attempt], ...folds]).catch((error) => error);
    // A button that is replaced between press and release gets no click.
    while (document.querySelector("#page :active")) await new Promise((resume) => setTimeout(resume, 50));
    if (request !== latestRequest) return;
    const hasFailed = answer instanceof Error;
    redraw(document.querySelector("#notices"), hasFailed && h("p.callout", { "data-state": "failed" }, answer.message));
    if (hasFailed) {
      view.node = null; // the tree may have begun afresh without it
      if (!page) redraw(document.querySelector("#page"));
    } else if (isAskedFor || isLive(answer) || JSON.stringify(answer) !== JSON.stringify(page)) {
      page = answer;
      draw();
    }
  }
  timer = setTimeout(refresh, REFRESH_MILLISECONDS);
}

const isLive = (answer) => answer.job && !answer.job.is_over;

function draw() {
  view.mayAct = page.may_act;
  redraw(
    document.querySelector("#page"),
    page.whole_tree && h("p.up", null, airflowLink(page.whole_tree, "← The whole tree")),
    page.is_queue_full && h("p.callout", { "data-state": "held" }, "The site's queue was full, so the task waited for room."),
    page.is_reused && h("p.callout", { "data-state": "succeeded" }, "An earlier run had done this work. The log says which."),
    (page.refusals ?? []).map((text) => h("p.callout", { "data-state": "failed" }, `A submit failed: ${text}`)),
    page.tree && treeView(page.tree, view),
    page.tree ? view.node !== null && chosenNode() : page.job ? jobView(page.job, view) : !page.is_reused && nothing(),
  );
}

function chosenNode() {
  const row = page.tree.rows.find((each) => each.id === view.node && !each.more);
  const content = page.job ? jobView(page.job, view) : h("p.muted", null, row?.note || "It has had no job yet.");
  return h("div", { id: "chosen" }, h("h3", null, row?.label), content);
}

const nothing = () => h("p.empty", null, "This task instance has no batch job.");

followTheme();
refresh(true);
