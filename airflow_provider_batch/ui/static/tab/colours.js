// A terminal's colour codes, as the colours of view.css. Backgrounds are left out, so text stays readable.

import { html } from "../shared/preact.js";

const NAMES = ["black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"];

function nearest(red, green, blue) {
  const [least, most] = [Math.min(red, green, blue), Math.max(red, green, blue)];
  const isOn = (part) => Number(part > (least + most) / 2);
  return NAMES[isOn(red) + 2 * isOn(green) + 4 * isOn(blue)];
}

/** Takes a colour of the 256, or of all, off the front of `codes`. */
function extended(codes) {
  if (codes.shift() === 2) return nearest(...codes.splice(0, 3));
  const number = codes.shift();
  if (number < 16) return NAMES[number % 8];
  return number < 232 ? nearest(...[36, 6, 1].map((unit) => Math.floor((number - 16) / unit) % 6)) : null;
}

function after(style, codes) {
  while (codes.length) {
    const code = codes.shift();
    if (code === 0) style = {};
    else if (code === 1 || code === 22) style = { ...style, isBold: code === 1 };
    else if (code === 38) style = { ...style, colour: extended(codes) };
    else if (code === 48) extended(codes);
    else if ([3, 9].includes(Math.floor(code / 10))) style = { ...style, colour: NAMES[code % 10] };
  }
  return style;
}

export function inColour(text) {
  let style = {};
  return text.split(/\x1b\[([\d;]*)m/).map((part, index) => {
    if (index % 2) style = after(style, part.split(";").map(Number));
    else return part && html`<span data-colour=${style.colour} class=${style.isBold ? "bold" : ""}>${part}</span>`;
  });
}
