// @ts-check
// Operations and rollouts, as they go.

import { poll } from "./api.js";
import { ask, draw, h, machineLink, number, panel, plural, prose, sentence, table, toast, when } from "./dom.js";
import { rowList } from "./preview.js";
import { lacks, messageOf, rpc } from "./rpc.js";

/** @typedef {import("./rpc.js").Message} Message */

/** @type {Record<string, string>} */
const TONES = {
  running: "booting", live: "booting", paused: "warning", pending: "idle", skipped: "idle", done: "ready",
  succeeded: "ready", failed: "failed", cancelled: "idle", replaced: "idle", aborted: "idle",
};
const MEMBERS_SHOWN = 12;
const ENDED_SHOWN = 25;

const pill = (/** @type {string} */ state) => h(`span.pill.${TONES[state] ?? "idle"}`, state);
/** Where it was ordered from is in the audit log. */
const placeless = (/** @type {string} */ text) => text.replace(/ on the web page at [\d.:a-f]+/, "");
const isLive = (/** @type {Message} */ rollout) => ["running", "paused"].includes(rollout.state);

/**
 * @param {string} text
 * @param {string} of What it acts on, for those who cannot see its row.
 * @param {string} role
 * @param {() => unknown} act
 */
function button(text, of, role, act) {
  const onclick = () => Promise.resolve(act()).catch((error) => toast(messageOf(error), true));
  return h("button", { onclick, disabled: Boolean(lacks(role)), title: lacks(role), "aria-label": `${text} ${of}` }, text);
}

/** @param {Message} operation */
export const progressOf = ({ state, step, progress, reason }) => (state === "live" ? progress || step.replaceAll("_", " ") : reason);

/** @param {Message} operation */
function operationRow(operation) {
  const { id, machine, kind, state, profile, disk, created, ordered_by: by } = operation;
  const cancel = () =>
    ask({
      title: `End the ${kind} of ${machine}?`,
      body: h("p", "Nothing more is served for it. An installer that has begun may have written to the disk."),
      verb: "End it",
      danger: true,
      act: () => rpc("Orders/CancelOperations", { targets: { names: [id] } }),
    });
  return [
    h("a", { href: machineLink(machine) }, machine),
    [kind, (profile || disk) && h("div.note", [profile, disk].filter(Boolean).join(" on "))],
    pill(state),
    prose(placeless(progressOf(operation))),
    [when(created), h("div.note", placeless(by) || "automatically")],
    state === "live" && button("Cancel", `the ${kind} of ${machine}`, "cancel", cancel),
  ];
}

/** @param {Message} rollout */
function resume({ id, machines }) {
  const row = (/** @type {Message} */ { machine, state, install, disk }) => ({ machine, detail: state, disk: install ? disk || "the disk that its installer chooses" : undefined });
  const left = machines.filter((/** @type {Message} */ it) => ["pending", "failed"].includes(it.state));
  const hasFailed = left.some((/** @type {Message} */ it) => it.state === "failed");
  const retry = hasFailed && h("label.check", h("input", { type: "checkbox", name: "retry" }), "Give those that failed another turn");
  const act = (/** @type {Message} */ form) => rpc("Rollouts/ResumeRollout", { rollout: { id }, retry: Boolean(form.retry) });
  ask({ title: `Resume rollout ${id}?`, body: [h("p", "It goes on with the templates and metadata as they are now."), rowList(left.map(row)), retry], verb: "Resume", danger: true, act });
}

/** @param {Message} rollout */
function rolloutPanel(rollout) {
  const { id, state, reason, machines, total, done, failed, started_by: by, created } = rollout;
  const abort = () =>
    ask({
      title: `Abort rollout ${id}?`,
      body: h("p", "It begins no more machines, and cannot be resumed. Those that have begun go on."),
      verb: "Abort",
      danger: true,
      act: () => rpc("Rollouts/AbortRollout", { id }),
    });
  const tools = [
    pill(state),
    state === "running" && button("Pause", `rollout ${id}`, "Rollouts/PauseRollout", () => rpc("Rollouts/PauseRollout", { id })),
    state === "paused" && button("Resume", `rollout ${id}`, "Rollouts/ResumeRollout", () => resume(rollout)),
    isLive(rollout) && button("Abort", `rollout ${id}`, "Rollouts/AbortRollout", abort),
  ];
  const words = `${number(done)} of ${number(total)} done${failed ? `, ${number(failed)} failed` : ""}`;
  const bar = h("div.progress", { role: "progressbar", "aria-label": words, "aria-valuemax": total, "aria-valuenow": done, "--done": done / (total || 1), "--failed": failed / (total || 1) });
  const notable = machines.filter((/** @type {Message} */ it) => ["running", "failed"].includes(it.state)).slice(0, MEMBERS_SHOWN);
  const member = (/** @type {Message} */ it) => [h("a", { href: machineLink(it.machine) }, it.machine), pill(it.state), prose(it.detail)];
  return panel(
    `Rollout ${id}`,
    tools,
    h("div.padded.stack.tight", bar, h("p", h("b", words), h("span.note", ` · started ${when(created)} by ${placeless(by)}`)), reason && h("p", sentence(placeless(reason).replace(/`rackboot rollout (resume|abort)[^`]*`/g, (/** @type {string} */ command, /** @type {string} */ verb) => `${verb === "abort" ? "Abort" : "Resume"}${command.includes("--retry") ? " with another turn" : ""}`)))),
    notable.length > 0 && table(["Machine", "State", "Detail"], notable, member),
    machines.length > notable.length && h("details.members", h("summary", `All ${plural(machines.length, "machine")}, in their turns`), table(["Machine", "State", "Detail"], machines, member)),
  );
}

/** @param {Message} automation */
function automationNotice({ paused, reason }) {
  const act = () => rpc("Orders/SetAutomation", { paused: false });
  const body = h("p", "A group with auto_install then wipes and installs each of its machines that is not known to be installed, at its next network boot.");
  const confirm = () => ask({ title: "Resume automation?", body, verb: "Resume", danger: true, act });
  return paused && h("section.notice.warning", h("p", h("b", "Automation is paused. "), sentence(reason)), button("Resume", "automation", "Orders/SetAutomation", confirm));
}

/** @param {AbortSignal} signal */
async function load(signal) {
  const get = (/** @type {string} */ method, /** @type {Message} */ body) => rpc(method, body, signal);
  const [automation, live, latest, rollouts, liveRollouts] = await Promise.all([
    get("Orders/GetAutomation", {}),
    get("Orders/ListOperations", { live: true, limit: 1000 }),
    get("Orders/ListOperations", { limit: 100 }),
    get("Rollouts/ListRollouts", { limit: 3 }),
    get("Rollouts/ListRollouts", { live: true }),
  ]);
  const whole = await Promise.all(liveRollouts.rollouts.map((/** @type {Message} */ { id }) => get("Rollouts/GetRollout", { id })));
  const isEnded = (/** @type {Message} */ it) => !isLive(it) && whole.every(({ id }) => id !== it.id);
  return {
    automation,
    live: live.operations,
    ended: latest.operations.filter((/** @type {Message} */ it) => it.state !== "live").toReversed().slice(0, ENDED_SHOWN),
    rollouts: [...whole, ...rollouts.rollouts.filter(isEnded).toReversed()],
  };
}

/** @param {AbortSignal} signal */
export function operationsView(signal) {
  const [problem, notice, rollouts, live, ended] = [h("div"), h("div"), h("div.stack"), h("div"), h("div")];
  const list = (/** @type {string} */ title, /** @type {string} */ none) => (/** @type {Message[]} */ all) =>
    panel(title, h("span.note", number(all.length)), all.length ? table(["Machine", "Order", "State", "Progress", "Ordered", ""], all, operationRow) : h("p.note.padded", none));
  poll(signal, async () => {
    try {
      const all = await load(signal);
      draw(problem, null, () => null);
      draw(notice, all.automation, automationNotice);
      draw(rollouts, all.rollouts, (/** @type {Message[]} */ each) => each.map(rolloutPanel));
      draw(live, all.live, list("Under way", "Nothing is under way. Select machines to provision them, or to roll a change out."));
      draw(ended, all.ended, list("Last ended", "None has ended yet."));
    } catch (error) {
      // The banner tells of a server that does not answer.
      const isRefusal = error instanceof Error && "status" in error;
      draw(problem, messageOf(error), (/** @type {string} */ message) => isRefusal && h("p.problem", sentence(message)));
    }
  });
  return [h("h1.unseen", "Operations"), h("div.stack.sparse", problem, notice, rollouts, live, ended)];
}
