/** Small values kept in the browser. Each tab has its own, and a new tab starts from the last one written. */

import { STORAGE_NAME } from "../api/root";

const keyOf = (name: string) => `${STORAGE_NAME}.${name}`;

export const thisTab = () => sessionStorage;
export const allTabs = () => localStorage;
const BOTH = [thisTab, allTabs];

/** Null where storage is full or turned off. The page works without it. */
function attempt<Result>(action: () => Result): Result | null {
  try {
    return action();
  } catch {
    return null;
  }
}

export function recall<Value>(name: string, places = BOTH): Value | null {
  const read = (place: () => Storage) => attempt(() => JSON.parse(place().getItem(keyOf(name)) ?? "null"));
  return places.map(read).find((value) => value !== null) ?? null;
}

export function remember(name: string, value: unknown, places = BOTH): void {
  for (const place of places) attempt(() => place().setItem(keyOf(name), JSON.stringify(value)));
}

export function forget(name: string, places = BOTH): void {
  for (const place of places) attempt(() => place().removeItem(keyOf(name)));
}
