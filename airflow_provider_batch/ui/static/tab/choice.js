// What the user has chosen to look at. The chosen node is also in the address of Airflow's page, so it can be shared.

import { outer } from "../shared/airflow.js";
import { useEffect, useState } from "../shared/preact.js";

const page = outer ?? window;

export const NO_SEARCH = { find: "", in_state: "", like: null, pilot: null, slowest: false, start: null };

/** An array's item is the node after its index. */
function nodeInAddress() {
  const [, kind, number] = /^#(item|node|pilot)=(\d+)$/.exec(page.location.hash) ?? [];
  return { item: Number(number) + 1, node: Number(number), pilot: -number }[kind] ?? null;
}

export function addressOf(node, isArray) {
  const url = new URL(page.location.href);
  url.hash = node === null ? "" : node < 0 ? `pilot=${-node}` : isArray ? `item=${node - 1}` : `node=${node}`;
  return url.href;
}

export function useChoice() {
  const [choice, setChoice] = useState({ node: nodeInAddress(), attempt: null, unfolded: {}, part: null, ...NO_SEARCH });
  const choose = (changes) => setChoice((before) => ({ ...before, ...changes }));
  useEffect(() => {
    const follow = () => choose({ node: nodeInAddress(), attempt: null });
    page.addEventListener("hashchange", follow);
    addEventListener("pagehide", () => page.removeEventListener("hashchange", follow));
  }, []);
  return [choice, choose];
}

export function useNodeInAddress(node, isArray) {
  useEffect(() => page.history.replaceState(page.history.state, "", addressOf(node, isArray)), [node]);
}

export function parametersOf({ unfolded, part, slowest, ...others }) {
  const folds = Object.entries(unfolded).map((pair) => ["unfold", pair.join(":")]);
  return [...Object.entries(others), ["slowest", slowest || null], ["totals", part === "Totals" || null], ...folds];
}
