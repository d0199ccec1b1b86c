// A job's output, result and script.

import { Tabs } from "../shared/parts.js";
import { html, useLayoutEffect, useRef, useState } from "../shared/preact.js";
import { inColour } from "./colours.js";

/** `owner` tells one job's texts from the next one's. */
export function Texts({ texts, owner, hasFailed }) {
  const [chosen, choose] = useState(null);
  const named = (name) => texts.find((each) => each.name === name);
  const likely = hasFailed ? ["stderr", "stdout"] : ["stdout", "Result"];
  const shown = named(chosen) ?? likely.map(named).find((each) => each?.text) ?? texts[0];
  const isOutput = shown.name.startsWith("std");
  return html`
    <div class="texts">
      <${Tabs} label="Texts" names=${texts.map((each) => each.name)} chosen=${shown.name} onChoose=${choose}>
        ${shown.is_cut && html`<span class="muted">${isOutput ? "The last 64 KiB" : "The first 64 KiB"}</span>`}
      <//>
      <${Text} key=${owner + shown.name} ...${shown} followsEnd=${isOutput} />
    </div>
  `;
}

function Text({ name, text, in_colour, is_cut, followsEnd }) {
  const box = useRef();
  const isAtEnd = useRef(followsEnd);
  useLayoutEffect(() => {
    if (isAtEnd.current) box.current.scrollTop = box.current.scrollHeight;
  }, [text]);
  const onScroll = ({ target }) => {
    isAtEnd.current = followsEnd && target.scrollTop + target.clientHeight >= target.scrollHeight - 2;
  };
  const nothing = is_cut ? "This line is too long to show." : `Nothing is in ${name}.`;
  return html`
    <pre ref=${box} class=${text ? "" : "muted"} role="tabpanel" aria-label=${name} tabindex="0" onScroll=${onScroll}>
      ${in_colour ? inColour(in_colour) : text || nothing}
    </pre>
  `;
}
