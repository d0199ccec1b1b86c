// Preact and htm. A value in an html`…` template is always text, never markup.
// A page loads vendor/preact.umd.js and vendor/hooks.umd.js before its module, as view.html does.

import htm from "../vendor/htm.module.js";

export const { h, render } = globalThis.preact;
export const { useEffect, useLayoutEffect, useRef, useState } = globalThis.preactHooks;
export const html = htm.bind(h);
