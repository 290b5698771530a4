/** Text that is opened as a program. If it does not open, it waits under Open to be corrected. */

import { signal } from "@preact/signals";
import { isRevisionOf } from "../plan/written";
import { isJson, openText } from "./opening";
import { examples, request, title } from "./store";

export const isOpenMenuShown = signal(false);
export const textToOpen = signal("");

export async function openPasted(text: string): Promise<void> {
  if (await openText(text)) return;
  textToOpen.value = text;
  isOpenMenuShown.value = true;
}

const isWholeScript = (text: string) => /\bdef \w+\(/.test(text) && /\breturn\b/.test(text);

/** Whether text that replaces all of the script is another program, which must not inherit its name, rules and sizes. */
export function isAnotherProgram(text: string): boolean {
  if (isJson(text)) return true;
  const isExample = examples.value.some((example) => example.title === title.value);
  return isWholeScript(text) && (isExample || !request.value || !isRevisionOf(request.value, text));
}
