/** Values kept in the browser. Each tab has its own, and a new tab starts from the last one written. */

export function recall<Value>(name: string): Value | null {
  const key = `axiscope.${name}`;
  try {
    return JSON.parse(sessionStorage.getItem(key) ?? localStorage.getItem(key) ?? "null");
  } catch {
    return null;
  }
}

export function remember(name: string, value: unknown): void {
  const text = JSON.stringify(value);
  try {
    for (const storage of [sessionStorage, localStorage]) storage.setItem(`axiscope.${name}`, text);
  } catch {
    // Storage is full or turned off. The page works without it.
  }
}
