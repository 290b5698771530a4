/** How a call reaches the server, and how it fails. */

import { addressOf } from "./root";
import { askForToken, setToken, token, wasRefused } from "./token";

export const API = addressOf("api/v1");
/** A busy server is asked again without a word, this often, if it names a wait no longer than this. */
const PATIENCE = { attempts: 3, seconds: 3 };
/** The server refuses a model that it could not get from the hub, though the next attempt may get it. */
const HUB_FAILURE = /` cannot be fetched: /;

/** A refusal or a failure, worded for the user. */
export class Problem extends Error {
  readonly line?: number | null;
  readonly column?: number | null;
  /** Whether the same call might work later. */
  readonly isTransient?: boolean;
  /** Whether it is the server's load that is the cause. */
  readonly isBusy?: boolean;
  readonly needsToken?: boolean;
  /** Does again what failed. Only a problem that the page reports for an action of the user's has it. */
  retry?: () => unknown;

  constructor(message: string, details: Omit<Problem, keyof Error> = {}) {
    super(message);
    Object.assign(this, details);
  }

  static from(error: unknown): Problem {
    return error instanceof Problem ? error : new Problem(error instanceof Error ? error.message : String(error));
  }
}

export const pause = (milliseconds: number) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** The server's reply if it is a success, and else a `Problem` is thrown. It never asks the user anything. */
export async function send(path: string, options: RequestInit = {}, attempt = 1): Promise<Response> {
  const sent = token.peek();
  const headers = { ...options.headers, ...(sent && { Authorization: `Bearer ${sent}` }) };
  const response = await fetch(API + path, { ...options, headers }).catch(() => {
    throw new Problem("The server cannot be reached.", { isTransient: true });
  });
  if (response.ok) return response;
  const { status } = response;
  const { detail, line, column } = await response.json().catch(() => ({}));
  if (status === 401) {
    if (sent !== token.peek()) return send(path, options);
    if (sent) setToken(null, { isRefusal: true });
    const message = wasRefused.peek() ? "The server did not accept that token." : "This needs the server's token.";
    throw new Problem(message, { needsToken: true });
  }
  if (status !== 429 && status !== 503) {
    const isTransient = status >= 500 || HUB_FAILURE.test(detail ?? "");
    throw new Problem(detail ?? `The server answered ${status}.`, { line, column, isTransient });
  }
  const seconds = Number(response.headers.get("Retry-After") ?? Number.NaN);
  if (attempt < PATIENCE.attempts && seconds <= PATIENCE.seconds) {
    await pause(1000 * seconds);
    return send(path, options, attempt + 1);
  }
  const when = seconds > 1 ? `in about ${seconds} seconds` : "in a moment";
  const message = `The server is busy, and your work is safe. Try again ${when}.${detail ? `\n${detail}` : ""}`;
  throw new Problem(message, { isTransient: true, isBusy: true });
}

/**
 * Do what the user asked for. Should the server want its token, ask for that and do it again.
 * What the page loads by itself does not come through here, so that nobody is asked for merely looking.
 */
export async function withToken<Result>(action: () => Promise<Result>): Promise<Result> {
  try {
    return await action();
  } catch (error) {
    if (Problem.from(error).needsToken && (await askForToken())) return withToken(action);
    throw error;
  }
}
