// @ts-check
// The dialog before an order: what the server says that it would do to each machine and each disk.

import { ask, field, fill, h, number, prose, sentence } from "./dom.js";
import { subject } from "./progress.js";
import { messageOf } from "./rpc.js";

/** @typedef {Record<string, string>} Form */

/** More may not fit a phone. */
const FEW_ROWS = 6;

/**
 * @typedef {object} Row
 * @property {string} machine
 * @property {string} detail
 * @property {boolean} [refused]
 * @property {string} [disk] Set if a disk is overwritten.
 */

/**
 * @template T
 * @typedef {object} Order
 * @property {string} verb
 * @property {string} [title] The verb and the machines, unless set.
 * @property {string[]} names
 * @property {any} [intro]
 * @property {any} [options] Fields, whose values each change has tried again.
 * @property {boolean} [harmless]
 * @property {(form: Form) => Promise<{rows: Row[], approved: T}>} tryOut
 * @property {(names: string[], approved: T, form: Form) => unknown} act
 */

/**
 * @param {string} label
 * @param {string} name
 * @param {boolean} [checked]
 */
export const checkbox = (label, name, checked) => h("label.check", h("input", { type: "checkbox", name, checked }), label);

/**
 * Those that lose a disk come first, and then those that are left out.
 * @param {Row[]} rows
 */
export function rowList(rows) {
  const item = (/** @type {Row} */ { machine, detail, refused, disk }) => {
    const [, all = "", each = disk] = disk?.match(/^(every fixed disk): (.*)/) ?? [];
    return h(
      refused ? "li.warning" : disk ? "li.failed" : "li",
      h("b", machine),
      h("span", refused && h("b.flag", "Left out: "), prose(disk && all ? detail.replace(disk, all) : detail)),
      each?.split(/(?<=\)), /).map((one) => h("span.flag", `Overwrites ${one}`)),
    );
  };
  const rank = (/** @type {Row} */ { refused, disk }) => (refused ? 1 : disk ? 0 : 2);
  return [
    rows.length > FEW_ROWS && h("p.note", `The list has all ${number(rows.length)}, and scrolls.`),
    h("ul.preview", { tabindex: 0, "aria-label": "Machines" }, rows.toSorted((one, other) => rank(one) - rank(other)).map(item)),
  ];
}

/**
 * A field that takes only one text.
 * @param {string[]} names
 */
function confirmation(names) {
  const [text, label] = names.length === 1 ? [names[0], "Type its name to confirm"] : [String(names.length), `Type ${names.length} to confirm`];
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => target.setCustomValidity(target.value === text ? "" : `Type ${text}, or cancel.`);
  return field(label, { required: true, oninput });
}

/** @param {Row[]} rows */
function summary(rows) {
  const wiped = rows.filter((row) => row.disk && !row.refused).map((row) => row.machine);
  const refused = rows.filter((row) => row.refused).length;
  return [
    rowList(rows),
    refused > 0 && rows.length > 1 && h("p.note", `${number(refused)} of them would be refused, and ${refused === 1 ? "is" : "are"} left out.`),
    wiped.length > 0 && [h("p.problem", `This overwrites the disks of ${subject(wiped)}.`), confirmation(wiped)],
  ];
}

/**
 * @template T
 * @param {Order<T>} order
 */
export function preview({ verb, title, names, intro, options, harmless, tryOut, act }) {
  const [shown, fields] = [h("div.stack.tight", { "aria-live": "polite" }), h("div.stack.tight", options)];
  /** @type {{rows: Row[], approved: T} | undefined} */
  let tried;
  let [latest, trying] = [0, Promise.resolve()];

  const values = () => /** @type {Form} */ (Object.fromEntries(new FormData(fields.closest("form"))));
  async function refresh() {
    const turn = ++latest;
    tried = undefined;
    fill(shown, h("p.note", "Asking the server what this would do…"));
    try {
      const result = await tryOut(values());
      if (turn === latest) fill(shown, summary((tried = result).rows));
    } catch (error) {
      if (turn === latest) fill(shown, h("p.problem", sentence(messageOf(error))));
    }
  }

  const confirm = async (/** @type {Form} */ form) => {
    // Anything else must have been seen.
    if (harmless && options) await trying;
    const accepted = tried?.rows.filter((row) => !row.refused).map((row) => row.machine);
    if (!tried || !accepted?.length) throw new Error(tried ? "no machine is left to do this to." : "wait until the machines are listed.");
    return act(accepted, tried.approved, form);
  };
  const body = [intro && h("p", intro), options && fields, shown];
  ask({ title: title ?? `${verb} ${subject(names)}?`, body: options ? body : [...body, fields], verb, danger: !harmless, act: confirm });
  fields.hidden = !options;
  shown.closest("dialog").classList.add("wide");
  fields.addEventListener("input", () => (trying = refresh()));
  trying = refresh();
}
