// @ts-check
// Orders for one machine or many.

import { board, call } from "./api.js";
import { field, h, toast } from "./dom.js";
import { checkbox, preview } from "./preview.js";
import { follow, subject } from "./progress.js";
import { rpc } from "./rpc.js";

/** @typedef {import("./rpc.js").Message} Message */
/** @typedef {import("./preview.js").Form} Form */
/** @typedef {import("./preview.js").Row} Row */

const ANY_DISK = "the disk that its installer chooses";
const force = () => checkbox("Run no hook, and do without a BMC that does not answer", "force");
const owner = () => field("Its owner, if it is allocated", { name: "owner" });

/**
 * An order that the server can try on paper. It is then held to the profile and the disk that were shown.
 * @param {string[]} names
 * @param {{verb: string, kind: string, method: string, options?: any, body: (start: Message, form: Form) => Message}} order
 */
function tried(names, { verb, kind, method, options, body }) {
  const request = (/** @type {string[]} */ targets, /** @type {Form} */ form, approvals = {}) =>
    body({ targets: { names: targets }, force: Boolean(form.force), owner: form.owner ?? "", approvals }, form);
  const isOwned = names.length === 1 && board.machines.get(names[0])?.allocated && kind !== "power";
  preview({
    verb,
    names,
    options: [options, isOwned && owner(), force()],
    async tryOut(form) {
      const { proposals } = await rpc("Orders/DryRun", { [kind]: request(names, form) });
      const row = (/** @type {Message} */ { machine, ok, detail, install, disk }) => ({
        machine,
        // Its row names the machine, and the title the order.
        detail: detail.replace(/^cannot .*?: /, ""),
        refused: !ok,
        disk: install ? disk || ANY_DISK : undefined,
      });
      const approvals = proposals.map((/** @type {Message} */ it) => [it.machine, it.approval]);
      return { rows: proposals.map(row), approved: Object.fromEntries(approvals) };
    },
    act: (accepted, approvals, form) => void follow(verb, accepted, method, request(accepted, form, approvals)),
  });
}

/**
 * One that needs no dry run.
 * @param {string[]} names
 * @param {{verb: string, intro: string, harmless?: boolean, row: (machine: Message) => Omit<Row, "machine">}} words
 * @param {(names: string[]) => unknown} act
 */
function listed(names, { verb, intro, harmless, row }, act) {
  const rows = names.map((machine) => ({ machine, ...row(board.machines.get(machine) ?? {}) }));
  preview({ verb, names, intro, harmless, tryOut: async () => ({ rows, approved: null }), act });
}

/**
 * @param {string} verb
 * @param {string} action
 * @param {string} intro
 */
export const power = (verb, action, intro) => (/** @type {string[]} */ names) => {
  const row = (/** @type {Message} */ { bmc, power: state }) => ({ refused: !bmc, detail: bmc ? `it is ${state ?? "not known to be on or off"}${state ? " now" : ""}` : "it has no BMC" });
  listed(names, { verb, intro, harmless: action === "on", row }, (accepted) => {
    follow(verb, accepted, "Fleet/Power", { targets: { names: accepted }, action });
  });
};

/** @param {string[]} names */
export const shutDown = (names) =>
  tried(names, { verb: "Shut down", kind: "power", method: "Fleet/Power", body: (start) => ({ targets: start.targets, force: start.force, action: "soft" }) });

/** @param {string[]} names */
export const provision = (names) => tried(names, { verb: "Provision", kind: "provision", method: "Fleet/Provision", body: (start) => start });

/** @param {string[]} names */
export const inspect = (names) => tried(names, { verb: "Inspect", kind: "inspect", method: "Fleet/Inspect", body: (start) => ({ start }) });

/** @param {string[]} names */
export const erase = (names) =>
  tried(names, {
    verb: "Erase",
    kind: "erase",
    method: "Fleet/Erase",
    options: checkbox("Have each drive's firmware erase all of it, and not only its metadata", "secure"),
    body: (start, form) => ({ start, secure: Boolean(form.secure) }),
  });

/** @param {string[]} names */
export const release = (names) =>
  tried(names, {
    verb: "Release",
    kind: "release",
    method: "Fleet/Release",
    options: checkbox("Then erase every fixed disk", "wipe"),
    body: (start, form) => ({ targets: start.targets, owner: start.owner, force: start.force, approvals: start.approvals, power_on: true, wipe: Boolean(form.wipe) }),
  });

/** @param {string[]} names */
export async function bootOnce(names) {
  const { profiles } = await call("profiles");
  if (!profiles.length) throw new Error("every profile installs, so none can be booted once; add a rescue profile");
  const choices = profiles.map((/** @type {string} */ name) => h("option", { value: name }, name));
  const options = h("label", "Profile", h("select", { name: "profile" }, choices));
  tried(names, { verb: "Boot once", kind: "boot", method: "Fleet/Boot", options, body: (start, form) => ({ start, profile: form.profile }) });
}

/** @param {string[]} names */
export function rollOut(names) {
  const count = (/** @type {string} */ label, /** @type {string} */ name, /** @type {number} */ least) =>
    field(label, { name, type: "number", min: least, value: least, required: true });
  const request = (/** @type {Form} */ form) => ({
    targets: { names },
    max_unavailable: Number(form.max_unavailable),
    max_failures: Number(form.max_failures),
    until: form.until,
    only_changed: Boolean(form.only_changed),
  });
  const stages = ["ready", "agent", "install", "config"].map((stage) => h("option", stage));
  preview({
    verb: "Roll out",
    names,
    intro: "Each machine is drained and provisioned in its turn.",
    options: [
      h("div.trio", count("Down at once", "max_unavailable", 1), count("Failures allowed", "max_failures", 0), h("label", "Done when", h("select", { name: "until" }, stages))),
      checkbox("Only those that have changed since their install", "only_changed"),
    ],
    async tryOut(form) {
      const { rollout, approval } = await rpc("Rollouts/StartRollout", { ...request(form), dry_run: true });
      /** @type {Row[]} */
      const rows = rollout.machines.map((/** @type {Message} */ { machine, state, detail, install, disk }) => ({
        machine,
        detail,
        refused: state === "refused",
        disk: install ? disk || ANY_DISK : undefined,
      }));
      const accepted = rows.filter((row) => !row.refused).map((row) => row.machine);
      if (accepted.length === rows.length || !accepted.length) return { rows, approved: { ...request(form), approval } };
      const rest = { ...request(form), targets: { names: accepted } };
      return { rows, approved: { ...rest, approval: (await rpc("Rollouts/StartRollout", { ...rest, dry_run: true })).approval } };
    },
    async act(_, approved) {
      await rpc("Rollouts/StartRollout", approved);
      location.hash = "#/operations";
    },
  });
}

/** @param {boolean} locked */
export const lock = (locked) => (/** @type {string[]} */ names) => {
  const [verb, intro] = locked
    ? ["Lock", "A locked machine cannot be installed or erased. A provision that is under way ends."]
    : ["Unlock", "Its disks can then be written again."];
  const row = (/** @type {Message} */ machine) => ({ detail: machine.group ? `in group ${machine.group}` : "in no group" });
  listed(names, { verb, intro, harmless: true, row }, async (accepted) => {
    await rpc("Orders/LockMachines", { targets: { names: accepted }, locked });
    toast(`${verb}ed ${subject(accepted)}`);
  });
};

/** @param {string[]} names */
export function cancel(names) {
  preview({
    verb: names.length === 1 ? "End it" : "End them",
    title: `End the ${names.length === 1 ? "operation" : "operations"} of ${subject(names)}?`,
    names,
    intro: "Nothing more is served for it. An installer that has begun may have written to the disk.",
    async tryOut() {
      const { operations } = await rpc("Orders/ListOperations", { targets: { names }, live: true, limit: names.length });
      const live = new Map(operations.map((/** @type {Message} */ it) => [it.machine, it.kind]));
      const rows = names.map((machine) => ({ machine, refused: !live.has(machine), detail: live.get(machine) ?? "it has no operation" }));
      return { rows, approved: operations.map((/** @type {Message} */ it) => it.id) };
    },
    async act(_, ids) {
      const { operations, warning } = await rpc("Orders/CancelOperations", { targets: { names: ids } });
      const ended = operations.map((/** @type {Message} */ it) => it.machine);
      toast(warning || (ended.length ? `Cancelled for ${subject(ended)}` : "It had ended already"), Boolean(warning));
    },
  });
}

/** @param {string[]} names */
export function approve(names) {
  /** What waits, so that nothing which comes later is approved unseen. */
  const waiting = async (/** @type {string} */ machine) => {
    const status = await rpc("Machines/GetMachine", { name: machine });
    const { agent, awaits_approval: waits, boot_id: boot, boot_address: from, refused_addresses: [address] } = status;
    if (waits && address) return { machine, request: { address }, detail: `the address ${address}, as its own from now on` };
    if (waits) return { machine, request: { id: boot }, detail: `its boot ${boot}, from ${from}` };
    if (agent && !agent.approved) return { machine, request: { id: agent.key }, detail: `its agent's key ${agent.key.slice(0, 16)}, from ${agent.address}` };
    return { machine, refused: true, detail: "nothing waits" };
  };
  preview({
    verb: "Approve",
    names,
    intro: "Check each address. What you approve gets the machine's tokens and secrets.",
    harmless: true,
    async tryOut() {
      const rows = await Promise.all(names.map(waiting));
      return { rows, approved: rows.filter((row) => row.request) };
    },
    async act(accepted, rows) {
      for (const { machine, request } of rows) await rpc("Identity/Approve", { name: machine, ...request });
      toast(`Approved ${subject(accepted)}`);
    },
  });
}
