// @ts-check
// The gRPC calls that the page may make. Their messages are those of the .proto files, as JSON.

import { may, query, request, session } from "./api.js";

/** @typedef {Record<string, any>} Message */

/**
 * Gives each line of a reply as it comes.
 * @param {string} path
 * @param {Message} body
 * @param {AbortSignal} [signal]
 * @returns {AsyncGenerator<Message>}
 */
export async function* lines(path, body, signal) {
  const response = await request(path, /** @type {object} */ ({ body, signal }));
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; reader && !(chunk = await reader.read()).done; ) {
    const whole = (rest + chunk.value).split("\n");
    rest = whole.pop() ?? "";
    for (const line of whole.map((text) => JSON.parse(text))) {
      if (line.error) throw new Error(line.error);
      yield line;
    }
  }
}

/**
 * @param {string} method Such as "Fleet/Power".
 * @param {Message} body
 * @param {AbortSignal} [signal]
 * @returns {AsyncGenerator<Message>}
 */
export async function* stream(method, body, signal) {
  for await (const line of lines(query("call", { method }), body, signal)) yield line.reply;
}

/**
 * @param {string} method
 * @param {Message} body
 * @param {AbortSignal} [signal]
 * @returns {Promise<Message>}
 */
export async function rpc(method, body, signal) {
  for await (const reply of stream(method, body, signal)) return reply;
  throw new Error("the server gave no answer");
}

/**
 * Why the session may not do something, if it may not.
 * @param {string} action An action's name, or a call's.
 * @returns {string | undefined}
 */
export function lacks(action) {
  const role = /** @type {Record<string, string>} */ (session.roles)[action];
  return may(role) ? undefined : `This needs the ${role} role`;
}

/**
 * @param {unknown} error
 * @returns {string}
 */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
