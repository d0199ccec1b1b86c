// Counts, sizes and durations, written as the task logs write them.

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalized = (text) => text[0].toUpperCase() + text.slice(1);

export function size(bytes) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log2(bytes) / 10)));
  return Number((bytes / 1024 ** power).toFixed(1)) + "BKMGT"[power];
}

export function duration(seconds) {
  if (seconds > 0 && seconds < 9.95) return `${Number(seconds.toPrecision(2))} s`;
  if (seconds < 119.5) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  const parts = [[Math.floor(minutes / 60), "h"], [minutes % 60, "min"]];
  return parts.filter(([count]) => count).map(([count, unit]) => `${number(count)} ${unit}`).join(" ");
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const CALENDAR = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

/** Both take seconds since 1970. */
export const timeOfDay = (at) => CLOCK.format(at * 1000);
export const dateAndTime = (at) => CALENDAR.format(at * 1000);
