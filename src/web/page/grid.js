// Every machine, by rack. A rack's machines are drawn only once it comes near the screen.

import { board, news } from "./api.js";
import { byName, draw, empty, fill, h, machineLink, number, pairs, plural, searchBox } from "./dom.js";
import { mark, selection } from "./selection.js";

export const STATES = {
  failed: "Needs attention",
  booting: "Booting",
  ready: "Ready",
  booted: "Booted",
  off: "Off",
  idle: "Idle",
};
/** How many of the meter's eight lights each stage has lit. */
const LIGHTS = {
  power: 1, dhcp: 2, loader: 3, script: 4, kernel: 5, initrd: 5, config: 6, install: 6, agent: 7, hook: 7, ready: 8,
};
/** Beyond this many, a machine is a square and not a row. */
const ROWS_UP_TO = 400;
const [ROWS_A_CARD, SQUARES_A_CARD] = [48, 480];

/** They outlive the view, for the way back from a machine. */
const filter = { text: sessionStorage.getItem("search") ?? "", state: null };

export const problemName = (code) => code.replaceAll("_", " ").replace("dhcp", "DHCP");

function status({ state, stage, problem, bmc_fails }) {
  if (problem) return problemName(problem);
  if (bmc_fails && state !== "booting") return "BMC fails";
  if (state !== "booting") return state;
  return !stage || stage === "power" ? "starting" : stage;
}

const words = new WeakMap();

/** Every word must be found. A label is matched whole, so that rack=1 is not rack=10. */
export function matcher(text) {
  const wanted = text.toLowerCase().replace(/(^|\s)rack\s+([^\s=]+)(?!\S)/g, "$1rack=$2").split(/\s+/).filter(Boolean);
  const needles = wanted.map((word) => (/=./.test(word) ? ` ${word} ` : word));
  return (machine) => {
    if (!needles.length) return true;
    if (!words.has(machine)) {
      const { name, macs, ip, address, bmc, labels, group, lifecycle, power, locked } = machine;
      const spellings = macs.flatMap((mac) => [mac, mac.replaceAll(":", "-"), mac.replaceAll(":", ""), mac.replace(/(..):(..):?/g, "$1$2.").slice(0, -1)]);
      const facts = [name, spellings, ip, address, bmc, locked ? "locked" : "", pairs(labels), group && `group=${group}`, power && `power=${power}`];
      words.set(machine, ` ${[facts, lifecycle, status(machine)].flat(2).join(" ")} `.toLowerCase());
    }
    return needles.every((needle) => words.get(machine).includes(needle));
  };
}

/** A letter that sorts it, and then its title. */
function rackOf({ declared, labels }) {
  if (!declared) return "cDiscovered";
  if (!labels.rack) return "bNo rack";
  return /^(\d+|.)$/.test(labels.rack) ? `aRack ${labels.rack}` : `a${labels.rack}`;
}

/** A long name gives up its domain and its middle. Its last number is what tells it from its neighbours. */
function halves(name) {
  const host = name.length > 20 ? name.replace(/(?<=\d[^.]*)\.[a-z][^\d]*$/i, "") : name;
  const number = host.search(/\d+\D{0,10}$/);
  const cut = Math.max(0, Math.min(host.length - 7, number < 0 ? Infinity : number), host.length - 14);
  return [host.slice(0, cut), host.slice(cut)];
}

function paint(link, machine, dense) {
  const { name, state, power, stage } = machine;
  const label = `${name}: ${status(machine)}, power ${power ?? "unknown"}`;
  link.className = `machine ${state}${machine.bmc_fails && state !== "failed" ? " warning" : ""}`;
  mark(link);
  link.title = link.ariaLabel = label;
  link.dataset.power = power ?? "unknown";
  if (dense) return link;
  const meter = h("span.meter", { "--lit": { off: 0, booted: 8 }[state] ?? LIGHTS[stage] ?? 0 });
  return fill(link, h("span.led"), h("span.name", halves(name).map((half) => h("span", half))), h("span.status", status(machine)), meter);
}

export function gridView(signal) {
  const [chips, racks] = [h("div.chips", { role: "group", "aria-label": "Show only" }), h("div.racks")];
  const search = searchBox("Search names, MACs and labels", () => {
    filter.text = search.value;
    sessionStorage.setItem("search", search.value);
    refresh();
  });
  search.value = filter.text;
  let [cards, links, layout, dense] = [new Map(), new Map(), null, false];
  const chosen = selection(racks, () => [...cards.values()].flat(), signal);

  function open(card) {
    const list = card.lastChild;
    if (list.firstChild) return list;
    for (const name of cards.get(card)) {
      const link = h("a", { href: machineLink(name), tabindex: list.firstChild ? -1 : 0, "data-name": name });
      links.set(name, link);
      list.append(paint(link, board.machines.get(name), dense));
    }
    return list;
  }

  const nearing = new IntersectionObserver(
    (entries) => entries.filter((it) => it.isIntersecting && cards.has(it.target)).forEach((it) => open(it.target)),
    { rootMargin: "600px" },
  );
  signal.addEventListener("abort", () => nearing.disconnect());

  function lay(shown) {
    const focused = racks.contains(document.activeElement) && document.activeElement.dataset.name;
    [cards, links, dense] = [new Map(), new Map(), shown.length > ROWS_UP_TO];
    nearing.disconnect();
    const size = dense ? SQUARES_A_CARD : ROWS_A_CARD;
    for (const [rack, machines] of Map.groupBy(shown, rackOf)) {
      for (let first = 0; first < machines.length; first += size) {
        const names = machines.slice(first, first + size).map((it) => it.name);
        const part = machines.length > size && `${number(first + 1)}–${number(first + names.length)}`;
        const all = h("button.quiet.whole", { onclick: () => chosen.toggle(machines.map((it) => it.name)), "aria-label": `Select ${rack.slice(1)}` }, "All");
        const head = h("div.rack-head", h("h2", rack.slice(1)), h("span.tally", { "data-part": part }), all);
        cards.set(h("section.rack", head, h("div.slots", { "--count": names.length })), names);
      }
    }
    racks.classList.toggle("dense", dense);
    const none = board.machines.size
      ? empty("No machine matches", "Search for part of a name, a MAC or an address, or for a label such as `rack=7`.")
      : empty("No machines yet", "Declare them with `rackboot machine import`, or let one boot from the network.");
    fill(racks, cards.size ? [...cards.keys()] : none);
    [...cards].forEach(([card, names], at) => {
      if (!dense || at < 24 || names.includes(focused)) open(card);
      else nearing.observe(card);
    });
    links.get(focused)?.focus();
  }

  function tally() {
    for (const [card, names] of cards) {
      const failed = names.filter((name) => board.machines.get(name).state === "failed").length;
      const shown = card.querySelector(".tally");
      const size = shown.dataset.part ?? (!failed && plural(names.length, "machine"));
      draw(shown, failed, () => [failed > 0 && h("span.count.failed", `${failed} of ${names.length} stuck`), size]);
    }
  }

  function sort() {
    const all = [...board.machines.values()].map((it) => [it.name, rackOf(it)]);
    return new Map(all.sort(([a, aRack], [b, bRack]) => (aRack === bRack ? byName(a, b) : byName(aRack, bRack))));
  }

  /** The rack of each name, in the order in which they are shown. */
  let places = sort();
  const buttons = [[null, "All"], ...Object.entries(STATES)].map(([state, title]) => {
    const onclick = () => {
      filter.state = filter.state === state ? null : state;
      refresh();
    };
    return [state, h(`button.chip.${state ?? "all"}`, { onclick }, title, h("b"))];
  });
  fill(chips, buttons.map(([, button]) => button));

  function refresh(changed = []) {
    if (!board.loaded) return;
    const found = [...places.keys()].map((name) => board.machines.get(name)).filter(matcher(filter.text));
    const byState = Map.groupBy(found, (it) => it.state).set(null, found);
    for (const [state, button] of buttons) {
      const count = byState.get(state)?.length ?? 0;
      button.lastChild.textContent = number(count);
      button.ariaPressed = filter.state === state;
      button.classList.toggle("none", !count);
    }
    const shown = byState.get(filter.state) ?? [];
    const next = shown.map((it) => it.name).join("/");
    if (next !== layout) lay(shown);
    else changed.filter((it) => links.has(it.name)).forEach((it) => paint(links.get(it.name), it, dense));
    layout = next;
    tally();
    chosen.refresh();
  }

  const onBoard = ({ detail: { whole, machines } }) => {
    if (whole || machines.some((it) => places.get(it.name) !== rackOf(it))) [places, layout] = [sort(), null];
    if (whole || machines.length) refresh(machines);
  };
  news.addEventListener("board", onBoard, { signal });

  // Tab goes from rack to rack, and the arrows from machine to machine.
  racks.addEventListener("keydown", (event) => {
    const [link, card] = [event.target, event.target.closest(".rack")];
    if (!card || !link.dataset.name || event.altKey || event.ctrlKey || event.metaKey) return;
    const list = [...card.lastChild.children];
    const at = list.indexOf(link);
    const across = list.filter((it) => it.offsetTop === list[0].offsetTop).length;
    const beside = (other) => other && open(other).children;
    const level = (others) => others?.[Math.min(at, others.length - 1)];
    const before = () => [...(beside(card.previousSibling) ?? [])].pop();
    const after = () => beside(card.nextSibling)?.[0];
    const moves = {
      ArrowUp: () => list[at - across] ?? before(),
      ArrowDown: () => list[at + across] ?? after(),
      ArrowLeft: () => (dense ? (list[at - 1] ?? before()) : level(beside(card.previousSibling))),
      ArrowRight: () => (dense ? (list[at + 1] ?? after()) : level(beside(card.nextSibling))),
      Home: () => list[0],
      End: () => list.at(-1),
    };
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    moves[event.key]()?.focus();
  });
  search.addEventListener("keydown", (event) => {
    const first = racks.querySelector("a");
    if (!first || !["Enter", "ArrowDown"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Enter" && links.size === 1) first.click();
    else first.focus();
  });

  refresh();
  return [h("h1.unseen", "Machines"), h("div.toolbar", h("div.find", search, chosen.toggler), chips), racks, chosen.bar];
}
