// One machine: what is wrong, its boots, its console and its config.

import { call, may, poll, query, request, session } from "./api.js";
import { adopt } from "./discovered.js";
import { ask, draw, duration, empty, field, fill, h, machineLink, panel, prose, sentence, tags, toast, when } from "./dom.js";
import { STATES, problemName } from "./grid.js";
import { waterfall } from "./waterfall.js";

const POWER = [
  ["power on", "Power on", "It starts from the device that its firmware or its BMC chooses."],
  ["power soft", "Shut down", "Its operating system is asked to stop, after its stop hooks if it has an agent."],
  ["power cycle", "Power cycle", "The power is cut at once, and comes back. Unsaved work is lost."],
  ["power off", "Power off", "The power is cut at once. Unsaved work is lost."],
];

function order(name, action, verb, body, approval) {
  const act = () => {
    toast(`${verb} ${name}: asked`);
    const answer = call("order", { body: { name, action, approval } });
    answer.then(({ detail }) => toast(`${name}: ${detail}`), (error) => toast(error.message, true));
  };
  ask({ title: `${verb} ${name}?`, body, verb, danger: action !== "power on", act });
}

function provision({ name, profile, installs, disk, bmc, approval }) {
  const system = profile ? ["profile ", h("b", profile)] : "whichever profile its request selects";
  const start = bmc ? "Its agent, if it has one, runs its drain and stop hooks. Then its power is cut, and it boots " : "It has no BMC, so start it yourself within the hour. It then boots ";
  const exactly = [...name].map((it) => `\\u{${it.codePointAt(0).toString(16)}}`).join("");
  // With no profile known, it may be an installer.
  const warning = (installs || !profile) && [
    h("p.problem", installs ? `This profile is an installer, and overwrites the disk${disk ? ` ${disk}` : ""}.` : "That may be an installer, which overwrites the disk."),
    field("Type its name to confirm", { required: true, pattern: exactly, title: name }),
  ];
  order(name, "provision", "Provision", [h("p", start, system, " from the network."), warning], approval);
}

function buttons(about) {
  const { name, declared, bmc } = about;
  const button = (kind, text, role, onclick, missing) => {
    const title = may(role) ? missing : `This needs the ${role} role`;
    return h(kind, { onclick, disabled: Boolean(title), title }, text);
  };
  return [
    !declared && button("button", "Adopt", session.roles.put, () => adopt(name, (adopted) => (location.hash = machineLink(adopted)))),
    POWER.map(([action, verb, effect]) =>
      button("button", verb, session.roles[action], () => order(name, action, verb, h("p", effect)), !bmc && action !== "power soft" && "It has no BMC"),
    ),
    button("button.primary", "Provision", session.roles.provision, () => provision(about)),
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

function factList({ summary, facts, profile, bmc, bmc_failure }) {
  const rows = [
    ["MAC", summary.macs.map((mac) => h("div.mono", mac))],
    ["Address", summary.ip ?? facts.address],
    ["Labels", tags(summary.labels)],
    ["Group", summary.group ?? "none matches"],
    ["Profile", profile],
    ["Lifecycle", facts.status],
    ["Agent", facts.agent && [facts.agent, ...facts.agent_problems.map((problem) => h("div.problem", prose(problem)))]],
    ["Firmware", facts.firmware?.toUpperCase()],
    ["UUID", facts.uuid],
    ["BMC", bmc && [bmc, bmc_failure && h("div.problem", prose(bmc_failure))]],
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

function consolePanel(name, signal) {
  const [screen, status] = [h("pre.terminal", { tabindex: 0, "aria-label": "Console" }), h("span.note")];
  let live = null;

  function show(lines, otherwise) {
    const atEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 8;
    draw(screen, lines.join("\n") || [otherwise], (text) => (lines.length ? text : h("i", text)));
    if (atEnd) screen.scrollTop = screen.scrollHeight;
  }

  async function watch() {
    live = new AbortController();
    [toggle.textContent, status.textContent] = ["Stop watching", "connecting"];
    const ended = AbortSignal.any([signal, live.signal]);
    try {
      const response = await request("console", { body: { name }, signal: ended });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        const messages = (rest + chunk.value).split("\n");
        rest = messages.pop();
        for (const message of messages.map((it) => JSON.parse(it))) {
          if (message.error) throw new Error(message.error);
          status.textContent = message.status;
          show(message.lines, "Nothing has been printed since you joined.");
        }
      }
    } catch (error) {
      if (!ended.aborted) toast(error.message, true);
    }
    [live, toggle.textContent] = [null, "Watch live"];
  }

  const toggle = h("button", { onclick: () => (live ? live.abort() : watch()) }, "Watch live");
  poll(signal, async () => {
    const log = !live && (await call(query("console", { name }), { signal }).catch(() => null));
    if (!log || live) return;
    status.textContent = log.lines.length ? "since its last provision" : "";
    show(log.lines, "Nothing is recorded. A provision records the console.");
  });
  return panel("Console", [status, toggle], screen);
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
  let drawn;
  function update({ configs, profile }) {
    element.hidden = !configs.length;
    const toggle = (part) => (chosen === part ? hide() : load(part));
    draw(tabs, configs, () => configs.map((part) => h("button.quiet", { onclick: () => toggle(part) }, part)));
    const from = JSON.stringify([configs, profile]);
    if (from !== drawn) hide();
    drawn = from;
  }
  return { element, update };
}

export function machineView(signal, name) {
  const [title, actions, diagnosis, facts] = [h("div.title"), h("div.buttons"), h("div", { role: "status" }), h("dl")];
  const [boot, config, consolePlace] = [bootPanel(), configPanel(name, signal), h("div", { hidden: true })];
  const content = h(
    "div",
    { hidden: true },
    h("div.machine-head", title, actions),
    diagnosis,
    h("div.columns", h("div.stack", boot.element, consolePlace), h("div.stack", panel("Machine", null, facts), config.element)),
  );
  const absent = h("div");

  poll(signal, async () => {
    let machine;
    try {
      machine = await call(query("machine", { name }), { signal });
    } catch (error) {
      if (error.status && !signal.aborted) {
        content.hidden = true;
        draw(absent, error.message, (message) => empty("This machine cannot be shown", message));
      }
      return;
    }
    const { summary, profile, installs, disk, bmc, approval } = machine;
    content.hidden = false;
    draw(absent, null, () => null);
    draw(title, [summary.name, summary.state, summary.power], ([shown, state, power]) => [
      h("h1", shown),
      h(`span.pill.${state}`, STATES[state]),
      bmc && h("span.pill.power", { "data-power": power ?? "unknown" }, h("span.led"), power ? `Powered ${power}` : "Power unknown"),
    ]);
    draw(actions, { name: summary.name, declared: summary.declared, profile, installs, disk, bmc, approval }, buttons);
    draw(diagnosis, machine.diagnosis, verdict);
    draw(facts, { ...machine, now: 0, boots: 0, diagnosis: 0 }, factList);
    boot.update(machine);
    config.update(machine);
    consolePlace.hidden = !(bmc && may(session.roles.console));
    if (!consolePlace.hidden && !consolePlace.firstChild) fill(consolePlace, consolePanel(name, signal));
  });
  return [absent, content];
}
