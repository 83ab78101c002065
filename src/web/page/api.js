// Calling the server, and the copy of its board that every view reads.

const ROLES = ["read-only", "operator", "admin"];
const POLL_MS = 1000;

export const session = { role: null, roles: {} };

export const may = (role) => ROLES.indexOf(session.role) >= ROLES.indexOf(role);

/** Fires "board", "offline" and "signed-out". */
export const news = new EventTarget();

const tell = (name, detail) => news.dispatchEvent(new CustomEvent(name, { detail }));

export async function request(path, { body, method = body ? "POST" : "GET", signal } = {}) {
  const headers = { "X-Rackboot-CSRF": localStorage.getItem("proof") ?? "" };
  const response = await fetch(`api/${path}`, { method, headers, signal, body: body && JSON.stringify(body) }).catch((error) => {
    throw signal?.aborted ? error : new Error("the server does not answer");
  });
  if (response.ok) return response;
  if (response.status === 401 && session.role) tell("signed-out");
  const { error = `the server answered ${response.status}` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error), { status: response.status });
}

export const call = async (path, options) => (await request(path, options)).json();

export const query = (path, parameters) => `${path}?${new URLSearchParams(parameters)}`;

/** Runs `step` until `signal` ends it, but not while the tab is hidden. If it returns true, at once. */
export async function poll(signal, step) {
  while (!signal.aborted) {
    const again = !document.hidden && (await step());
    await new Promise((wake) => setTimeout(wake, again ? 100 : POLL_MS));
  }
}

export const board = { machines: new Map(), faults: 0, loaded: false };

export function followBoard(signal) {
  let since = 0;
  poll(signal, async () => {
    let changes;
    try {
      // A server that has hung must not look like a rack in which nothing happens.
      changes = await call(query("board", { since }), { signal: AbortSignal.any([signal, AbortSignal.timeout(30e3)]) });
    } catch (error) {
      if (!signal.aborted) tell("offline", error.status ? error.message : "the server does not answer");
      return false;
    }
    if (changes.whole) board.machines.clear();
    for (const name of changes.removed) board.machines.delete(name);
    // The views lay themselves out again after a removal too.
    changes.whole ||= changes.removed.length > 0;
    for (const machine of changes.machines) board.machines.set(machine.name, machine);
    Object.assign(board, { faults: changes.faults, digest: changes.faults_digest, catalog: changes.catalog, loaded: true });
    since = changes.version;
    tell("board", changes);
    return changes.behind;
  });
}
