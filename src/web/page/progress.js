// @ts-check
// Following an order to its end, in one notice however many machines it has.

import { fill, h, number, plural, prose, toast } from "./dom.js";
import { messageOf, stream } from "./rpc.js";

/** @typedef {import("./rpc.js").Message} Message */

const FAILURES_SHOWN = 3;

/**
 * @param {string[]} names
 * @returns {string}
 */
export const subject = (names) => (names.length === 1 ? names[0] : plural(names.length, "machine"));

/**
 * @param {string} verb
 * @param {string[]} names
 * @param {Message[]} results
 */
function report(verb, names, results) {
  const failed = results.filter((result) => !result.ok);
  if (names.length === 1) {
    const [{ ok, detail }] = results;
    return toast(ok ? `${names[0]}: ${detail.replace("and not waited for", "and booting")}` : detail, !ok);
  }
  if (!failed.length) return toast(`${verb}: done for ${subject(names)}`);
  const causes = failed.slice(0, FAILURES_SHOWN).map((result) => result.detail);
  const rest = failed.slice(FAILURES_SHOWN).map((result) => result.machine);
  if (rest.length) causes.push(`It also failed for ${rest.slice(0, 20).join(", ")}${rest.length > 20 ? ", and more" : ""}`);
  toast(`${verb} failed for ${number(failed.length)} of ${subject(names)}.\n${causes.join("\n")}`, true);
}

/**
 * Shows that an order is pending for as long as it is.
 * @param {string} verb
 * @param {string[]} names
 * @param {string} method
 * @param {Message} body
 */
export async function follow(verb, names, method, body) {
  const words = h("span", `${verb} ${subject(names)}…`);
  const pending = h("div.toast.booting.pending", h("span.spinner"), words);
  document.getElementById("toasts")?.append(pending);
  /** @type {Message[]} */
  const results = [];
  try {
    for await (const { result } of stream(method, body)) {
      if (!result) continue;
      results.push(result);
      fill(words, prose(`${verb}: ${number(results.length)} of ${subject(names)}…`));
    }
    if (results.length < names.length) throw new Error("the server stopped reporting on it; see Operations");
    // Signing out takes it away, and the next user must not see its result.
    if (pending.isConnected) report(verb, names, results);
  } catch (error) {
    if (pending.isConnected) toast(`${verb} ${subject(names)}: ${messageOf(error)}`, true);
  }
  pending.remove();
}
