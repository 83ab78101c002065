// What the data directory declares, and what is wrong with it.

import { board, call, news } from "./api.js";
import { draw, fill, h, number, pairs, panel, prose, searchBox, table, tags } from "./dom.js";

const MOST_FAULTS = 200;

function faultList(faults) {
  const line = ({ error, message }) =>
    h(error ? "p.fault.failed" : "p.fault.warning", h("b", error ? "Error " : "Warning "), prose(message));
  return [
    faults.slice(0, MOST_FAULTS).map(line),
    faults.length > MOST_FAULTS && h("p.note", prose("`rackboot check` prints the rest.")),
  ];
}

function sections(catalog, text) {
  const matches = (item) => [Object.values(item), pairs(item.selector)].join(" ").toLowerCase().includes(text.trim().toLowerCase());
  const members = Map.groupBy(board.machines.values(), (it) => it.group);
  const section = (title, items, show, none = "None.") => {
    const found = items.filter(matches);
    const body = found.length ? show(found) : h("p.note.padded", items.length ? "None matches." : none);
    return panel(title, h("span.note", number(found.length)), body);
  };
  const name = (item) => h("b", item.name);
  const group = (it) => [
    name(it),
    pairs(it.selector).length ? tags(it.selector) : h("span.note", "every machine"),
    it.profile,
    number(members.get(it.name)?.length ?? 0),
  ];
  const profile = (it) => [
    [name(it), " ", it.install && h("span.tag.warning", "installs")],
    h("span.mono", it.kernel),
    it.templates.map((template) => h("div.mono", template)),
  ];
  const template = (it) => [name(it), it.loads ? `${number(it.size)} bytes` : h("span.problem", "does not load")];
  return [
    section("Faults", catalog.faults, faultList, "None. Every file loads, and every template renders."),
    section("Groups", catalog.groups, (found) => table(["Name", "Selector", "Profile", "Machines"], found, group)),
    section("Profiles", catalog.profiles, (found) => table(["Name", "Kernel", "Templates"], found, profile)),
    section("Templates", catalog.templates, (found) => table(["Name", "Size"], found, template)),
  ];
}

export function catalogView(signal) {
  let [catalog, faults, revision] = [null, board.digest, board.catalog];
  const body = h("div.stack", h("p.note", "Checking the catalog…"));
  const search = searchBox("Search the catalog", () => refresh());
  const refresh = () => catalog && fill(body, sections(catalog, search.value));
  const problem = h("div");

  async function load() {
    try {
      catalog = await call("catalog", { signal });
      draw(problem, null, () => null);
      refresh();
    } catch (error) {
      if (!catalog) fill(body);
      draw(problem, error.message, (message) => h("p.problem", prose(message)));
    }
  }

  const onBoard = ({ detail }) => {
    if (detail.faults_digest !== faults || detail.catalog !== revision || problem.firstChild) load();
    else if (detail.whole || detail.machines.length) refresh();
    [faults, revision] = [detail.faults_digest, detail.catalog];
  };
  news.addEventListener("board", onBoard, { signal });
  load();
  return [h("h1.unseen", "Catalog"), h("div.toolbar", search, h("button", { onclick: load }, "Check again")), problem, body];
}
