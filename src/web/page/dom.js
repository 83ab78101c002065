// Building the page. Every string becomes a text node, so what a machine says stays text.

/** h("a.class", {href, onclick, "--variable"}, ...children). Empty children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const drawnFrom = new WeakMap();

/** Redraws only if `data` has changed, so that a selection or the focus outlives a poll. */
export function draw(element, data, render) {
  const key = JSON.stringify(data);
  if (drawnFrom.get(element) === key) return;
  drawnFrom.set(element, key);
  const called = (control) => control.ariaLabel ?? control.textContent;
  const focused = element !== document.activeElement && element.contains(document.activeElement) && called(document.activeElement);
  const place = focused && [...element.querySelectorAll("a, button:enabled, summary")].indexOf(document.activeElement);
  const hadMenu = element.querySelector("details[open]");
  fill(element, render(data));
  if (hadMenu) element.querySelector("details")?.setAttribute("open", "");
  if (!focused) return;
  const controls = [...element.querySelectorAll("a, button:enabled, summary")].filter((it) => it.checkVisibility());
  // If it has gone, whatever has taken its place.
  (controls.find((it) => called(it) === focused) ?? controls[Math.min(place, controls.length - 1)] ?? element.closest("main"))?.focus({ preventScroll: true });
}

/** The server's messages put commands between backticks. */
export const prose = (text) => text.split("`").map((piece, at) => (at % 2 ? h("code", piece) : piece));

export const sentence = (text) => prose(/^\S*[/\d]/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1));

export const number = (count) => count.toLocaleString("en");

export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const pairs = (labels) => Object.entries(labels ?? {}).map(([key, value]) => `${key}=${value}`);

export const tags = (labels) => pairs(labels).map((pair) => h("span.tag", pair));

export const machineLink = (name) => `#/machine/${encodeURIComponent(name)}`;

export const byName = new Intl.Collator("en", { numeric: true }).compare;

export const when = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  if (ms < 60e3) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60e3);
  if (minutes < 60) return `${minutes} m ${Math.floor(ms / 1000) % 60} s`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ${minutes % 60} m` : `${Math.floor(minutes / 1440)} d`;
}

export const panel = (title, tools, ...body) =>
  h("section.panel", h("div.panel-head", h("h2", title), tools), body);

export const empty = (title, advice) => h("div.empty", h("h2", title), h("p", prose(advice)));

export const searchBox = (placeholder, oninput) =>
  h("input.search", { type: "search", placeholder, "aria-label": placeholder, spellcheck: "false", oninput });

const MOST_ROWS = 200;

export function table(headings, items, row) {
  const cell = (content, at) => h("td", { "data-heading": headings[at] }, content);
  return [
    h(
      "table",
      h("thead", h("tr", headings.map((heading) => h("th", { scope: "col" }, heading)))),
      h("tbody", items.slice(0, MOST_ROWS).map((item) => h("tr", row(item).map(cell)))),
    ),
    items.length > MOST_ROWS && h("p.note", `And ${number(items.length - MOST_ROWS)} more. Search to find one.`),
  ];
}

export function toast(text, failed = false) {
  const close = h("button.quiet", { "aria-label": "Dismiss", onclick: () => shown.remove() }, "✕");
  const shown = h(failed ? "div.toast.failed" : "div.toast", h("span", prose(text)), close);
  const toasts = document.getElementById("toasts");
  toasts.append(shown);
  [...toasts.querySelectorAll(".toast:not(.pending)")].slice(0, innerWidth < 680 ? -1 : -3).forEach((old) => old.remove());
  setTimeout(() => shown.remove(), failed ? 60e3 : 6000);
}

/** Asks before acting. The dialog stays, with the error, if `act` throws. */
export function ask({ title, body, verb, danger, act }) {
  const problem = h("p.problem", { role: "alert" });
  const go = h(danger ? "button.danger" : "button.primary", verb);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const onsubmit = async (event) => {
    event.preventDefault();
    go.disabled = true;
    try {
      await act(Object.fromEntries(new FormData(event.target)));
      dialog.close();
    } catch (error) {
      fill(problem, sentence(error.message));
      go.disabled = false;
    }
  };
  const onclose = () => {
    dialog.remove();
    // What opened it may have gone meanwhile.
    if (document.activeElement === document.body) document.querySelector("main").focus({ preventScroll: true });
  };
  // Cancel comes first, and so has the focus unless there is a field: Enter alone breaks nothing.
  const form = h("form", { onsubmit }, h("h2", title), body, problem, h("div.buttons", cancel, go));
  const dialog = h("dialog", { "aria-label": title, onclose }, form);
  document.body.append(dialog);
  dialog.showModal();
}

export const field = (label, attributes) =>
  h("label", label, h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes }));
