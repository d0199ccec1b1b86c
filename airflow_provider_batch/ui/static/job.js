// One job: its attempts, timeline, usage and texts.

import { buttons } from "./actions.js";
import { badge, dot, h } from "./dom.js";

const GAUGES = { memory: "Memory", cpus: "CPUs", walltime: "Time" };
const CLOCK = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const CHANGES_SHOWN = 12;

export function jobView(job, view) {
  const send = (action, resources) => view.send(action, { job_id: job.job_id, resources }, view.node);
  return h(
    "section.job",
    { "aria-label": "Job" },
    job.attempts.length > 1 && attempts(job, view),
    h(
      "header",
      null,
      h("h2", null, `${job.scheduler} job ${job.job_id}`),
      badge(job.state),
      view.mayAct && buttons(job.actions, job, send),
    ),
    job.problem && h("p.callout", { "data-state": "held" }, job.problem),
    job.why && h("p.callout.why", { "data-state": job.state }, job.why),
    h("dl", null, Object.entries(job.facts).map(([name, value]) => fact(name, value))),
    h("div.cards", null, timeline(job), usage(job)),
    job.texts.length > 0 && texts(job, view),
    h("p.directory", null, "Files: ", h("code", null, job.directory)),
  );
}

const fact = (name, value) => h("div", null, h("dt", null, name), h("dd", null, value));

function attempts(job, view) {
  const choose = (index) => view.choose({ attempt: index === job.attempts.length - 1 ? null : index });
  const chip = (each, index) =>
    h(
      "button",
      { "aria-pressed": index === job.attempt, "data-key": `attempt-${index}`, onclick: () => choose(index) },
      dot(each.state),
      `Attempt ${index + 1}`,
      h("span.muted", null, each.job_id),
    );
  return h("nav.attempts", { "aria-label": "Attempts" }, job.attempts.map(chip));
}

function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function timeline(job) {
  const spans = job.timeline.map((change, index) => {
    const end = job.timeline[index + 1]?.at ?? (job.is_over ? null : Date.now() / 1000);
    return { ...change, seconds: end === null ? null : Math.max(0, end - change.at) };
  });
  const part = ({ state, seconds }) =>
    h("span", { "data-state": state, title: `${state}, ${duration(seconds)}`, style: { flex: 1 + seconds } });
  const line = ({ at, state, reason, seconds }) =>
    h(
      "li",
      { title: reason },
      dot(state),
      h("span", null, state),
      h("span.muted.clipped", null, reason),
      h("span.figure", null, seconds !== null && duration(seconds)),
      h("time.muted", { title: CLOCK.format(at * 1000) }, new Date(at * 1000).toLocaleTimeString()),
    );
  return h(
    "div.card.timeline",
    null,
    h("h3", null, "Timeline"),
    h("div.bar", null, spans.filter((each) => each.seconds !== null).map(part)),
    h("ol", null, spans.slice(-CHANGES_SHOWN).map(line)),
  );
}

function usage(job) {
  const gauge = ({ name, used, asked, share }) =>
    h(
      "div.gauge",
      null,
      h("span", null, GAUGES[name]),
      h(
        "div.bar",
        null,
        share !== null &&
          h("span", {
            "data-state": share > 0.9 && name !== "cpus" ? "held" : "used",
            style: { width: `${Math.min(100, 100 * share)}%` },
          }),
      ),
      h("span.figure", null, used ?? "–", asked && h("span.muted", null, ` of ${asked}`)),
    );
  const suggested = job.gauges
    .filter((each) => each.suggested)
    .map(({ name, suggested }) => `${name}=${name === "cpus" ? suggested : JSON.stringify(suggested)}`);
  return h(
    "div.card.usage",
    null,
    h("h3", null, "Used of requested"),
    job.gauges.map(gauge),
    suggested.length > 0 && h("p.suggestion", null, "Suggested request: ", h("code", null, suggested.join(", "))),
  );
}

function texts(job, view) {
  const named = (name) => job.texts.find((each) => each.name === name);
  const shown = named(view.text) ?? named(job.state === "failed" && named("stderr").text ? "stderr" : "stdout");
  const isOutput = shown.name.startsWith("std");
  const tab = ({ name }) =>
    h(
      "button",
      { role: "tab", "aria-selected": name === shown.name, "data-key": name, onclick: () => view.show(name) },
      name,
    );
  return h(
    "div.texts",
    null,
    h(
      "div.tabs",
      { role: "tablist" },
      job.texts.map(tab),
      shown.is_cut && h("span.muted", null, isOutput ? "The last 64 KiB" : "The first 64 KiB"),
    ),
    h(
      shown.text ? "pre" : "pre.muted",
      { tabindex: 0, "data-key": `${job.job_id}-${shown.name}`, "data-scrolls": isOutput ? "end" : "start" },
      shown.text || (shown.is_cut ? "This line is too long to show." : `Nothing is in ${shown.name}.`),
    ),
  );
}
