// Numbers as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} number */
export function count(number) {
  return WHOLE.format(number);
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} ns */
export function duration(ns) {
  if (ns === 0 || ns >= 999.5e9) return `${count(ns / 1e9)} s`;
  const power = [9, 6, 3].find((it) => ns >= 0.9995 * 10 ** it) ?? 0;
  return `${THREE_DIGITS.format(ns / 10 ** power)} ${["ns", "µs", "ms", "s"][power / 3]}`;
}

/**
 * A time on the timeline, in seconds, with the digits that tell apart times `step` nanoseconds apart.
 * @param {number} ns
 * @param {number} step
 */
export function seconds(ns, step) {
  return (ns / 1e9).toFixed(Math.min(9, Math.max(0, 9 - Math.floor(Math.log10(step)))));
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * @param {number} weight
 * @param {string} unit
 */
export function amount(weight, unit) {
  return unit === "ns" ? duration(weight) : `${COMPACT.format(weight)} ${unit}`;
}
