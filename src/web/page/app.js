// Signing in, and choosing the view.

import { board, call, followBoard, news, session } from "./api.js";
import { catalogView } from "./catalog.js";
import { discoveredView } from "./discovered.js";
import { fill, h, number, prose, sentence, toast } from "./dom.js";
import { gridView } from "./grid.js";
import { machineView } from "./machine.js";
import { operationsView } from "./operations.js";

const [main, nav] = ["main", "nav"].map((tag) => document.querySelector(tag));
const element = (id) => document.getElementById(id);
let [view, signedIn] = [new AbortController(), new AbortController()];

function setSession({ role = null, roles = {}, who }) {
  Object.assign(session, { role, roles });
  nav.hidden = element("sign-out").hidden = !role;
  element("who").textContent = role ? `${who.replaceAll('"', "")} · ${role}` : "";
  element("offline").hidden = true;
  fill(element("toasts"));
  view.abort();
  signedIn.abort();
  signedIn = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

function showSignIn(problem) {
  setSession({});
  board.machines.clear();
  board.loaded = false;
  document.title = "Sign in · rackboot";
  const steps = prose("Run `rackboot ui` on the server, or anywhere with a client certificate, and open the link that it prints.");
  fill(main, h("div.empty", h("h1", "Sign in"), problem && h("p.problem", { role: "alert" }, sentence(problem)), h("p", steps)));
}

async function start() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  let problem;
  if (code) {
    history.replaceState(null, "", "#/");
    try {
      localStorage.setItem("proof", (await call("session", { body: { code } })).proof);
    } catch (error) {
      problem = error.message;
    }
  }
  try {
    setSession(await call("session"));
  } catch (error) {
    return showSignIn(problem ?? (error.status !== 401 && error.message));
  }
  if (problem) toast(problem, true);
  followBoard(signedIn.signal);
  route();
}

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function route() {
  view.abort();
  view = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const [, page, name = ""] = location.hash.split("/").map(decode);
  const views = new Map([
    ["machine", [name, machineView]],
    ["operations", ["Operations", operationsView, "#/operations"]],
    ["discovered", ["Discovered", discoveredView, "#/discovered"]],
    ["catalog", ["Catalog", catalogView, "#/catalog"]],
  ]);
  const [title, show, tab = "#/"] = views.get(page) ?? ["Machines", gridView];
  document.title = `${title} · rackboot`;
  for (const link of nav.children) link.ariaCurrent = link.hash === tab ? "page" : null;
  fill(main, show(view.signal, name));
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", () => {
  if (location.hash.startsWith("#code=")) start();
  else if (session.role) route();
});

addEventListener("keydown", (event) => {
  const search = main.querySelector(".search");
  if (event.key !== "/" || !search || event.target.closest("input, textarea, dialog")) return;
  event.preventDefault();
  search.select();
});

news.addEventListener("signed-out", () => showSignIn("your session has ended."));

news.addEventListener("offline", ({ detail }) => {
  fill(element("offline"), prose(`This may be out of date: ${detail}. Trying again…`)).hidden = false;
  main.classList.add("lost");
});

news.addEventListener("board", ({ detail }) => {
  const [banner, fault] = [element("offline"), detail.state_fault];
  const text = fault ? `The server cannot store anything: ${fault}.` : "";
  // An alert is read aloud each time that it changes.
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !fault;
  main.classList.remove("lost");
  let [discovered, operations] = [0, 0];
  for (const machine of board.machines.values()) {
    discovered += !machine.declared;
    operations += Boolean(machine.operation);
  }
  element("operation-count").textContent = operations ? number(operations) : "";
  element("discovered-count").textContent = discovered ? number(discovered) : "";
  element("fault-count").textContent = board.faults ? number(board.faults) : "";
});

element("sign-out").addEventListener("click", async () => {
  // Without its proof the cookie is worthless, even if the server cannot be told.
  await call("session", { method: "DELETE" }).catch(() => {});
  localStorage.removeItem("proof");
  news.dispatchEvent(new Event("signed-out"));
  showSignIn();
});

// Tabs share one cookie, so a link that is opened in another changes this one's role too.
addEventListener("storage", ({ key, newValue }) => key === "proof" && newValue && start());

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
element("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = other === system ? "" : other;
  localStorage.setItem("theme", root.dataset.theme);
});

start();
