// The Airflow page around our frame: its theme, and its router.

import { html } from "./preact.js";

export const outer = window.parent === window ? null : window.parent;
// This file is served as ROOT/batch/ONE_NAME/static/shared/airflow.js.
export const root = new URL("../../../..", import.meta.url);

// Ours, and the design tokens of Airflow's that replace them, so that a site's own theme carries over.
const TOKENS = {
  "--text": "colors-fg",
  "--muted": "colors-fg-muted",
  "--line": "colors-border-emphasized",
  "--accent": "colors-fg-info",
  "--solid": "colors-brand-solid",
  "--font": "fonts-body",
};

export function followTheme() {
  const own = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const theirs = outer?.document.documentElement;
    own.dataset.theme = (theirs ? theirs.classList.contains("dark") : system.matches) ? "dark" : "light";
    if (!theirs) return;
    const style = outer.getComputedStyle(theirs);
    for (const [name, token] of Object.entries(TOKENS)) {
      own.style.setProperty(name, style.getPropertyValue(`--chakra-${token}`));
    }
    own.classList.add("framed");
  };
  apply();
  system.addEventListener("change", apply);
  if (outer) new MutationObserver(apply).observe(outer.document.documentElement, { attributeFilter: ["class"] });
}

/** A plain link would load all of Airflow inside our frame, so the outer page's router is told instead. */
export function AirflowLink({ path, children }) {
  const href = new URL(path, root).href;
  const onClick = (event) => {
    if (!outer || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    outer.history.pushState(null, "", href);
    outer.dispatchEvent(new outer.PopStateEvent("popstate"));
  };
  return html`<a href=${href} onClick=${onClick}>${children}</a>`;
}
