"""What covers something else on the page, and what is cut off or sticks out sideways."""

CROWDING = """() => {
  // A canvas that is panned, and code, may run under what floats over them and past their edges.
  const ROAMING = ".world, .cm-editor, .chart-plot, .metro";
  const SCROLLS_SIDEWAYS = ".tabs, .totals-figures, .report nav, .cm-scroller, .axes-view, textarea";
  const CONTROLS = "button, input, select, textarea, progress, svg, .cm-editor, .chart-plot";
  const LAID_OVER = ".choice select, .file-picker input, .search kbd";
  const name = (element) => `<${element.localName} ${element.getAttribute("class") ?? ""}> `
    + (element.ariaLabel ?? element.textContent).slice(0, 40);
  const meet = (a, b) => ({left: Math.max(a.left, b.left), right: Math.min(a.right, b.right),
    top: Math.max(a.top, b.top), bottom: Math.min(a.bottom, b.bottom)});
  const isSolid = ({left, right, top, bottom}) => right - left > 2 && bottom - top > 2;
  const found = [], pieces = [];

  function add(element, rect, clip) {
    if (!isSolid(rect)) return;
    const {left, right, top, bottom} = clip.reach;
    if (rect.left < left - 2 || rect.right > right + 2 || rect.top < top - 2 || rect.bottom > bottom + 2)
      found.push(`${name(element)} is cut off`);
    if (isSolid(meet(rect, clip.sight))) pieces.push({element, rect: meet(rect, clip.sight)});
  }

  function visit(element, clip) {
    const style = getComputedStyle(element), box = element.getBoundingClientRect();
    if (!element.checkVisibility() && style.display !== "contents" || element.matches(LAID_OVER)) return;
    if (element.matches(CONTROLS)) add(element, box, clip);
    if (element.matches(`${ROAMING}, svg, select, textarea`)) return;
    if (style.overflowX !== "visible") {
      const [x, y] = [style.overflowX, style.overflowY].map((overflow) => overflow === "auto");
      const isWide = element.scrollWidth > element.clientWidth + 1;
      if (x && isWide && !element.matches(SCROLLS_SIDEWAYS)) found.push(`${name(element)} scrolls sideways`);
      if (y && box.height < 40 && element.scrollHeight > box.height + 8) found.push(`${name(element)} is squeezed`);
      add(element, box, {...clip, sight: {left: 0, right: 0}});
      const reach = meet(clip.reach, box);
      if (x || style.textOverflow === "ellipsis") Object.assign(reach, {left: -Infinity, right: Infinity});
      if (y) Object.assign(reach, {top: -Infinity, bottom: Infinity});
      clip = {reach, sight: meet(clip.sight, box)};
    }
    for (const child of element.childNodes) {
      if (child instanceof Element) visit(child, clip);
      else if (child.textContent.trim()) {
        const range = new Range();
        range.selectNode(child);
        for (const line of range.getClientRects()) add(element, line, clip);
      }
    }
  }

  const screen = {left: 0, top: 0, right: innerWidth, bottom: innerHeight};
  const opened = document.querySelector("dialog[open], .panel, .axis-menu, .total-source");
  visit(opened ?? document.querySelector("#page"), {reach: screen, sight: screen});
  pieces.forEach((a, index) => {
    for (const b of pieces.slice(0, index)) {
      const areKin = a.element.contains(b.element) || b.element.contains(a.element);
      if (!areKin && isSolid(meet(a.rect, b.rect))) found.push(`${name(a.element)} covers ${name(b.element)}`);
    }
  });
  return [...new Set(found)];
}"""


def crowding(explorer):
    """In the menu or dialog that is open, or else on the whole page."""
    return explorer.page.evaluate(CROWDING)
