// The buttons, the question that each asks first, and the server's answer.

import { capitalized } from "../shared/format.js";
import { html, useLayoutEffect, useRef, useState } from "../shared/preact.js";
import { call } from "../shared/server.js";
import { route } from "./task.js";

const FIELDS = {
  memory: "Memory",
  cpus: "CPUs per task",
  walltime: "Time limit",
  disk: "Disk",
  gpus: "GPUs",
  ntasks: "Tasks",
  ntasks_per_node: "Tasks per node",
  partition: "Partition",
};
const CONSEQUENCES = {
  cancel: "A cancelled job counts as failed, and is retried if retries are left.",
  hold: "A running job is stopped, and starts from the beginning when released. held_timeout applies.",
  release: "A held job goes back to the queue.",
  resubmit: "The job keeps its id, gets these resources, and is released. Leave a field empty to keep its value.",
};
const ANEW =
  "A new job is submitted with these resources. A task that is still waiting or retrying follows it. " +
  "A task that has ended keeps its state; to run the task itself again, use Clear.";
const CANCEL_ALL =
  "All that has not ended fails, and nothing is retried. What has succeeded is kept, and Clear runs the rest.";

/** Without a `job`, they are for a whole tree or array. The question keeps the job as it was when it was asked. */
export function Buttons({ actions, job = null, node = null, ask }) {
  const button = (action) => html`
    <button key=${action} class=${action === "cancel" ? "danger" : ""} onClick=${() => ask({ action, job, node })}>
      ${capitalized(action) + (job ? "" : " all")}
    </button>
  `;
  return ask && html`<div class="buttons">${actions.map(button)}</div>`;
}

function send(action, job, node, form) {
  const resources = Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim()));
  const body = JSON.stringify({ job_id: job?.job_id, state: job?.state, resources });
  const headers = { "Content-Type": "application/json", "X-Batch-Action": "1" };
  const sending = call(route(`actions/${action}`, [["node", node]]), { method: "POST", headers, body });
  return sending.catch((error) => ({ ok: false, detail: error.message }));
}

function consequence(action, job) {
  if (!job) return action === "cancel" ? CANCEL_ALL : CONSEQUENCES[action];
  return action === "resubmit" && job.is_over ? ANEW : CONSEQUENCES[action];
}

export function Question({ action, job, node, onAnswer, onClose }) {
  const dialog = useRef();
  const [{ isSending, problem }, setProgress] = useState({});
  useLayoutEffect(() => dialog.current.showModal(), []);
  const onSubmit = async (event) => {
    event.preventDefault();
    if (isSending) return;
    setProgress({ isSending: true });
    const { ok, detail } = await send(action, job, node, event.target);
    const isOpen = dialog.current?.open;
    setProgress({ problem: detail });
    onAnswer(ok || !isOpen ? { ok, detail } : null);
    if (ok) dialog.current?.close();
  };
  const field = ([name, label]) => {
    const gauge = job.gauges.find((each) => each.name === name);
    return html`<label>${label}<input name=${name} defaultValue=${gauge?.suggested ?? ""} placeholder=${gauge?.asked} /></label>`;
  };
  return html`
    <dialog ref=${dialog} onClose=${onClose} aria-labelledby="question">
      <form onSubmit=${onSubmit}>
        <h2 id="question">${capitalized(action)} ${job ? `${job.scheduler} job ${job.job_id}` : "all jobs"}?</h2>
        <p class="muted">${consequence(action, job)}</p>
        ${action === "resubmit" && html`<div class="fields">${Object.entries(FIELDS).map(field)}</div>`}
        <p class="problem" role="alert">${problem}</p>
        <div class="buttons">
          <button type="button" onClick=${() => dialog.current.close()}>Back</button>
          <button class="solid" aria-disabled=${Boolean(isSending)}>${capitalized(action)} ${job ? "job" : "jobs"}</button>
        </div>
      </form>
    </dialog>
  `;
}

export const Answer = ({ answer, onDismiss }) =>
  answer?.detail &&
  html`
    <p class="callout answer" data-state=${answer.ok ? "running" : "failed"} role="status">
      <span>${answer.detail}</span><button class="link" onClick=${onDismiss}>Dismiss</button>
    </p>
  `;
