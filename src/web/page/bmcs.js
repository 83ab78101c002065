// @ts-check
// Finding BMCs in a range of addresses, and declaring their machines.

import { news } from "./api.js";
import { ask, field, fill, h, machineLink, number, panel, plural, prose, table, toast } from "./dom.js";
import { rowList } from "./preview.js";
import { lacks, rpc } from "./rpc.js";

/** @typedef {import("./rpc.js").Message} Message */

const METHOD = "Bmcs/DiscoverBmcs";

/**
 * The last search outlives the view, but not the session.
 * @type {{request: Message, reply: Message} | undefined}
 */
let last;

news.addEventListener("signed-out", () => (last = undefined));

/** @param {Message} bmc */
const row = ({ address, vendor, model, serial, power, macs, machine, state, problem }) => [
  h("span.mono", address),
  [`${vendor} ${model}`.trim(), serial && h("div.mono", serial)],
  macs.map((/** @type {string} */ mac) => h("div.mono", mac)),
  power,
  problem ? h("span.problem", prose(problem)) : state === "new" ? `new, as ${machine}` : h("a", { href: machineLink(machine) }, machine),
];

export function bmcPanel() {
  const place = h("div");

  function search() {
    const before = last?.request;
    const body = [
      h("p", "Each BMC's login is tried once, and no power is changed."),
      field("Addresses", { name: "ranges", required: true, placeholder: "192.0.2.0/24", value: before?.ranges.join(" ") }),
      field("Protocols", { name: "protocols", placeholder: "ipmi redfish", value: before?.protocols.join(" ") }),
      h(
        "div.pair",
        field("BMC user", { name: "username", required: true, value: before?.username ?? "ADMIN" }),
        field("BMC password", { name: "password", type: "password", required: true, autocomplete: "new-password" }),
      ),
      h("p.note", prose("If each board has its own password, run `rackboot bmc discover --sheet`.")),
    ];
    const act = async (/** @type {Record<string, string>} */ { ranges, protocols, username, password }) => {
      const split = (/** @type {string} */ text) => text.split(/[\s,]+/).filter(Boolean);
      const request = { ranges: split(ranges), protocols: split(protocols), username, password };
      last = { request, reply: await rpc(METHOD, request) };
      show();
    };
    ask({ title: "Find BMCs", body, verb: "Search", danger: false, act });
  }

  /** @param {Message[]} found */
  function adopt(found) {
    const rows = found.map(({ machine, address }) => ({ machine, detail: address }));
    const act = async () => {
      if (!last) return;
      // Only those that were shown, so that a login which failed is not tried again.
      const ranges = found.map(({ address }) => new URL(address.replace(/^[^:]+/, "http")).hostname.replace(/[[\]]/g, ""));
      const { bmcs } = await rpc(METHOD, { ...last.request, ranges, adopt: true });
      last.reply.bmcs = last.reply.bmcs.map((/** @type {Message} */ old) => bmcs.find((/** @type {Message} */ it) => it.address === old.address) ?? old);
      toast(`Declared ${plural(bmcs.filter((/** @type {Message} */ it) => it.state === "adopted").length, "machine")}`);
      show();
    };
    ask({ title: `Declare ${plural(found.length, "machine")}?`, body: rowList(rows), verb: "Declare", danger: false, act });
  }

  function show() {
    const [why, bmcs] = [lacks(METHOD), last?.reply.bmcs ?? []];
    const fresh = bmcs.filter((/** @type {Message} */ it) => it.state === "new" && !it.problem);
    const tools = [
      last && h("span.note", `${number(bmcs.length)} found, of ${number(last.reply.addresses)} tried`),
      h("button", { onclick: search, disabled: Boolean(why) }, "Find BMCs"),
      fresh.length > 0 && h("button.primary", { onclick: () => adopt(fresh) }, `Declare ${number(fresh.length)}`),
    ];
    const none = last ? "No BMC answered there." : "Search a range of addresses, to declare new servers with no MAC typed.";
    fill(place, panel("BMCs", tools, bmcs.length ? table(["Address", "Server", "MACs", "Power", "Machine"], bmcs, row) : h("p.note.padded", why ? `${why}.` : none)));
  }

  show();
  return place;
}
