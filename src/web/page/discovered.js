// Machines that asked to boot, and that nobody has declared.

import { board, call, may, news, session } from "./api.js";
import { bmcPanel } from "./bmcs.js";
import { ask, draw, empty, field, h, machineLink, panel, plural, searchBox, table, toast, when } from "./dom.js";
import { loginFields, parseLabels, withScheme } from "./edits.js";
import { matcher, problemName } from "./grid.js";

export function adopt(mac, then = () => {}) {
  const body = [
    h("p", "It gets a file in the catalog, and keeps its history."),
    field("Name", { name: "name", required: true }),
    field("Labels", { name: "labels", placeholder: "rack=7 role=worker" }),
    loginFields({}),
  ];
  const act = async (form) => {
    const [name, address] = [form.name.trim(), form.address.trim()];
    const bmc = address ? { address: withScheme(address), username: form.username, password: form.password } : null;
    if (bmc && !form.untried) await call("login", { body: { name: mac, ...bmc } });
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
  const places = new Map();

  function refresh() {
    if (!board.loaded) return;
    const found = [...board.machines.values()].filter((it) => !it.declared).filter(matcher(search.value));
    // A row keeps its place once it has one, so that none moves under the pointer.
    for (const { name } of found.toSorted((a, b) => (b.heard ?? 0) - (a.heard ?? 0))) places.has(name) || places.set(name, places.size);
    found.sort((a, b) => places.get(a.name) - places.get(b.name));
    draw(body, found, () =>
      found.length
        ? panel("Waiting to be adopted", h("span.note", plural(found.length, "machine")), table(["MAC", "Group", "Latest boot", "Last heard", ""], found, row))
        : empty(search.value ? "No machine matches" : "Nothing to adopt", "A machine appears here when it asks to boot and no file declares its MAC."),
    );
  }

  news.addEventListener("board", ({ detail }) => (detail.whole || detail.machines.length) && refresh(), { signal });
  refresh();
  return [h("h1.unseen", "Discovered"), h("div.toolbar", search), h("div.stack", body, bmcPanel())];
}
