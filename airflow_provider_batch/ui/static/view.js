// The "Batch job" tab: asks the server what there is to show, and picks the components for it.

import { AirflowLink, followTheme } from "./shared/airflow.js";
import { Callout, Notices } from "./shared/parts.js";
import { html, render, useState } from "./shared/preact.js";
import { useAnswer } from "./shared/server.js";
import { parametersOf, useChoice } from "./tab/choice.js";
import { Facts, Job } from "./tab/job.js";
import { JobList } from "./tab/job-list.js";
import { Answer, Question } from "./tab/presses.js";
import { Reused } from "./tab/products.js";
import { Remark } from "./tab/remark.js";
import { route } from "./tab/task.js";
import { Tree } from "./tab/tree.js";

function Tab() {
  const [choice, choose] = useChoice();
  const [question, ask] = useState(null);
  const [reply, setReply] = useState(null);
  const { answer: page, error, isStale, isPaused, refresh } = useAnswer(route("state", parametersOf(choice)));
  const view = { choice, choose, isStale, ask: page?.may_act ? ask : null };
  const onAnswer = (answer) => {
    setReply(answer);
    choose({ attempt: null });
    refresh();
  };
  return html`
    <${Notices} error=${error} isPaused=${isPaused} />
    <main>
      ${error && choice.node !== null && html`<p><button class="link" onClick=${() => choose({ node: null })}>← Back</button></p>`}
      <${Answer} answer=${reply} onDismiss=${() => setReply(null)} />
      ${page ? html`<${Page} page=${page} view=${view} />` : !error && html`<p class="empty">Loading…</p>`}
    </main>
    ${question && html`<${Question} ...${question} onAnswer=${onAnswer} onClose=${() => ask(null)} />`}
  `;
}

function Page({ page, view }) {
  const job = html`
    ${page.reused && html`<${Reused} ...${page.reused} />`}
    ${page.job && html`<${Job} job=${page.job} view=${view} />`}
  `;
  return html`
    ${page.whole_tree && html`<p><${AirflowLink} path=${page.whole_tree}>← The whole tree<//></p>`}
    ${page.problem && html`<${Callout} state="held">${page.problem}<//>`}
    ${page.remark && html`<${Remark} page=${page} />`}
    ${page.is_queue_full && html`<${Callout} state="held">The site's queue was full, so the task waited for room.<//>`}
    ${page.refusals?.map((text) => html`<${Callout} state="failed">A submit failed: ${text}<//>`)}
    ${page.recorded && html`<${Facts} facts=${page.recorded} />`}
    ${page.watched && html`<${JobList} ...${page.watched} />`}
    ${page.tree ? html`<${Tree} tree=${page.tree} view=${view}>${job}<//>` : job}
  `;
}

followTheme();
render(html`<${Tab} />`, document.querySelector("#page"));
