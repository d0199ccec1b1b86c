// Calls to our routes.

import { useEffect, useState } from "./preact.js";

const REFRESH_MILLISECONDS = 4000;

/** `parameters` are pairs. Those without a value are left out. */
export function address(route, parameters) {
  return `${route}?${new URLSearchParams(parameters.filter(([, value]) => value != null && value !== ""))}`;
}

/** Resolves to the answer's JSON, or fails with words for the user. */
export async function call(url, options) {
  const response = await fetch(url, options);
  if (response.ok) return response.json();
  if (response.status === 401) throw new Error("Your Airflow session has ended. Reload the page to sign in.");
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `Airflow answered with status ${response.status}.`);
}

/**
 * The latest answer from `url`, asked for again and again while the page is in view. It outlasts an `error`.
 * `isPaused` is true while text is selected, since new text would take the selection away.
 * `isStale` is true while the answer is still that of an earlier `url`.
 */
export function useAnswer(url, milliseconds = REFRESH_MILLISECONDS) {
  const [latest, setLatest] = useState({ answer: null, error: null, url: null });
  const [round, setRound] = useState(0);
  const isPaused = useHasSelection();
  useEffect(() => {
    let timer = null;
    let isWanted = true;
    const mayRefresh = () => !document.hidden && getSelection().isCollapsed;
    const ask = async (isFirst) => {
      if (isFirst || mayRefresh()) {
        const news = await call(url).then((answer) => ({ answer, error: null }), (error) => ({ error }));
        if (isWanted && (isFirst || mayRefresh())) setLatest((before) => ({ ...before, ...news, url }));
      }
      if (isWanted) timer = setTimeout(ask, milliseconds);
    };
    ask(true);
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [url, round]);
  const refresh = () => setRound((before) => before + 1);
  return { answer: latest.answer, error: latest.error, isStale: latest.url !== url, isPaused, refresh };
}

function useHasSelection() {
  const [hasSelection, setHasSelection] = useState(false);
  useEffect(() => {
    const look = () => setHasSelection(!getSelection().isCollapsed);
    document.addEventListener("selectionchange", look);
    return () => document.removeEventListener("selectionchange", look);
  }, []);
  return hasSelection;
}
