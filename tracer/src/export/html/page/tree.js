// Trees of calls, top down and inverted. A branch grows its children when first asked, since few are ever seen.

import { withCallees } from "./selection.js";

/**
 * @import { Recording } from "./recording.js"
 * @typedef {ReturnType<typeof linkCalls>} Links
 */

/** The function of a tree's root. */
export const ALL = -1;

export class Branch {
  /** @type {Branch[] | undefined} */
  #children;
  #grow;

  /**
   * @param {Branch | null} parent
   * @param {number} id The function.
   * @param {number} weight
   * @param {(branch: Branch) => Branch[]} grow
   */
  constructor(parent, id, weight, grow) {
    this.parent = parent;
    this.id = id;
    this.weight = weight;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.#grow = grow;
  }

  /** The heaviest first. */
  get children() {
    return (this.#children ??= this.#grow(this).sort((a, b) => b.weight - a.weight || a.id - b.id));
  }

  /** From the root down to this branch. */
  get path() {
    /** @type {Branch[]} */
    const path = [this];
    for (let branch = this.parent; branch; branch = branch.parent) path.push(branch);
    return path.reverse();
  }

  /**
   * The branch of this tree that comes nearest to `other`, which is of another tree.
   * @param {Branch} other
   */
  follow(other) {
    /** @type {Branch} */
    let branch = this;
    for (const { id } of other.path.slice(1)) {
      const next = branch.children.find((child) => child.id === id);
      if (!next) break;
      branch = next;
    }
    return branch;
  }
}

/**
 * Each call's first callee and next sibling, or 0; and whether its function is also among its callers.
 * @param {Recording} recording
 */
export function linkCalls({ data, calls }) {
  const first = new Uint32Array(data.calls);
  const next = new Uint32Array(data.calls);
  for (let call = data.calls - 1; call > 0; call--) {
    next[call] = first[calls.caller[call]];
    first[calls.caller[call]] = call;
  }
  const recursive = new Uint8Array(data.calls);
  const open = new Uint32Array(data.functions.length);
  for (let call = first[0]; call; ) {
    recursive[call] = Number(open[calls.function[call]]++ > 0);
    let following = first[call];
    for (; !following && call; call = calls.caller[call]) {
      open[calls.function[call]]--;
      following = next[call];
    }
    call = following;
  }
  return { first, next, recursive };
}

/**
 * @param {Recording} recording
 * @param {Links} links
 * @param {Float64Array} own The weight of each call.
 */
export function topDown(recording, { first, next }, own) {
  const totals = withCallees(recording, own);
  /** @type {(parent: Branch | null, call: number) => Branch} */
  const branchOf = (parent, call) =>
    new Branch(parent, parent ? recording.calls.function[call] : ALL, totals[call], (branch) => {
      const children = [];
      for (let callee = first[call]; callee; callee = next[callee]) {
        if (totals[callee] > 0) children.push(branchOf(branch, callee));
      }
      return children;
    });
  return branchOf(null, 0);
}

/**
 * @param {Recording} recording
 * @param {Float64Array} own The weight of each call.
 */
export function bottomUp({ calls }, own) {
  /**
   * @param {Branch | null} parent
   * @param {number} id
   * @param {number[]} stacks For each stack through this branch: its leaf, then the call that comes next.
   * @returns {Branch}
   */
  function branchOf(parent, id, stacks) {
    let weight = 0;
    for (let index = 0; index < stacks.length; index += 2) weight += own[stacks[index]];
    return new Branch(parent, id, weight, (branch) => {
      /** @type {Map<number, number[]>} */
      const groups = new Map();
      for (let index = 0; index < stacks.length; index += 2) {
        const call = stacks[index + 1];
        if (call === 0) continue;
        const group = groups.get(calls.function[call]);
        if (group) group.push(stacks[index], calls.caller[call]);
        else groups.set(calls.function[call], [stacks[index], calls.caller[call]]);
      }
      return Array.from(groups, ([caller, group]) => branchOf(branch, caller, group));
    });
  }
  const stacks = [];
  for (let call = 1; call < own.length; call++) if (own[call] > 0) stacks.push(call, call);
  return branchOf(null, ALL, stacks);
}
