// The "Batch jobs" page: what runs now, who used the hours, and who asks for too much.

import { followTheme } from "../shared/airflow.js";
import { Notices } from "../shared/parts.js";
import { html, render, useState } from "../shared/preact.js";
import { address, useAnswer } from "../shared/server.js";
import { Hours } from "./hours.js";
import { Now } from "./now.js";
import { Oversized } from "./oversized.js";

function Page() {
  const [choice, setChoice] = useState({ month: null, by: "task" });
  const jobs = useAnswer("jobs");
  const usage = useAnswer(address("usage", Object.entries(choice)), 10000);
  const choose = (changes) => setChoice({ ...choice, ...changes });
  return html`
    <${Notices} error=${jobs.error ?? usage.error} isPaused=${jobs.isPaused} />
    <main>
      <${Now} answer=${jobs.answer} />
      <${Hours} answer=${usage.answer} choice=${choice} onChoose=${choose} />
      ${usage.answer && html`<${Oversized} tasks=${usage.answer.oversized} month=${usage.answer.month} />`}
    </main>
  `;
}

followTheme();
render(html`<${Page} />`, document.body);
