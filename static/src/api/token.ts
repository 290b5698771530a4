/** The token that a guarded server demands. It is kept in this browser, for all its tabs, and never in an address. */

import { signal } from "@preact/signals";
import { STORAGE_NAME } from "./root";

const KEY = `${STORAGE_NAME}.token`;

function stored(): string | null {
  try {
    return localStorage.getItem(KEY);
  } catch {
    return null;
  }
}

export const token = signal(stored());
/** Whether the server turned down the last token that it was sent. */
export const wasRefused = signal(false);

addEventListener("storage", ({ key }) => {
  if (key === KEY || key === null) token.value = stored();
});

export function setToken(given: string | null, { isRefusal = false } = {}): void {
  wasRefused.value = isRefusal;
  token.value = given;
  try {
    if (given) localStorage.setItem(KEY, given);
    else localStorage.removeItem(KEY);
  } catch {
    // Storage is turned off, so the token lasts as long as the page.
  }
}

/** While the user is being asked for the token, the way to answer. Null declines. */
export const answerQuestion = signal<((given: string | null) => void) | null>(null);
let question: Promise<boolean> | null = null;

/** Whether the user gave a token. Calls that come together share one question. */
export function askForToken(): Promise<boolean> {
  question ??= new Promise((resolve) => {
    answerQuestion.value = (given) => {
      question = null;
      answerQuestion.value = null;
      if (given) setToken(given);
      resolve(Boolean(given));
    };
  });
  return question;
}
