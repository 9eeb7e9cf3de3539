// Choosing a range of time: by dragging on the timeline, with the arrow keys, or by typing its ends.

import { byId, control, onKey } from "./dom.js";
import { seconds } from "./format.js";
import { cover } from "./timeline.js";

/** @import { Span } from "./selection.js" */

/** A shorter drag is a click, which clears the range. */
const LEAST_DRAG_PIXELS = 3;

/** An arrow key moves the range by one of this many parts of the timeline. */
const KEY_STEPS = 20;

export class RangePicker {
  #whole;
  #choose;
  #view;
  /** @type {Span | null} */
  #range = null;
  #from = control("from", HTMLInputElement);
  #to = control("to", HTMLInputElement);

  /**
   * @param {Span} whole
   * @param {(range: Span | null) => void} choose
   */
  constructor(whole, choose) {
    this.#whole = this.#view = whole;
    this.#choose = choose;
    byId("timeline").addEventListener("pointerdown", (event) => this.#drag(event));
    onKey(byId("timeline"), (event) => this.#takeKey(event));
    for (const input of [this.#from, this.#to]) {
      input.addEventListener("change", () => {
        this.#pick(this.#from.valueAsNumber * 1e9 || 0, this.#to.value ? this.#to.valueAsNumber * 1e9 : whole.to);
      });
    }
  }

  /**
   * @param {Span | null} range
   * @param {Span} view The time that the timeline shows.
   */
  show(range, view) {
    this.#range = range;
    this.#view = view;
    cover(byId("range"), range ?? view, view).hidden = range === null || range === view;
    const step = Math.min(1e6, (view.to - view.from) / 1000);
    this.#from.value = range ? seconds(range.from, step) : "";
    this.#to.value = range ? seconds(range.to, step) : "";
    this.#from.placeholder = "0";
    this.#to.placeholder = seconds(this.#whole.to, step);
  }

  /**
   * Chooses the time between two instants, given in either order.
   * @param {number} one
   * @param {number} other
   */
  #pick(one, other) {
    const from = Math.max(0, Math.min(one, other));
    const to = Math.min(this.#whole.to, Math.max(one, other));
    this.#choose(from < to ? { from, to } : null);
  }

  /** @param {PointerEvent} down */
  #drag(down) {
    if (down.button !== 0 || !(down.target instanceof Element) || !down.target.closest(".track")) return;
    const { left, width } = byId("ruler").getBoundingClientRect();
    const { from, to } = this.#view;
    /** @param {PointerEvent} event */
    const timeAt = ({ clientX }) => from + (to - from) * Math.min(1, Math.max(0, (clientX - left) / width));
    /** @param {PointerEvent} event */
    const follow = (event) => {
      if (Math.abs(event.clientX - down.clientX) >= LEAST_DRAG_PIXELS) this.#pick(timeAt(down), timeAt(event));
      else if (event.type === "pointerup") this.#choose(null);
    };
    const dragging = new AbortController();
    const { signal } = dragging;
    window.addEventListener("pointermove", follow, { signal });
    window.addEventListener("pointerup", follow, { signal });
    window.addEventListener("pointerup", () => dragging.abort(), { signal });
    window.addEventListener("pointercancel", () => dragging.abort(), { signal });
  }

  /** @param {KeyboardEvent} event */
  #takeKey({ key, shiftKey }) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (key === "Escape") this.#choose(null);
    if (!direction) return key === "Escape";
    const view = this.#view;
    const step = (view.to - view.from) / KEY_STEPS;
    if (!this.#range) {
      const edge = direction > 0 ? view.from : view.to;
      this.#pick(edge, edge + 2 * direction * step);
    } else if (shiftKey) {
      const { from, to } = this.#range;
      this.#pick(from, Math.max(to + direction * step, (from + to) / 2));
    } else {
      const { from, to } = this.#range;
      const move = Math.min(this.#whole.to - to, Math.max(-from, direction * step));
      this.#pick(from + move, to + move);
    }
    return true;
  }
}
