// Finding and making elements. Text only ever enters the page as text nodes, so no name can become markup.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function control(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} called ${id}`);
  return found;
}

/** @param {string} id */
export function byId(id) {
  return control(id, HTMLElement);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {HTMLElement} button
 * @param {boolean} pressed
 */
export function press(button, pressed) {
  button.setAttribute("aria-pressed", String(pressed));
}

/** @param {string[]} titles */
export function tableHead(titles) {
  return make("thead", "", make("tr", "", ...titles.map((title) => make("th", "", title))));
}

/**
 * Calls `handle` for each key pressed without Ctrl, Alt or Meta, and keeps from the browser those that it takes.
 * @param {HTMLElement} element
 * @param {(event: KeyboardEvent) => boolean} handle
 */
export function onKey(element, handle) {
  element.addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.altKey || event.metaKey) && handle(event)) event.preventDefault();
  });
}
