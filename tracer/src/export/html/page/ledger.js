// The page's heading, and the ledger: what was recorded and what is missing.

import { byId, make, tableHead } from "./dom.js";
import { count, counted, duration, seconds } from "./format.js";
import { cpuName } from "./timeline.js";

/** @import { Data, Tally } from "./recording.js" */

const TALLY_KEYS = /** @type {const} */ (["written", "filtered", "lost", "throttled", "late", "cut"]);

/** @param {Data} data */
export function showHeading({ info, facts, coarsened, tick }) {
  const command = new Map(facts).get("Command")?.replace(/^[^\s'"]*\//, "");
  const title = command ?? (info.target || "A recording");
  byId("title").textContent = byId("title").title = title;
  document.title = `${title} · tracer`;
  const troubles = [
    info.complete ? "" : "incomplete file",
    info.samples.lost ? `${count(info.samples.lost)} lost` : "",
    info.samples.throttled ? "throttled" : "",
    info.lost_sideband ? "some names lost" : "",
  ].filter(Boolean);
  const verdict = make("a", troubles.length ? "bad" : "good", troubles.join(", ") || "nothing lost");
  verdict.href = "#ledger";
  const sizes = [duration(info.duration_ns), counted(info.samples.written, "sample"), info.mode];
  byId("badges").append(...sizes.map((text) => make("span", "faint", text)), verdict);
  if (coarsened) byId("coarse").textContent = `To open quickly, time is coarsened to steps of ${duration(tick)}.`;
}

/**
 * @param {string} title
 * @param {[name: string, tally: Tally][]} rows
 */
function tallyTable(title, rows) {
  const body = rows.map(([name, tally]) => {
    const cells = TALLY_KEYS.map((key) => {
      const alarming = key === "lost" || key === "throttled";
      return make("td", tally[key] === 0 ? "faint" : alarming ? "bad" : "", count(tally[key]));
    });
    return make("tr", "", make("td", "", name), ...cells);
  });
  const titles = TALLY_KEYS.map((key) => key[0].toUpperCase() + key.slice(1));
  return make("table", "", tableHead([title, ...titles]), make("tbody", "", ...body));
}

/** @param {string[]} sentences */
function list(sentences) {
  return make("ul", "", ...sentences.map((sentence) => make("li", "", sentence)));
}

/**
 * A part that starts folded if it has many rows.
 * @param {string} title
 * @param {number} rows
 * @param {HTMLElement} content
 */
function part(title, rows, content) {
  const details = make("details", "", make("summary", "", title), content);
  details.open = rows <= 12;
  details.hidden = rows === 0;
  return details;
}

/** @param {Data} data */
export function showLedger({ info, facts, missing, events }) {
  const notes = [...events.flatMap((event) => event.missing.map((text) => `${event.name}: ${text}`)), ...missing];
  const marks = info.marks.map(({ time, kind, text }) => `${seconds(time, 1e6)} s ${kind} ${text}`);
  const terms = facts.flatMap(([label, value]) => [make("dt", "", label), make("dd", "", value)]);
  byId("ledger").append(
    tallyTable("Event", info.events.map((tally, index) => [events[index].name, tally])),
    part("Notes", Math.min(1, notes.length), list(notes)),
    part("By CPU", info.cpus.length, tallyTable("CPU", info.cpus.map((tally) => [cpuName(tally), tally]))),
    part("Marks", marks.length, list(marks)),
    part("Recording", 1, make("dl", "", ...terms)),
  );
}
