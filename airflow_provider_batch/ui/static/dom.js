// Every element is made here, from text nodes. Nothing is ever parsed as markup.

import { AirflowLink } from "./shared/airflow.js";

/** h("a.link", {href, onclick}, ...children). Children that are null, false or "" are left out. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (value === undefined || value === null) continue;
    if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

/** Replace the content, and keep the focus and the scroll position of each element that has a `data-key`. */
export function redraw(container, ...children) {
  const keyed = () => [...container.querySelectorAll("[data-key]")];
  const focused = document.activeElement?.dataset?.key;
  const scrolled = keyed().filter((each) => each.dataset.scrolls && each.scrollHeight > each.clientHeight);
  const isAtEnd = (each) => each.scrollTop + each.clientHeight >= each.scrollHeight - 2;
  const follows = (each) => each.dataset.scrolls === "end" && isAtEnd(each);
  const tops = new Map(scrolled.filter((each) => !follows(each)).map((each) => [each.dataset.key, each.scrollTop]));
  container.replaceChildren(...children.flat().filter(Boolean));
  for (const each of keyed()) {
    const { key, scrolls } = each.dataset;
    if (scrolls) each.scrollTop = tops.get(key) ?? (scrolls === "end" ? each.scrollHeight : 0);
    if (key === focused) each.focus({ preventScroll: true });
  }
}

export const badge = (state) => h("span.badge", { "data-state": state }, state);
export const dot = (state) => h("span.dot", { "data-state": state, role: "img", "aria-label": state, title: state });
export const number = (count) => count.toLocaleString("en");

export function airflowLink(path, text) {
  const { href, onClick } = AirflowLink({ path }).props;
  return h("a", { href, onclick: onClick }, text);
}
