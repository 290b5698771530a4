"""axe-core's serious findings, and the parts of a view that are too wide for it."""

from pathlib import Path

AXE = Path(__file__).parents[2] / "node_modules" / "axe-core" / "axe.min.js"
FINDINGS = """async ([part, rules]) => {
  const options = {resultTypes: ["violations"], preload: false, selectors: false, ...(rules && {runOnly: rules})};
  const {violations} = await axe.run(part, options);
  return violations.filter(({impact}) => ["serious", "critical"].includes(impact))
    .flatMap(({id, nodes}) => nodes.map(({html, failureSummary}) => `${id} at ${html}: ${failureSummary}`));
}"""
OVERFLOW = """view => [view, ...view.querySelectorAll(".report, .card, .stage, .table-scroller")]
  .filter(part => part.scrollWidth > part.clientWidth + 1).map(part => part.className)"""
# Only colours differ between the themes.
THEMES = {"light": None, "dark": ["color-contrast", "link-in-text-block"]}


def findings(explorer, part="html", themes=THEMES):
    """What axe-core finds in the elements that the selector `part` matches. Its time goes by their size."""
    if not explorer.page.evaluate("'axe' in window"):
        explorer.page.evaluate(AXE.read_text())
    found = []
    for theme, rules in themes.items():
        explorer.page.emulate_media(color_scheme=theme)
        found += [f"{theme}: {finding}" for finding in explorer.page.evaluate(FINDINGS, [part, rules])]
    return found
