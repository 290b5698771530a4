/** Where the keyboard's focus goes when its element does, which would otherwise be back to the top of the page. */

const REGIONS = "[tabindex], [role=dialog], [role=tabpanel], dialog, form, nav, section, aside, header, footer, main";

/** The element that has the focus, and all that was around it. */
let held: { element: HTMLElement; ancestors: HTMLElement[] } | null = null;
let awaited: string | null = null;

const isUsable = (element: Element) => element.checkVisibility() && !element.matches(":disabled");

/** What tells a control from its neighbours, and is the same once it has been drawn anew. */
const identityOf = (element: HTMLElement) =>
  element.dataset.identity ?? element.ariaLabel ?? (element.getAttribute("title") || element.textContent);

export function keepFocus(): void {
  document.addEventListener("focusin", (event) => {
    const [element, ...ancestors] = event.composedPath().filter((it) => it instanceof Element) as HTMLElement[];
    held = element ? { element, ancestors } : null;
  });
  for (const type of ["keydown", "pointerdown"]) {
    document.addEventListener(type, () => (awaited = null), { capture: true });
  }
  const changes = { subtree: true, childList: true, attributeFilter: ["disabled", "open", "data-pane"] };
  new MutationObserver(restore).observe(document.body, changes);
}

/** Give the focus to the first that shows of these, as soon as one does, unless the user acts before. */
export function focusWhenShown(selector: string): void {
  awaited = selector;
}

function restore(): void {
  const wanted = awaited && [...document.querySelectorAll<HTMLElement>(awaited)].find(isUsable);
  if (wanted) {
    awaited = null;
    wanted.focus({ preventScroll: true });
  }
  if (!held || isUsable(held.element)) return;
  const { element, ancestors } = held;
  if (document.activeElement !== document.body && document.activeElement !== element) return;
  const region =
    ancestors.find((ancestor) => ancestor.matches(REGIONS) && isUsable(ancestor)) ?? document.querySelector("main");
  if (!region) return;
  const isSame = (other: HTMLElement) => identityOf(other) === identityOf(element) && isUsable(other);
  [...region.querySelectorAll<HTMLElement>(element.localName)].find(isSame)?.focus({ preventScroll: true });
  if (held.element === element) focusRegion(region);
}

/** Tab then goes on from there. Focusing some other control would let a second Enter press it. */
function focusRegion(region: HTMLElement): void {
  if (!region.hasAttribute("tabindex")) {
    region.tabIndex = -1;
    region.addEventListener("blur", () => region.removeAttribute("tabindex"), { once: true });
  }
  region.focus({ preventScroll: true });
}
