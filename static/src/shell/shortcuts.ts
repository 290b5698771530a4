/** Keys that work anywhere on the page. */

import { redo, select, undo } from "../state/store";

export function onPageKey(event: KeyboardEvent): void {
  const target = event.target as Element;
  // Small fields keep the browser's own undo. The script has none but the store's.
  const isInField = target.matches("textarea, input:not([type=checkbox], [type=radio])");
  const key = event.key.toLowerCase();
  if (event.defaultPrevented || event.altKey) return;
  if (key === "escape") select(null);
  else if ((event.ctrlKey || event.metaKey) && !isInField && (key === "z" || key === "y")) {
    event.preventDefault();
    (key === "y" || event.shiftKey ? redo : undo)();
  } else if (key === "/" && !isInField && !target.closest(".editor")) {
    event.preventDefault();
    document.querySelector<HTMLInputElement>(".search input")?.focus();
  }
}
