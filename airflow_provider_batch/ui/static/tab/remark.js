// Why the task has no job, or why its state is not that of its job.

import { Callout } from "../shared/parts.js";
import { html, useEffect, useState } from "../shared/preact.js";
import { errorOf } from "./task.js";

export function Remark({ page }) {
  const [error, setError] = useState(null);
  const tryNumber = page.needs_error ? page.task.try_number : null;
  useEffect(() => {
    setError(null);
    const show = (text) => setError(text ?? "The Logs tab may say why.");
    if (tryNumber !== null) errorOf(tryNumber).then(show, () => show(null));
  }, [tryNumber]);
  if (page.needs_error) return html`<${Callout} state="failed"><strong>${page.remark}</strong>${"\n"}${error}<//>`;
  return page.job || page.tree ? html`<${Callout} state="held">${page.remark}<//>` : html`<p class="empty">${page.remark}</p>`;
}
