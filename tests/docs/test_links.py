"""Every relative link in the manual leads to a file, and to a heading in it if it names one."""

import re
from collections import Counter

import pytest

from docs.pages import PAGES, ROOT, prose


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page.read_text()), re.MULTILINE)
    texts = (re.sub(r"\]\(.*?\)", "", heading) for heading in headings)
    counts = Counter(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in texts)
    return {f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)}


def links(page):
    """The file and the anchor of each one that stays in the repository."""
    text = re.sub(r"`[^`\n]*`", "", prose(page.read_text()))
    found = re.findall(r"\]\((?![a-z]+:)([^)#\s]*)(?:#([^)\s]*))?", text)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def broken_links(page):
    return [
        f"{file.name}#{anchor}".rstrip("#")
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    assert broken_links(page) == []


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    assert {page.name for page in PAGES} - {file.name for file, _ in links(readme)} == {readme.name}


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# One, `two`\n```sh\n# Comment\nx[0](y)\n```\n`a[0](b)` [fine](#one-two) [fine](page.md) [web](https://a.test)\n"
        "[no heading](#comment) ![no file](gone.png)\n"
    )
    assert broken_links(page) == ["page.md#comment", "gone.png"]
