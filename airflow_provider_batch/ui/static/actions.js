// The buttons, and the question that each asks first.

import { h } from "./dom.js";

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

const titled = (word) => word[0].toUpperCase() + word.slice(1);

/** `send(action, resources)` resolves to `{ok, detail}`. Without a `job`, the buttons are for a whole tree. */
export function buttons(actions, job, send) {
  const button = (action) =>
    h(
      action === "cancel" ? "button.danger" : "button",
      { "data-key": `${action}-${job?.job_id}`, onclick: () => ask(action, job, send) },
      titled(action) + (job ? "" : " all"),
    );
  return h("div.buttons", null, actions.map(button));
}

function ask(action, job, send) {
  const field = ([name, label]) => {
    const gauge = job.gauges.find((each) => each.name === name);
    return h("label", null, label, h("input", { name, value: gauge?.suggested, placeholder: gauge?.asked }));
  };
  const problem = h("p.problem", { role: "alert" });
  const confirm = h("button.solid", null, `${titled(action)} ${job ? "job" : "jobs"}`);
  const onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    const resources = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value.trim()));
    const { ok, detail } = await send(action, resources).catch((error) => ({ ok: false, detail: error.message }));
    confirm.disabled = false;
    problem.textContent = detail;
    if (ok) dialog.close();
  };
  const form = h(
    "form",
    { onsubmit },
    h("h2", null, `${titled(action)} ${job ? `${job.scheduler} job ${job.job_id}` : "all jobs in the queue"}?`),
    h("p.muted", null, action === "resubmit" && job.is_over ? ANEW : CONSEQUENCES[action]),
    action === "resubmit" && h("div.fields", null, Object.entries(FIELDS).map(field)),
    problem,
    h("div.buttons", null, h("button", { type: "button", onclick: () => dialog.close() }, "Back"), confirm),
  );
  const dialog = h("dialog", { onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
