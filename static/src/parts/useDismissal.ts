import type { RefObject } from "preact";
import { useLayoutEffect } from "preact/hooks";

const isInModal = ({ target }: Event) => target instanceof Element && target.closest("dialog") !== null;

/** While `isOpen`, dismiss on Escape, and on a click or focus outside the element. A modal over it changes nothing. */
export function useDismissal(
  root: RefObject<HTMLElement | null>,
  isOpen: boolean,
  dismiss: (byEscape: boolean) => void,
): void {
  useLayoutEffect(() => {
    if (!isOpen) return;
    const listeners = new AbortController();
    const options = { signal: listeners.signal, capture: true };
    const onElsewhere = (event: Event) => {
      if (!isInModal(event) && !root.current?.contains(event.target as Node)) dismiss(false);
    };
    const onKeyDown = (event: KeyboardEvent) => {
      if (event.key !== "Escape" || isInModal(event)) return;
      event.stopPropagation();
      dismiss(true);
    };
    document.addEventListener("pointerdown", onElsewhere, options);
    document.addEventListener("focusin", onElsewhere, options);
    document.addEventListener("keydown", onKeyDown, options);
    return () => listeners.abort();
  }, [isOpen]);
}
