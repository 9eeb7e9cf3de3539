// The timeline's lanes: how much of the chosen event fell when, for each thread and CPU, and what went unseen.

import { byId, control, make, press } from "./dom.js";
import { amount, counted, seconds } from "./format.js";

/**
 * @import { Info, Place, Recording } from "./recording.js"
 * @import { Choice, Span } from "./selection.js"
 * @typedef {Span & {kind: string, text: string, place?: Place}} Stretch
 * @typedef {"thread" | "cpu"} LaneKind
 */

const MOST_BINS = 500;

/** Lighter threads share one lane. */
const MOST_THREAD_LANES = 100;

/**
 * Lays `element` over the part of its track that `span` takes of `view`.
 * @param {HTMLElement} element
 * @param {Span} span
 * @param {Span} view
 */
export function cover(element, span, view) {
  const length = view.to - view.from;
  element.style.left = `${(100 * (span.from - view.from)) / length}%`;
  element.style.width = `${(100 * (span.to - span.from)) / length}%`;
  return element;
}

/** @param {Place} place */
export function cpuName({ host, cpu }) {
  return `${host ? `${host} ` : ""}CPU ${cpu}`;
}

/** @param {Recording["data"]["threads"][number]} thread */
export function threadName({ host, comm, tid }) {
  return `${host ? `${host} ` : ""}${comm || "thread"} ${tid}`;
}

/**
 * @param {Info} info
 * @param {Span} whole
 * @returns {Stretch[]}
 */
function stretchesOf({ gaps, pauses, damage, marks }, whole) {
  return [
    ...gaps.map((gap) => {
      const kind = gap.kind === "throttled" ? gap.kind : "lost";
      const noun = { lost: "sample", throttled: "time" }[gap.kind] ?? "side-band record";
      const text = `${gap.event ? `${gap.event}: ` : ""}${counted(gap.count, noun)} ${kind}`;
      return { from: gap.start, to: gap.end, kind, text, place: gap };
    }),
    ...pauses.map(({ start, end }) => ({ from: start, to: end, kind: "paused", text: "paused" })),
    ...damage.map(({ start, end, cause }) => ({ from: start, to: end ?? whole.to, kind: "damaged", text: cause })),
    ...marks
      .filter(({ kind }) => ["user", "trigger", "filter"].includes(kind))
      .map(({ time, kind, text }) => ({ from: time, to: time, kind: "mark", text: `${kind}: ${text}` })),
  ];
}

/**
 * The weight of `event` in each of `bins` equal parts of `view`, for each lane.
 * @param {Recording} recording
 * @param {number} event
 * @param {Span} view
 * @param {number} bins
 * @param {number} lanes
 * @param {(row: number) => number} laneOf
 */
function histograms({ data, rows }, event, view, bins, lanes, laneOf) {
  const heights = Array.from({ length: lanes }, () => new Float64Array(bins));
  const scale = bins / (view.to - view.from);
  for (let row = 0; row < data.rows; row++) {
    if (rows.event[row] !== event) continue;
    const start = (rows.start[row] - view.from) * scale;
    const length = rows.length[row] * scale;
    const end = Math.min(bins, start + length);
    const lane = heights[laneOf(row)];
    for (let bin = Math.max(0, Math.floor(start)); bin < end; bin++) {
      lane[bin] += (rows.weight[row] * (Math.min(end, bin + 1) - Math.max(start, bin))) / length;
    }
  }
  return heights;
}

/**
 * @param {Float64Array} heights
 * @param {number} tallest
 */
function chart(heights, tallest) {
  const svg = /** @type {SVGElement} */ (control("chart", HTMLTemplateElement).content.children[0].cloneNode(true));
  // The least bit still shows.
  const top = (/** @type {number} */ height) => (height > 0 ? Math.round(94 - (94 * height) / tallest) : 100);
  const steps = Array.from(heights, (height) => `V${top(height)}h1`);
  svg.setAttribute("viewBox", `0 0 ${heights.length} 100`);
  svg.children[0].setAttribute("d", `M0 100${steps.join("")}V100z`);
  return svg;
}

export class Timeline {
  #recording;
  #choose;
  #stretches;
  /** @type {{kind: LaneKind, id: number, button: HTMLElement}[]} */
  #buttons = [];

  /**
   * @param {Recording} recording
   * @param {(kind: LaneKind, id: number) => void} choose
   */
  constructor(recording, choose) {
    this.#recording = recording;
    this.#choose = choose;
    this.#stretches = stretchesOf(recording.data.info, recording.whole);
    const kinds = new Set(this.#stretches.map(({ kind }) => kind));
    byId("legend").append(...[...kinds].flatMap((kind) => [make("span", `stretch ${kind}`), kind]));
  }

  /**
   * @param {number} event
   * @param {Span} view
   */
  draw(event, view) {
    const { data, rows, whole } = this.#recording;
    const totals = new Float64Array(data.threads.length);
    let samples = 0;
    for (let row = 0; row < data.rows; row++) {
      if (rows.event[row] !== event) continue;
      totals[rows.thread[row]] += rows.weight[row];
      samples += rows.samples[row];
    }
    const active = [...totals.keys()].filter((id) => totals[id] > 0).sort((a, b) => totals[b] - totals[a]);
    const threads = active.slice(0, MOST_THREAD_LANES);
    const lanes = new Uint32Array(totals.length).fill(threads.length);
    threads.forEach((id, lane) => (lanes[id] = lane));

    // A timer's samples look like a comb in bins that hold fewer than a few of them.
    const length = view.to - view.from;
    const timed = data.events[event]?.role === "on-cpu";
    const fillable = timed ? Math.max(50, (samples * length) / whole.to / 6) : Infinity;
    const bins = Math.ceil(Math.min(MOST_BINS, length / data.tick, fillable));
    /** @type {(lanes: number, laneOf: (row: number) => number) => Float64Array[]} */
    const binned = (lanes, laneOf) => histograms(this.#recording, event, view, bins, lanes, laneOf);
    const unit = data.info.events[event]?.unit ?? "events";

    /** @type {(id: string, heights: Float64Array[], label: (lane: number) => [HTMLElement, Stretch[]]) => void} */
    const fill = (id, heights, label) => {
      const tallest = Math.max(...heights.map((lane) => Math.max(...lane)));
      const elements = heights.map((lane, index) => {
        const [name, stretches] = label(index);
        name.append(make("span", "faint", amount(lane.reduce((sum, height) => sum + height, 0), unit)));
        const track = make("div", "track", chart(lane, tallest));
        for (const stretch of stretches) {
          const element = cover(make("div", `stretch ${stretch.kind}`), stretch, view);
          element.title = stretch.text;
          track.append(element);
        }
        return make("div", "lane", name, track);
      });
      byId(id).replaceChildren(...elements);
    };
    const plain = (/** @type {string} */ text) => make("span", "name", make("span", "", text));

    this.#buttons = [];
    fill("overview", binned(1, () => 0), () => [plain("All"), this.#stretches]);
    const others = active.length - threads.length;
    const byThread = binned(threads.length + 1, (row) => lanes[rows.thread[row]]);
    fill("threads", others ? byThread : byThread.slice(0, -1), (lane) => {
      const id = threads.at(lane);
      return [id === undefined ? plain(counted(others, "other thread")) : this.#button("thread", id), []];
    });
    fill("cpus", binned(data.cpus.length, (row) => rows.cpu[row]), (id) => {
      const here = this.#stretches.filter(({ place }) => place && cpuName(place) === cpuName(data.cpus[id]));
      return [this.#button("cpu", id), here];
    });
    drawAxis(view);
  }

  /** @param {Choice} choice */
  markChosen(choice) {
    for (const { kind, id, button } of this.#buttons) press(button, choice[kind] === id);
  }

  /**
   * @param {LaneKind} kind
   * @param {number} id
   */
  #button(kind, id) {
    const { threads, cpus } = this.#recording.data;
    const name = kind === "cpu" ? cpuName(cpus[id]) : threadName(threads[id]);
    const button = make("button", "name", make("span", "", name));
    button.title = kind === "cpu" ? name : `${name}, of process ${threads[id].pid}`;
    button.addEventListener("click", () => this.#choose(kind, id));
    this.#buttons.push({ kind, id, button });
    return button;
  }
}

/** @param {Span} view */
function drawAxis(view) {
  const least = (view.to - view.from) / Math.max(2, byId("axis").clientWidth / 90);
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = decade * ([1, 2, 5].find((factor) => factor * decade >= least) ?? 10);
  const labels = [];
  for (let time = Math.ceil(view.from / step) * step; time < view.to - least / 2; time += step) {
    labels.push(cover(make("span", "", `${seconds(time, step)} s`), { from: time, to: time + step }, view));
  }
  byId("axis").replaceChildren(...labels);
}
