"""Says placements as rules that a person can read: a glob for each family, less what propagation makes needless."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from axiscope.ir.graph import Graph, Node
from axiscope.ir.placement import Placement
from axiscope.search.shortening import Folding
from axiscope.sharding.annotations import Rules, matching

Groups = Sequence[Rules]  # each group of rules stays or goes as one
FEW_RULES = 20


class Wording:
    def __init__(self, graph: Graph, folding: Folding) -> None:
        self._matches = cache(lambda pattern: frozenset(matching(graph, pattern)))
        members = {family: frozenset(nodes) for family, nodes in folding.members.items()}
        globs = {family: list(_globs([node.name for node in nodes])) for family, nodes in folding.members.items()}
        exact = {
            family: [glob]
            for family in members
            if (glob := next((glob for glob in globs[family] if self._matches(glob) == members[family]), None))
        }
        named = frozenset[Node]().union(*(members[family] for family in exact))
        # A `*` runs over dots, so `layers.*.output` also matches what is inside a layer. Later rules put that right.
        broad = {
            family: globs[family][-1:]
            for family in members
            if family not in exact and self._matches(globs[family][-1]) <= named | members[family]
        }
        self._patterns = broad | {
            family: exact.get(family) or [node.name for node in nodes]
            for family, nodes in folding.members.items()
            if family not in broad
        }
        self._broad = {glob for (glob,) in broad.values()}
        self._place = {node: place for place, node in enumerate(graph.nodes)}

    def rules(self, placements: Mapping[Node, Placement]) -> Groups:
        return [[(glob, placements[family]) for glob in globs] for family, globs in self._patterns.items()]

    def shortened(self, groups: Groups, is_as_good: Callable[[Groups], bool]) -> Groups:
        """Drops groups by halves. A split weight or input keeps its rule, which reads well, unless there are many."""

        def worth(number: int) -> tuple[bool, bool, bool, int]:
            glob, placement = groups[number][0]
            node = min(self._matches(glob), key=self._place.__getitem__)
            is_plain = len(groups[number]) == 1 and glob not in self._broad
            splits = any(isinstance(entry, int) for entry in placement.entries)
            return is_plain and splits and node.role != "activation", is_plain, splits, -self._place[node]

        def drop(numbers: list[int]) -> None:
            if numbers and is_as_good([groups[number] for number in sorted(kept.difference(numbers))]):
                kept.difference_update(numbers)
            elif len(numbers) > 1:
                drop(numbers[: len(numbers) // 2])
                drop(numbers[len(numbers) // 2 :])

        kept = set(range(len(groups)))
        for _ in range(2):  # a rule may have been needed only to offset another
            drop([number for number in sorted(kept, key=worth) if not worth(number)[0]])
        if sum(len(groups[number]) for number in kept) > FEW_RULES:
            drop(sorted(kept, key=worth))
        return [groups[number] for number in sorted(kept)]


def _shared_start(names: list[str]) -> str:
    """It never ends inside a layer's number."""
    same = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in same).rstrip("0123456789")


def _globs(names: list[str]) -> Iterator[str]:
    """Patterns that match all the names, the shortest first. The last one is the narrowest."""
    if len(names) == 1:
        yield names[0]
        return
    start = _shared_start(names)
    ending = _shared_start([name[len(start) :][::-1] for name in names])[::-1]
    yield from (f"*{ending[mark.start() :]}" for mark in reversed(list(re.finditer(r"[./]", ending))))
    yield f"{start}*{ending}"
