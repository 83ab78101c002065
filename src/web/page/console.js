// @ts-check
// A machine's serial console. The server draws its screen, and the page sends it keys.

import { call, poll, query } from "./api.js";
import { draw, h, panel, toast } from "./dom.js";
import { lines, messageOf } from "./rpc.js";

/** @typedef {import("./rpc.js").Message} Message */

/** @type {Record<string, string>} */
const KEYS = {
  Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b", Insert: "\x1b[2~", Delete: "\x1b[3~", PageUp: "\x1b[5~",
  PageDown: "\x1b[6~", Home: "\x1b[H", End: "\x1b[F", F1: "\x1bOP", F2: "\x1bOQ", F3: "\x1bOR", F4: "\x1bOS",
  F5: "\x1b[15~", F6: "\x1b[17~", F7: "\x1b[18~", F8: "\x1b[19~", F9: "\x1b[20~", F10: "\x1b[21~", F11: "\x1b[23~", F12: "\x1b[24~",
};
/** @type {Record<string, string>} */
const ARROWS = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D" };
/** Those that a phone's keyboard lacks. */
const BUTTONS = { Esc: "Escape", Tab: "Tab", "↑": "ArrowUp", "↓": "ArrowDown", "←": "ArrowLeft", "→": "ArrowRight", Del: "Delete", F11: "F11" };
const LONGEST_SEND = 4096;
const CURSOR_MARGIN = 40;

/**
 * What a terminal sends for a key that is not plain text.
 * @param {{key: string, ctrlKey?: boolean, shiftKey?: boolean, altKey?: boolean}} press
 * @param {boolean} isApplication The program has asked for the other form of the arrows.
 * @returns {string | undefined}
 */
function sequence({ key, ctrlKey, shiftKey, altKey }, isApplication) {
  if (Object.hasOwn(ARROWS, key)) return `\x1b${isApplication ? "O" : "["}${ARROWS[key]}`;
  // With Shift the browser keeps its own, such as paste, and Tab leaves the console.
  if (shiftKey && (ctrlKey || key === "Tab" || key === "Insert")) return undefined;
  if (ctrlKey && !altKey && /^[a-z[\]\\]$/i.test(key)) return String.fromCharCode(key.toUpperCase().charCodeAt(0) - 64);
  return Object.hasOwn(KEYS, key) ? KEYS[key] : undefined;
}

/** @param {Message[][]} rows */
const drawRows = (rows) => rows.map((runs) => [runs.map(({ text, style }) => (style ? h(`span.${style.replaceAll(" ", ".")}`, text) : text)), "\n"]);

/**
 * A phone shows only half of the columns. The view moves only with the cursor, so that it can be scrolled by hand.
 * @param {HTMLElement} screen
 */
function followCursor(screen) {
  const at = /** @type {HTMLElement | null} */ (screen.querySelector(".cursor"))?.offsetLeft;
  if (at === undefined || String(at) === screen.dataset.cursor) return;
  screen.dataset.cursor = String(at);
  screen.scrollLeft = Math.min(Math.max(screen.scrollLeft, at + CURSOR_MARGIN - screen.clientWidth), at - CURSOR_MARGIN);
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function consolePanel(name, signal) {
  const [screen, status] = [h("pre.terminal", { tabindex: 0, "aria-label": "Console" }), h("span.note")];
  const input = h("textarea.typing", { tabindex: -1, "aria-label": "Keys to send", autocapitalize: "off", autocomplete: "off", spellcheck: "false" });
  /** @type {AbortController | undefined} */
  let live;
  let [viewer, isApplication, unsent, isSending] = ["", false, "", false];

  /** One request at a time, so that keys keep their order. */
  async function send(keys = "", isBreak = false) {
    unsent += viewer ? keys : "";
    if (!viewer || (isSending && !isBreak)) return;
    isSending = true;
    try {
      while (unsent || isBreak) {
        const part = isBreak ? "" : [...unsent].slice(0, LONGEST_SEND).join("");
        const body = { viewer, keys: part, send_break: isBreak };
        [unsent, isBreak] = [unsent.slice(part.length), false];
        await call("keys", /** @type {object} */ ({ body, signal }));
      }
    } catch (error) {
      unsent = "";
      if (!signal.aborted) toast(`Some keys were not sent: ${messageOf(error)}`, true);
    }
    isSending = false;
  }

  input.addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => {
    const keys = event.metaKey || event.isComposing ? undefined : sequence(event, isApplication);
    if (keys === undefined) return;
    event.preventDefault();
    send(keys);
  });
  const flush = (/** @type {InputEvent} */ event) => {
    if (event.isComposing) return;
    send(input.value.replaceAll("\n", "\r"));
    input.value = "";
  };
  input.addEventListener("input", flush);
  input.addEventListener("compositionend", flush);
  screen.addEventListener("click", () => live && getSelection()?.isCollapsed && input.focus({ preventScroll: true }));

  // Tab passes the console by, since it could not get out again.
  screen.addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => {
    if (!live || event.key !== "Enter") return;
    event.preventDefault();
    input.focus({ preventScroll: true });
  });

  const press = (/** @type {string} */ text, /** @type {() => unknown} */ onclick) => h("button.quiet", { onclick }, text);
  const pad = h(
    "div.keypad",
    Object.entries(BUTTONS).map(([text, key]) => press(text, () => send(sequence({ key }, isApplication)))),
    press("Ctrl-C", () => send("\x03")),
    press("Break", () => send("", true)),
    h("span.note", "Shift-Tab leaves the console, and Enter goes back."),
  );

  /** @param {AbortController | undefined} controller */
  function setLive(controller) {
    [live, viewer] = [controller, ""];
    toggle.textContent = live ? "Disconnect" : "Connect";
    pad.hidden = input.hidden = !live;
    screen.classList.toggle("live", Boolean(live));
  }

  async function connect() {
    const own = new AbortController();
    const ended = AbortSignal.any([signal, own.signal]);
    setLive(own);
    status.textContent = "connecting";
    input.focus({ preventScroll: true });
    try {
      for await (const frame of lines("console", { name }, ended)) {
        [viewer, isApplication, status.textContent] = [frame.viewer, frame.application_keys, frame.status];
        draw(screen, frame.rows, drawRows);
        followCursor(screen);
      }
    } catch (error) {
      if (!ended.aborted) toast(messageOf(error), true);
    }
    if (live === own) setLive(undefined);
  }

  const toggle = h("button", { onclick: () => (live ? live.abort() : connect()) });
  setLive(undefined);
  poll(signal, async () => {
    const log = !live && (await call(query("console", { name }), /** @type {object} */ ({ signal })).catch(() => null));
    if (!log || live) return;
    status.textContent = log.lines.length ? "since its last provision" : "";
    const isAtEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 8;
    draw(screen, log.lines.join("\n"), (/** @type {string} */ text) => text || h("i", "Nothing is recorded. A provision records the console."));
    if (isAtEnd) screen.scrollTop = screen.scrollHeight;
  });
  return panel("Console", [status, toggle], h("div.console", screen, input), pad);
}
