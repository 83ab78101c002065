// One machine: what is wrong, its boots, its console and its config.

import { actionButtons, offered } from "./actions.js";
import { board, call, may, poll, query, session } from "./api.js";
import { consolePanel } from "./console.js";
import { adopt } from "./discovered.js";
import { draw, duration, empty, fill, h, machineLink, panel, prose, sentence, tags, when } from "./dom.js";
import { STATES, problemName } from "./grid.js";
import { hardwarePanel, healthPanel } from "./hardware.js";
import { progressOf } from "./operations.js";
import { follow } from "./progress.js";
import { lacks, rpc } from "./rpc.js";
import { waterfall } from "./waterfall.js";

function buttons({ name, declared, offers }) {
  const onclick = () => adopt(name, (adopted) => (location.hash = machineLink(adopted)));
  return [!declared && h("button", { onclick, disabled: Boolean(lacks("put")), title: lacks("put") }, "Adopt"), actionButtons(offers, () => [name])];
}

function notices({ operation, rollout, mended, file_fails }) {
  return [
    rollout && h("section.notice.warning", h("p", h("b", "It waits for its turn in a rollout, "), "which will provision it. ", h("a", { href: "#/operations" }, `See rollout ${rollout}`))),
    file_fails && h("section.notice.warning", h("p", h("b", "Its file does not load. "), "This is its last good version. ", h("a", { href: "#/catalog" }, "See why"))),
    operation && h("section.notice.booting", h("span.spinner"), h("p", h("b", sentence(operation.kind), ": "), progressOf(operation), operation.disk && ` · ${operation.disk}`)),
    mended && !operation && h("section.notice.ready", h("p", h("b", "What stopped its last boot has been mended. "), "If it does not go on by itself, provision or restart it.")),
  ];
}

function verdict(diagnosis) {
  if (!diagnosis?.overdue) return null;
  const { code, cause, next, console: lines } = diagnosis;
  return h(
    "section.diagnosis",
    h("h2", sentence(problemName(code))),
    h("p.cause", sentence(cause)),
    h("p", h("b", "Next: "), prose(next)),
    // Those who may see the whole console have it below.
    !may(session.roles.console) && lines.length > 0 && h("pre.terminal", { tabindex: 0 }, lines.join("\n")),
  );
}

function factList({ summary, facts, profile, bmc, bmc_failure, changed }) {
  const retry = () => follow("Check", [summary.name], "Fleet/Power", { targets: { names: [summary.name] }, action: "status" });
  const rows = [
    ["MAC", summary.macs.map((mac) => h("div.mono", mac))],
    ["Address", summary.ip ?? facts.address],
    ["Labels", tags(summary.labels)],
    ["Group", summary.group ?? "none matches"],
    ["Profile", profile],
    ["Lifecycle", facts.status],
    ["Changed", changed?.length && `${changed.join(" and ")}, since its install`],
    ["Agent", facts.agent && [facts.agent, ...facts.agent_problems.map((problem) => h("div.problem", prose(problem)))]],
    ["Firmware", facts.firmware?.toUpperCase()],
    ["UUID", facts.uuid],
    ["BMC", bmc && [bmc, bmc_failure && [h("div.problem", prose(bmc_failure)), h("button.small", { onclick: retry }, "Check again")]]],
  ];
  return rows.filter(([, value]) => value?.length).map(([name, value]) => [h("dt", name), h("dd", value)]);
}

function bootPanel() {
  let [chosen, latest] = ["", null];
  const picker = h("select", { "aria-label": "Boot", onchange: () => ((chosen = picker.value), update(latest)) });
  const [body, total] = [h("div"), h("span.note")];

  function update(machine) {
    const { boots, diagnosis, now } = (latest = machine);
    const starts = boots.map((steps) => String(steps[0].at));
    const option = (at, back) => h("option", { value: back ? at : "", selected: at === chosen }, `${back ? "" : "Latest: "}${when(Number(at))}`);
    draw(picker, starts, () => starts.toReversed().map(option));
    picker.hidden = !boots.length;
    const steps = boots[starts.indexOf(chosen)] ?? boots.at(-1);
    if (!steps) return draw(body, null, () => h("p.note.padded", "It has not booted through this server yet."));
    const last = steps.at(-1);
    const isAwaited = diagnosis && steps === boots.at(-1) && last.outcome === "done";
    const waited = Math.max(0, Math.floor((now - last.at) / 1000) * 1000);
    // Once it is overdue, by the minute, so that the text holds still to be copied.
    const took = waited > 60e3 && diagnosis?.overdue ? waited - (waited % 60e3) : waited;
    const waiting = isAwaited && { took, overdue: diagnosis.overdue };
    total.textContent = last.at > steps[0].at ? duration(last.at - steps[0].at) : "";
    draw(body, [steps, waiting], () => waterfall(steps, waiting));
  }
  return { element: panel("Boot", [total, picker], body), update };
}

function configPanel(name, signal) {
  const [tabs, body] = [h("div.tabs", { role: "group", "aria-label": "Config" }), h("div")];
  let chosen;

  function show(part, content) {
    chosen = part;
    for (const tab of tabs.children) tab.ariaPressed = tab.textContent === part;
    fill(body, content);
  }

  // A template may hold a password, so nothing is on the screen until it is asked for.
  const hide = () => show(null, h("p.note.padded", "Choose a config to show it. It may hold passwords from its template or group."));

  async function load(part) {
    show(part, h("p.note.padded", "Rendering"));
    const shown = await call(query("config", { name, part }), { signal }).then(
      ({ text, warnings }) => [
        warnings.map((warning) => h("p.fault.warning", prose(warning))),
        h("pre.config", { tabindex: 0, "aria-label": part }, text),
        h("p.note.padded", `As rendered at ${when(Date.now())}, with placeholders for rackboot's tokens and secrets.`),
      ],
      (error) => h("p.fault.failed", prose(error.message)),
    );
    if (chosen === part) fill(body, shown);
  }

  const element = panel("Config", tabs, body);
  let drawn, revision;
  function update({ configs, profile }) {
    element.hidden = !configs.length || !may(session.roles.render);
    const toggle = (part) => (chosen === part ? hide() : load(part));
    draw(tabs, configs, () => configs.map((part) => h("button.quiet", { onclick: () => toggle(part) }, part)));
    const from = JSON.stringify([configs, profile]);
    if (from !== drawn) hide();
    else if (chosen && revision !== board.catalog) load(chosen);
    [drawn, revision] = [from, board.catalog];
  }
  return { element, update };
}

export function machineView(signal, name) {
  const [title, actions, diagnosis, facts] = [h("div.title"), h("div.buttons"), h("div", { role: "status" }), h("dl")];
  const [boot, config, consolePlace] = [bootPanel(), configPanel(name, signal), h("div", { hidden: true })];
  const [notice, hardware, health] = [h("div"), h("div"), h("div", { hidden: true })];
  const content = h(
    "div",
    { hidden: true },
    h("div.machine-head", title, actions),
    notice,
    diagnosis,
    h("div.columns", h("div.stack", boot.element, consolePlace, hardware), h("div.stack", panel("Machine", null, facts), health, config.element)),
  );
  const absent = h("div");

  poll(signal, async () => {
    let machine, status;
    try {
      // One that DHCP turned away has no status.
      [machine, status] = await Promise.all([call(query("machine", { name }), { signal }), rpc("Machines/GetMachine", { name }, signal).catch(() => ({}))]);
    } catch (error) {
      if (error.status && !signal.aborted) {
        content.hidden = true;
        draw(absent, error.message, (message) => empty("This machine cannot be shown", message));
      }
      return;
    }
    const { summary, bmc, mended, file_fails } = machine;
    content.hidden = false;
    draw(absent, null, () => null);
    draw(title, [summary.name, summary.state, summary.power, summary.locked, bmc], ([shown, state, power, locked]) => [
      h("h1", shown),
      h(`span.pill.${state}`, STATES[state]),
      bmc && h("span.pill.power", { "data-power": power ?? "unknown" }, h("span.led"), power ? `Powered ${power}` : "Power unknown"),
      locked && h("span.pill.warning", "Locked"),
    ]);
    draw(actions, { name: summary.name, declared: summary.declared, offers: offered([summary]) }, buttons);
    draw(notice, { operation: status.operation, rollout: machine.rollout, mended, file_fails }, notices);
    draw(hardware, status.hardware ?? null, hardwarePanel);
    draw(diagnosis, machine.diagnosis, verdict);
    draw(facts, { ...machine, now: 0, boots: 0, diagnosis: 0, changed: status.changed }, factList);
    boot.update(machine);
    config.update(machine);
    health.hidden = !bmc;
    // A reading is of the BMC as it was declared, and as it answered then.
    draw(health, [bmc, Boolean(machine.bmc_failure)], () => bmc && healthPanel(name, signal));
    consolePlace.hidden = !(bmc && may(session.roles.console));
    if (!consolePlace.hidden && !consolePlace.firstChild) fill(consolePlace, consolePanel(name, signal));
  });
  return [absent, content];
}
