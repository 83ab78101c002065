// @ts-check
// What an inspection found in a machine, and what its BMC says of its health.

import { draw, fill, h, number, panel, plural, prose, sentence, table, when } from "./dom.js";
import { messageOf, rpc } from "./rpc.js";

/** @typedef {import("./rpc.js").Message} Message */

const EVENTS_SHOWN = 5;

/** Disks are sold in decimal units, and memory in binary ones. */
const diskSize = (/** @type {number} */ bytes) => (bytes >= 1e12 ? `${Number((bytes / 1e12).toFixed(2))} TB` : `${Math.round(bytes / 1e9)} GB`);
const memorySize = (/** @type {number} */ bytes) => `${number(Number((bytes / 2 ** 30).toFixed(1)))} GiB`;
const joined = (/** @type {any[]} */ parts, between = " ") => parts.filter(Boolean).join(between);

/** @param {Message} disk */
const diskRow = ({ model, serial, size_bytes: size, bus, rotational, fixed, contents }) => [
  [model, h("div.mono", serial)],
  diskSize(size),
  joined([bus, rotational && "spinning", !fixed && "not fixed"], ", "),
  contents.length ? contents.map((/** @type {Message} */ it) => h("span.tag", joined([it.kind, it.label]))) : h("span.note", "blank"),
];

/** @param {Message} card */
const cardRow = ({ mac, link, speed_mbps: speed, switch: name, port }) => [
  h("span.mono", mac),
  link ? (speed ? `${speed / 1000} Gb/s` : "up") : h("span.note", "no link"),
  name,
  port,
];

/** @param {Message | undefined} hardware */
export function hardwarePanel(hardware) {
  if (!hardware) return panel("Hardware", null, h("p.note.padded", "It has not been inspected. Choose Inspect under More, which restarts it and writes nothing."));
  const { inspected, vendor, model, serial, cpus, processors, memory_bytes: memory, memory_modules: modules, firmware, disks, nics, tpm, changes } = hardware;
  const rows = [
    ["Model", joined([vendor, model])],
    ["Serial", serial],
    ["CPU", joined([processors.length && `${processors.length} × ${processors[0].model}`, plural(cpus, "thread")], ", ")],
    ["Memory", joined([memorySize(memory), modules.length && `in ${plural(modules.length, "module")}`])],
    ["Firmware", joined([firmware?.mode.toUpperCase(), firmware?.version, firmware?.secure_boot && "Secure Boot"], ", ")],
    ["TPM", tpm?.version ?? "none"],
  ];
  return panel(
    "Hardware",
    h("span.note", `inspected ${when(inspected)}`),
    changes.map((/** @type {string} */ change) => h("p.fault.warning", h("b", "Changed "), prose(change))),
    h("dl.wide", rows.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)])),
    disks.length > 0 && table(["Disk", "Size", "Kind", "Holds"], disks, diskRow),
    nics.length > 0 && table(["Card", "Link", "Switch", "Port"], nics, cardRow),
  );
}

/** @param {Message} reading */
function healthReport({ health, problem, sensors, power_supplies: fitted, working_power_supplies: working, faults, events }) {
  if (problem) return h("p.fault.failed", sentence(problem));
  const tone = (/** @type {string} */ severity) => ({ ok: "ready", warning: "warning" })[severity] ?? "failed";
  const counts = joined([sensors ? plural(sensors, "sensor") : "It has no sensors", fitted && `${working} of ${fitted} power supplies working`], ", ");
  return [
    h(`p.fault.${tone(health)}`, h("b", health === "ok" ? "Healthy. " : [sentence(health), ". "]), counts),
    faults.map((/** @type {Message} */ it) => h(`p.fault.${tone(it.severity)}`, h("b", `${it.part} `), it.detail)),
    events.slice(-EVENTS_SHOWN).toReversed().map((/** @type {Message} */ it) => h("p.fault", it.message, h("span.note", ` · ${when(it.time)}`))),
  ];
}

/**
 * It asks only when told to, since a wrong password that is tried again and again locks the account.
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function healthPanel(name, signal) {
  const [body, time] = [h("div", h("p.note.padded", "Ask its BMC for its sensors, power supplies and recent events.")), h("span.note")];
  async function check() {
    fill(time, "asking…");
    try {
      draw(body, await rpc("Bmcs/GetHealth", { targets: { names: [name] } }, signal), healthReport);
    } catch (error) {
      draw(body, { problem: messageOf(error) }, healthReport);
    }
    fill(time, new Date().toLocaleTimeString());
  }
  return panel("Health", [time, h("button", { onclick: check }, "Check now")], body);
}
