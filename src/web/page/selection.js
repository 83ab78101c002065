// @ts-check
// Choosing machines on the grid, and the bar that acts on them.

import { actionButtons, offered } from "./actions.js";
import { board, news } from "./api.js";
import { draw, h, number } from "./dom.js";

/** @type {Set<string>} */
const chosen = new Set();
let isSelecting = false;

news.addEventListener("signed-out", () => chosen.clear());

/**
 * Makes a tile a checkbox while machines are being selected.
 * @param {HTMLElement} tile
 */
export function mark(tile) {
  tile.role = isSelecting ? "checkbox" : null;
  tile.ariaChecked = isSelecting ? String(chosen.has(tile.dataset.name ?? "")) : null;
  return tile;
}

/**
 * @param {HTMLElement} racks Holds the tiles.
 * @param {() => string[]} shown Every machine that the search has found, in order.
 * @param {AbortSignal} signal
 */
export function selection(racks, shown, signal) {
  let last = "";
  const [count, actions] = [h("b", { role: "status" }), h("div.buttons")];
  const all = h("button.quiet", { onclick: () => toggle(shown()) });
  const bar = h("div.selection", { role: "region", "aria-label": "Selection" }, h("div.chosen", count, all), actions);
  const toggler = h("button.select", { onclick: () => setSelecting(!isSelecting) }, "Select");

  function refresh() {
    for (const name of chosen) if (!board.machines.has(name)) chosen.delete(name);
    const [found, machines] = [shown(), [...chosen].map((name) => board.machines.get(name))];
    const hidden = chosen.size - found.filter((name) => chosen.has(name)).length;
    const words = `${number(chosen.size)} selected${hidden ? `, ${number(hidden)} not shown` : ""}`;
    if (count.textContent !== words) count.textContent = words;
    all.textContent = `${found.every((name) => chosen.has(name)) ? "Deselect" : "Select"} all ${number(found.length)}`;
    all.hidden = !found.length;
    bar.hidden = !isSelecting;
    toggler.ariaPressed = String(isSelecting);
    racks.classList.toggle("selecting", isSelecting);
    draw(actions, machines.length && offered(machines), (/** @type {any} */ offers) => offers !== 0 && actionButtons(offers, () => [...chosen]));
  }

  function redraw() {
    /** @type {NodeListOf<HTMLElement>} */ (racks.querySelectorAll("a.machine")).forEach(mark);
    refresh();
  }

  /** @param {boolean} on */
  function setSelecting(on) {
    isSelecting = on;
    if (!on) chosen.clear();
    redraw();
  }

  /**
   * Selects them, unless all are selected already.
   * @param {string[]} names
   */
  function toggle(names) {
    const isWhole = names.every((name) => chosen.has(name));
    names.forEach((name) => (isWhole ? chosen.delete(name) : chosen.add(name)));
    setSelecting(true);
  }

  /** @param {MouseEvent | KeyboardEvent} event */
  function pick(event) {
    const name = /** @type {HTMLElement | null} */ (/** @type {Element} */ (event.target).closest("a.machine"))?.dataset.name;
    if (!name) return;
    event.preventDefault();
    const found = shown();
    const [from, to] = [found.indexOf(last), found.indexOf(name)].sort((one, other) => one - other);
    toggle(event.shiftKey && from >= 0 ? found.slice(from, to + 1) : [name]);
    last = name;
  }

  racks.addEventListener("click", (event) => isSelecting && pick(event));
  racks.addEventListener("keydown", (event) => event.key === " " && pick(event));
  const onEscape = (/** @type {KeyboardEvent} */ event) => {
    const isElsewhere = /** @type {Element} */ (event.target).closest("dialog, input");
    if (event.key === "Escape" && isSelecting && !isElsewhere) setSelecting(false);
  };
  addEventListener("keydown", onEscape, { signal });
  bar.hidden = !isSelecting;
  return { toggler, bar, toggle, refresh: () => isSelecting && refresh() };
}
