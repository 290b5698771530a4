"""Colours for axis groups, chosen as the page chooses them."""

from collections import Counter, defaultdict

from axiscope.system.wording import every_layer
from axiscope_web.pictures.drawings.canvas import HUES, Json


def assign_hues(plan: Json) -> dict[int, int]:
    """The same group of every layer is one family, with one hue. Families that meet at an op differ if they can."""
    tensors = plan["tensors"]
    family_of: dict[int, str] = {}
    sizes: Counter[str] = Counter()
    for name in plan["order"]:
        for axis, group in enumerate(tensors[name]["groups"]):
            if group is not None:
                sizes[family_of.setdefault(group, f"{axis} {every_layer(name)}")] += 1
    neighbours: dict[str, set[str]] = defaultdict(set)
    for name, tensor in tensors.items():
        groups = {group for each in (name, *tensor["operands"]) for group in tensors[each]["groups"]}
        meeting = {family_of[group] for group in groups if group is not None}
        for family in meeting:
            neighbours[family] |= meeting
    hues: dict[str, int] = {}
    uses = [0] * len(HUES)
    for family, size in sizes.most_common():
        taken = {hues.get(other) for other in neighbours[family]}
        _, _, hues[family] = min((hue in taken, used, hue) for hue, used in enumerate(uses))
        uses[hues[family]] += size
    return {group: hues[family] for group, family in family_of.items()}
