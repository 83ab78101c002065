// Machines that asked to boot, and that nobody has declared.

import { board, call, may, news, session } from "./api.js";
import { ask, draw, empty, field, h, machineLink, panel, plural, searchBox, table, toast, when } from "./dom.js";
import { matcher, problemName } from "./grid.js";

function parseLabels(text) {
  const pair = (word) => {
    const [, key, value] = word.match(/^([^=]+)=(.*)$/) ?? [];
    if (!key) throw new Error(`write the label "${word}" as KEY=VALUE`);
    return [key, value];
  };
  return Object.fromEntries(text.split(/[\s,]+/).filter(Boolean).map(pair));
}

export function adopt(mac, then = () => {}) {
  const body = [
    h("p", "It gets a file in the catalog, and keeps its history."),
    field("Name", { name: "name", required: true }),
    field("Labels", { name: "labels", placeholder: "rack=7 role=worker" }),
    field("BMC address (optional)", { name: "address", placeholder: "ipmi://192.0.2.111" }),
    h(
      "div.pair",
      field("BMC user", { name: "username", value: "ADMIN" }),
      field("BMC password", { name: "password", type: "password", autocomplete: "new-password" }),
    ),
  ];
  const act = async (form) => {
    const [name, address] = [form.name.trim(), form.address.trim()];
    const bmc = address ? { address, username: form.username, password: form.password } : null;
    await call("adopt", { body: { mac, name, labels: parseLabels(form.labels), bmc } });
    toast(`${mac} is now ${name}`);
    then(name);
  };
  ask({ title: `Adopt ${mac}`, body, verb: "Adopt", act });
}

function row({ name, group, stage, problem, heard }) {
  const title = !may(session.roles.put) && `This needs the ${session.roles.put} role`;
  return [
    h("a.mono", { href: machineLink(name) }, name),
    group ?? h("span.note", "none matches"),
    problem ? h("span.problem", problemName(problem)) : stage,
    heard && when(heard),
    h("button", { onclick: () => adopt(name), disabled: Boolean(title), title, "aria-label": `Adopt ${name}` }, "Adopt"),
  ];
}

export function discoveredView(signal) {
  const [body, search] = [h("div"), searchBox("Search by MAC or group", () => refresh())];

  function refresh() {
    if (!board.loaded) return;
    const found = [...board.machines.values()].filter((it) => !it.declared).filter(matcher(search.value));
    found.sort((a, b) => (b.heard ?? 0) - (a.heard ?? 0));
    draw(body, found, () =>
      found.length
        ? panel("Waiting to be adopted", h("span.note", plural(found.length, "machine")), table(["MAC", "Group", "Latest boot", "Last heard", ""], found, row))
        : empty(search.value ? "No machine matches" : "Nothing to adopt", "A machine appears here when it asks to boot and no file declares its MAC."),
    );
  }

  news.addEventListener("board", ({ detail }) => (detail.whole || detail.machines.length) && refresh(), { signal });
  refresh();
  return [h("h1.unseen", "Discovered"), h("div.toolbar", search), body];
}
