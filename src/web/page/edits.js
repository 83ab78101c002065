// @ts-check
// Changing what is declared of machines.

import { board, call } from "./api.js";
import { ask, field, h, machineLink, toast } from "./dom.js";
import { checkbox, preview } from "./preview.js";
import { subject } from "./progress.js";
import { rpc } from "./rpc.js";

/** @typedef {import("./rpc.js").Message} Message */
/** @typedef {import("./preview.js").Form} Form */

/** @param {string} text */
const words = (text) => text.split(/[\s,]+/).filter(Boolean);

/**
 * A value goes on to the next KEY=, so it may hold spaces.
 * @param {string} text
 * @returns {Record<string, string>}
 */
export function parseLabels(text) {
  const pair = (/** @type {string} */ piece) => {
    const [, key, value] = piece.match(/^([^=\s]+)=(.*)$/) ?? [];
    if (!key) throw new Error(`write the label "${piece}" as KEY=VALUE`);
    return [key, value];
  };
  return Object.fromEntries(text.trim().split(/[\s,]+(?=[^\s,=]+=)/).filter(Boolean).map(pair));
}

/**
 * @param {string} text
 * @returns {Message}
 */
function parseMetadata(text) {
  try {
    const parsed = JSON.parse(text.trim() || "{}");
    if (parsed?.constructor === Object) return parsed;
  } catch {
    // The advice is the same.
  }
  throw new Error('write the metadata as a JSON object, such as {"role_id": 7}');
}

/** @param {string} address */
export const withScheme = (address) => (address.includes("://") ? address : `ipmi://${address}`);

/** @param {{address?: string, username?: string}} bmc */
export const loginFields = ({ address = "", username = "ADMIN" }) => [
  field("BMC address (optional)", { name: "address", value: address, placeholder: "192.0.2.111" }),
  h(
    "div.pair",
    field("BMC user", { name: "username", value: username }),
    field("BMC password", { name: "password", type: "password", autocomplete: "new-password", placeholder: address && "unchanged" }),
  ),
  checkbox("Save it without trying its login", "untried"),
];

/** @param {Message} change */
const described = ({ field: name, old, new: value }) => `${name}: ${old ?? "none"} → ${value ?? "none"}`;

/** @param {string[]} names */
export function label(names) {
  const request = (/** @type {Form} */ form, /** @type {string[]} */ targets) => ({
    names: targets,
    set: { labels: parseLabels(form.set) },
    unset: words(form.unset).map((key) => `labels.${key}`),
  });
  preview({
    verb: "Label",
    names,
    harmless: true,
    options: [field("Set", { name: "set", placeholder: "rack=7 role=worker" }), field("Remove", { name: "unset", placeholder: "Keys" })],
    async tryOut(form) {
      const declared = names.filter((name) => board.machines.get(name)?.declared);
      const isBlank = !(form.set + form.unset).trim() || !declared.length;
      const { changes = [] } = isBlank ? {} : await rpc("Machines/UpdateMachines", { ...request(form, declared), dry_run: true });
      const byMachine = Map.groupBy(changes, (/** @type {Message} */ change) => change.machine);
      const row = (/** @type {string} */ machine) =>
        declared.includes(machine)
          ? { machine, detail: byMachine.get(machine)?.map(described).join("; ") ?? "no change" }
          : { machine, refused: true, detail: "it is not declared" };
      return { rows: names.map(row), approved: null };
    },
    async act(accepted, _, form) {
      const { changed, notes } = await rpc("Machines/UpdateMachines", request(form, accepted));
      toast([changed.length ? `Labelled ${subject(changed)}` : "Nothing changed", ...notes].join(". "));
    },
  });
}

/**
 * Only what differs from the form as it was shown, so that someone else's edit of the rest stays.
 * @param {Form} shown
 * @param {Form} form
 */
function changesOf(shown, form) {
  /** @type {{set: Message, unset: string[]}} */
  const { set, unset } = { set: {}, unset: [] };
  const differs = (/** @type {string} */ name) => form[name].trim() !== shown[name];
  for (const name of ["ip", "ip6", "disk", "trust"].filter(differs)) {
    if (form[name].trim()) set[name] = form[name].trim();
    else unset.push(name);
  }
  if (differs("macs")) set.macs = words(form.macs);
  if (differs("metadata")) {
    const [old, now] = [shown, form].map((it) => parseMetadata(it.metadata));
    const changed = Object.entries(now).filter(([key, value]) => JSON.stringify(value) !== JSON.stringify(old[key]));
    if (changed.length) set.metadata = JSON.stringify(Object.fromEntries(changed));
    unset.push(...Object.keys(old).filter((key) => !Object.hasOwn(now, key)).map((key) => `metadata.${key}`));
  }
  const address = form.address.trim();
  if (!address && shown.address) unset.push("bmc");
  if (address && (differs("address") || differs("username") || form.password)) {
    set.bmc = { address: withScheme(address), username: form.username.trim(), password: form.password };
  }
  return { set, unset };
}

/** @param {string[]} names */
export async function edit([name]) {
  const { machine } = await rpc("Machines/GetMachine", { name });
  const { address = "", username = "ADMIN" } = machine.bmc ?? {};
  const shown = { macs: machine.macs.join(" "), ip: machine.ip, ip6: machine.ip6, disk: machine.disk, trust: machine.trust, metadata: machine.metadata, address, username };
  const trusts = ["", "network", "armed", "open"].map((value) => h("option", { value, selected: value === shown.trust }, value || "the server's"));
  const body = [
    field("MACs", { name: "macs", value: shown.macs }),
    h("div.pair", field("IPv4 address", { name: "ip", value: shown.ip }), field("IPv6 address", { name: "ip6", value: shown.ip6 })),
    h("div.pair", field("Disk to install on", { name: "disk", value: shown.disk, placeholder: "serial=S64F…" }), h("label", "Trust", h("select", { name: "trust" }, trusts))),
    field("Metadata, as JSON", { name: "metadata", value: shown.metadata, placeholder: '{"role_id": 7}' }),
    loginFields({ address, username }),
  ];
  const act = async (/** @type {Form} */ form) => {
    const request = { names: [name], ...changesOf(shown, form) };
    if (!request.unset.length && !Object.keys(request.set).length) return;
    if (request.set.bmc && !form.untried) {
      if (!form.password) throw new Error("type the BMC's password, so that its login can be tried.");
      await call("login", /** @type {object} */ ({ body: { name, ...request.set.bmc } }));
    }
    const { notes } = await rpc("Machines/UpdateMachines", request);
    toast([`Saved ${name}`, ...notes].join(". "));
  };
  ask({ title: `Edit ${name}`, body, verb: "Save", danger: false, act });
}

/** @param {string[]} names */
export function rename([name]) {
  const body = [h("p", "It keeps its id, key, secrets, BMC password and history."), field("New name", { name: "name", value: name, required: true })];
  const act = async (/** @type {Form} */ form) => {
    const { machine } = await rpc("Machines/RenameMachine", { name, new_name: form.name.trim() });
    location.replace(machineLink(machine.name));
  };
  ask({ title: `Rename ${name}`, body, verb: "Rename", danger: false, act });
  body[1].querySelector("input").select();
}

/** @param {string[]} names */
export function remove(names) {
  const row = async (/** @type {string} */ machine, /** @type {boolean} */ forget) => {
    const { declared, allocation, agent, in_service: inService, status } = await rpc("Machines/GetMachine", { name: machine });
    if (allocation) return { machine, refused: true, detail: `it is allocated to ${allocation.owner}; release it first` };
    if (!forget && !declared) return { machine, refused: true, detail: "it has no file, so there is only what was learnt of it" };
    if (!forget && agent && inService) return { machine, refused: true, detail: "it has an agent; release it first" };
    return { machine, detail: status };
  };
  preview({
    verb: "Remove",
    names,
    intro: "Its file, its secrets and its BMC's password are deleted. Its power and its disks are left as they are.",
    options: checkbox("Also forget its key, its history and that it is installed. A group with auto_install may then wipe it", "forget"),
    tryOut: async (form) => ({ rows: await Promise.all(names.map((name) => row(name, Boolean(form.forget)))), approved: null }),
    async act(accepted, _, form) {
      for (const name of accepted) await rpc("Machines/DeleteMachine", { name, forget: Boolean(form.forget) });
      toast(`Removed ${subject(accepted)}`);
      location.hash = "#/";
    },
  });
}
