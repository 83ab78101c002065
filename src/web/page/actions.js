// @ts-check
// The buttons for one machine, or for a selection.

import { h, toast } from "./dom.js";
import { edit, label, remove, rename } from "./edits.js";
import * as orders from "./orders.js";
import { lacks, messageOf } from "./rpc.js";

/** @typedef {import("./rpc.js").Message} Message */

/**
 * @typedef {object} Action
 * @property {string} verb
 * @property {string} role The name by which the session gives its role.
 * @property {(names: string[]) => unknown} open
 * @property {(machine: Message) => string | false} [hindrance] Why it makes no sense for a machine.
 * @property {"main" | "urgent"} [place] In the row; or there only while it applies. Otherwise in the menu.
 * @property {boolean} [alone] It is for one machine at a time.
 */

const needsBmc = (/** @type {Message} */ machine) => !machine.bmc && "It has no BMC";
const needsFile = (/** @type {Message} */ machine) => !machine.declared && "It is not declared";
const needsUnlock = (/** @type {Message} */ machine) => machine.locked && "It is locked";

/** @type {Action[]} */
const ACTIONS = [
  { verb: "Approve", role: "Identity/Approve", open: orders.approve, place: "urgent", hindrance: (it) => !it.awaits_approval && "Nothing waits" },
  { verb: "Cancel operation", role: "cancel", open: orders.cancel, place: "urgent", hindrance: (it) => !it.operation && "It has none" },
  { verb: "Power on", role: "power on", place: "main", hindrance: needsBmc, open: orders.power("Power on", "on", "It starts from the device that its firmware or its BMC chooses.") },
  { verb: "Shut down", role: "power soft", place: "main", open: orders.shutDown, hindrance: (it) => !it.bmc && !it.online && "It has no BMC, and no agent online" },
  { verb: "Power cycle", role: "power cycle", place: "main", hindrance: needsBmc, open: orders.power("Power cycle", "cycle", "The power is cut at once, and comes back. Unsaved work is lost.") },
  { verb: "Power off", role: "power off", place: "main", hindrance: needsBmc, open: orders.power("Power off", "off", "The power is cut at once. Unsaved work is lost.") },
  { verb: "Provision", role: "provision", place: "main", open: orders.provision },
  { verb: "Roll out", role: "Rollouts/StartRollout", open: orders.rollOut },
  { verb: "Boot once", role: "boot", open: orders.bootOnce },
  { verb: "Inspect", role: "inspect", open: orders.inspect },
  { verb: "Erase", role: "erase", open: orders.erase, hindrance: needsUnlock },
  { verb: "Release", role: "release", open: orders.release },
  { verb: "Lock", role: "lock", open: orders.lock(true), hindrance: needsUnlock },
  { verb: "Unlock", role: "unlock", open: orders.lock(false), hindrance: (it) => !it.locked && "It is not locked" },
  { verb: "Label", role: "Machines/UpdateMachines", open: label, hindrance: needsFile },
  { verb: "Edit", role: "Machines/UpdateMachines", open: edit, hindrance: needsFile, alone: true },
  { verb: "Rename", role: "Machines/RenameMachine", open: rename, hindrance: needsFile, alone: true },
  { verb: "Remove", role: "Machines/DeleteMachine", open: remove },
];

/**
 * Each action that there is for some machines, and why it is disabled if it is. It can be compared, to redraw only on a change.
 * @param {Message[]} machines As the board has them.
 * @returns {[string, string | undefined][]}
 */
export function offered(machines) {
  return ACTIONS.flatMap(({ verb, role, hindrance, place, alone }) => {
    const hindered = hindrance && machines.every(hindrance) ? hindrance(machines[0]) || undefined : undefined;
    const why = machines.length > 1 ? hindered?.replace("It has", "They have").replace("It is", "They are") : hindered;
    if ((alone && machines.length > 1) || (place === "urgent" && hindered)) return [];
    return [[verb, lacks(role) ?? why]];
  });
}

/** @param {HTMLElement[]} items */
function menu(items) {
  const summary = h("summary", { role: "button" }, "More");
  const details = h("details.menu", summary, h("div.menu-items", items));
  details.addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => {
    const enabled = [summary, ...details.querySelectorAll("button:enabled")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      details.open = true;
      enabled.at((enabled.indexOf(event.target) + step) % enabled.length).focus();
    } else if (event.key === "Escape" && details.open) {
      event.stopPropagation();
      details.open = false;
      summary.focus();
    }
  });
  return details;
}

addEventListener("click", (event) => {
  for (const open of document.querySelectorAll("details.menu[open]")) {
    if (!(event.target instanceof Node && open.contains(event.target))) open.removeAttribute("open");
  }
});

/**
 * @param {[string, string | undefined][]} offers
 * @param {() => string[]} names
 */
export function actionButtons(offers, names) {
  /** @type {HTMLElement[][]} */
  const [row, rest] = [[], []];
  const reasons = new Set();
  for (const { verb, open, place } of ACTIONS) {
    const offer = offers.find(([name]) => name === verb);
    if (!offer) continue;
    const why = offer[1];
    const onclick = async () => {
      const details = button.closest("details");
      details?.removeAttribute("open");
      // The dialog gives the focus back to where it was.
      details?.firstChild.focus();
      try {
        await open(names());
      } catch (error) {
        toast(messageOf(error), true);
      }
    };
    const isPrimary = verb === "Provision" || verb === "Approve";
    const button = h(isPrimary ? "button.primary" : "button", { onclick, disabled: Boolean(why), title: why, "aria-label": verb }, verb, !place && why && h("small", why));
    (place ? row : rest).push(button);
    if (place && why) reasons.add(why);
  }
  const said = [...reasons].filter((one, _, all) => !all.some((other) => other !== one && other.startsWith(one)));
  return [row, menu(rest), said.length > 0 && h("p.note.reasons", `${said.join(". ")}.`)];
}
