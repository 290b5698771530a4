"""The plan as a report for a design review."""

import re
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import TypeVar, cast

from axiscope.documents.plans import Move, Plan
from axiscope.export.blocks import blocks_of, chunks, counts_of, splitting
from axiscope.export.subject import Export, Subject
from axiscope.export.text import key_of, printable
from axiscope.prediction.hardware import title_of
from axiscope.system.wording import byte_size, format_seconds, format_share

Item = TypeVar("Item")


def _code(text: str) -> str:
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " if len(fence) > 1 or text != text.strip() else ""
    return f"{fence}{gap}{text}{gap}{fence}" if text else ""


def _plain(text: str) -> str:
    """Brackets stay, for `S[0]`. They make no link once the parenthesis after them is escaped."""
    return re.sub(r"[\\`*<&~$@]|(?<=\])[(:]|:(?=//)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ([str(cell).replace("|", "\\|") for cell in row] for row in (head, ["---"] * len(head), *rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _repeats(items: Iterable[tuple[str, Item]], look: Callable[[Item], object]) -> list[tuple[str, int, Item]]:
    """For the named items that look alike in each layer: a name, their number, and the first of them."""
    groups: dict[tuple[str, str], list[tuple[str, Item]]] = {}
    for name, item in items:
        groups.setdefault((key_of(name), repr(look(item))), []).append((name, item))
    return [
        (_code(key_of(name) if others else name), 1 + len(others), first) for (name, first), *others in groups.values()
    ]


class _Report:
    def __init__(self, subject: Subject, plan: Plan) -> None:
        self._subject, self._plan = subject, plan
        names = [*self._plan["tensors"], *(name for mesh in subject.meshes for name in mesh.names)]
        names += [*self._plan["dims"], *(rule["pattern"] for rule in self._plan["rules"] + self._plan["device_rules"])]
        self._has_backticks = any("`" in name for name in names)

    def _sentence(self, text: str) -> str:
        """Our messages put names in backticks. Where a name has one of its own, they no longer pair up."""
        parts = text.split("`")
        if self._has_backticks or len(parts) % 2 == 0 or "``" in text:
            return _plain(text)
        return "".join(_code(part) if number % 2 else _plain(part) for number, part in enumerate(parts))

    def text(self, notes: Sequence[str]) -> str:
        plan = self._plan
        sections: dict[str, str] = {
            "Setting": self._setting(),
            "Totals": self._totals(),
            "Rules": self._rules(),
            "Inputs, weights and outputs": self._tensors(),
            "Collectives": self._moves(plan["collectives"]) or "There are none.",
            "Transfers": self._moves(plan["transfers"]),
            "Diagnostics": self._list(f"{note['severity'].title()}: {note['message']}" for note in plan["diagnostics"]),
            "Suggestions": self._list(suggestion["message"] for suggestion in plan["suggestions"]),
            "Notes": self._list(notes),
        }
        return "# Sharding plan\n" + "".join(f"\n## {title}\n\n{body}\n" for title, body in sections.items() if body)

    def _list(self, sentences: Iterable[str]) -> str:
        return "\n".join(f"- {self._sentence(sentence)}" for sentence in sentences)

    def _setting(self) -> str:
        plan, model, hardware = self._plan, self._plan["model"], self._plan["hardware"]
        program = f"{len(plan['tensors']):,} tensors, of which {len(plan['weights']):,} are weights"
        if model:
            program = f"{model['type']}, with {model['layers']} layers and {model['parameters']:,} parameters"
        rows = [("Program", program)]
        rows += self._workload()
        rows += [("Dimension", _code(f"{name} = {size}")) for name, size in plan["dims"].items()]
        for number, mesh in enumerate(self._subject.meshes):
            run = range(mesh.devices[0], mesh.devices[0] + mesh.size)
            ids = f"{run[0]} to {run[-1]}" if mesh.devices == tuple(run) and run[1:] else str(list(mesh.devices))[1:-1]
            rows.append((f"Mesh {number}", f"{_code(str(mesh))} on device{'s' * (mesh.size > 1)} {ids}"))
        rows.append(("Hardware", _plain(title_of(hardware["name"]))))
        figures = f"{hardware['flops'] / 1e12:.4g} TFLOP/s, {byte_size(int(hardware['memory_bytes']))} of memory"
        rows.append(("Each device", f"{figures}, links of {hardware['link_bandwidth'] / 1e9:.4g} GB/s"))
        return _table(("What", "Is"), rows)

    def _workload(self) -> list[tuple[str, str]]:
        plan, workload = self._plan, self._plan["workload"]
        if not plan["training"]:
            return []
        learners = f"{plan['training']['parameters']:,} parameters"
        if lora := workload["lora"]:
            learners += f", in LoRA adapters of rank {lora['rank']} on {', '.join(map(_code, lora['targets']))}"
        elif workload["trainable"]:
            learners += f", in {', '.join(map(_code, workload['trainable']))}"
        adamw = f"AdamW, with a learning rate of {workload['learning_rate']:g}"
        rows = [
            ("Workload", "One training step. The tensors' shapes are those of one microbatch"),
            ("Microbatches", f"{workload['microbatches']:,}"),
            ("Recomputation", workload["recompute"]),
            ("Optimizer", adamw if workload["optimizer"] == "adamw" else "none"),
            ("What learns", learners),
        ]
        if plan["parallel"] and (degrees := plan["parallel"]["degrees"]):
            rows += [("ZeRO stage", str(degrees["zero"]))] * (degrees["dp"] * degrees["cp"] > 1)
            runs = len(plan["parallel"]["layers"]) // degrees["pp"]
            schedule = _code(degrees["schedule"]) + f", with {runs} chunks on each stage" * (runs > 1)
            rows += [("Schedule", schedule)] * (degrees["pp"] > 1)
        return rows

    def _totals(self) -> str:
        plan, totals = self._plan, self._plan["totals"]
        moving = totals["exposed_seconds"]
        fits = "fits" if totals["fits"] else "**does not fit**"
        time, bound = format_seconds(totals["seconds"]), "At least " if plan["unpriced"] else ""
        without = f", without {', '.join(map(_code, plan['unpriced']))}" if bound else ""
        repeated = f", of which {totals['repeated_flops']:.4g} is repeated work" if totals["repeated_flops"] else ""
        rows = [
            (
                "Predicted time",
                f"{bound}{time}, of which {format_seconds(moving)} is spent waiting for communication{without}",
            ),
            ("Collectives", f"{len(plan['collectives']):,}"),
            ("Sent by the busiest device", byte_size(totals["sent_bytes"])),
            ("Weights on the fullest device", byte_size(totals["weight_bytes"])),
            ("Peak memory of the fullest device", f"{byte_size(totals['peak_bytes'])}, which {fits}"),
            ("Operations of the busiest device", f"{bound}{totals['flops']:.4g} FLOP{repeated}"),
        ]
        if plan["training"]:
            held = (f"{byte_size(cast(int, size))} {kind}" for kind, size in totals["memory"].items() if size)
            rows.insert(-1, ("Held at that peak", ", ".join(held)))
            rows += [("Pipeline bubble", format_share(totals["bubble"]))] * bool(totals["bubble"])
        return _table(("Figure", "Value"), rows)

    def _rules(self) -> str:
        rows = [(_code(rule["pattern"]), _code(rule["placement"]), rule["matches"]) for rule in self._plan["rules"]]
        rows += [
            (_code(rule["pattern"]), _code(rule["target"]), rule["matches"]) for rule in self._plan["device_rules"]
        ]
        return _table(("Rule", "Asks for", "Tensors"), rows) if rows else ""

    def _tensors(self) -> str:
        plan = self._plan
        names = dict.fromkeys([*plan["inputs"], *plan["weights"], *plan["outputs"]])
        items = ((name, (plan["tensors"][name], self._cut(name))) for name in names)
        look = itemgetter("dtype", "shape", "placement", "mesh")
        rows = (
            (
                name,
                count,
                f"{item['dtype']}{item['shape']}",
                _code(item["placement"]) + f" on mesh {item['mesh']}" * (len(plan["meshes"]) > 1) + cut,
                f"{item['local_shape']}, {byte_size(item['local_bytes'])}",
            )
            for name, count, (item, cut) in _repeats(items, lambda pair: (look(pair[0]), pair[1]))
        )
        return _table(("Tensor", "Count", "Type", "Placement", "Largest share"), rows)

    def _cut(self, name: str) -> str:
        """A remark on any axis whose cut a reader would not expect from its placement."""
        tensor, remarks = self._subject.partition.tensors[self._subject.program.graph.by_name[name]], ""
        for axis, positions in splitting(tensor).items():
            blocks = blocks_of(tensor, positions)
            if blocks != chunks(tensor.type.shape[axis], counts_of(tensor, positions)):
                held = [" ".join(f"{start}:{stop}" for start, stop in block) or "nothing" for block in blocks]
                is_short = 0 < sum(map(len, held)) <= 200
                remarks += f"; axis {axis} is cut " + (f"into {', '.join(held)}" if is_short else "in many pieces")
        return remarks

    def _moves(self, moves: Sequence[Move]) -> str:
        fields = itemgetter("kind", "phase", "mesh_axes", "before", "after", "sent_bytes", "seconds")
        trains = self._plan["training"] is not None

        def look(move: Move) -> object:
            return fields(move), move.get("part")

        rows = (
            (
                move["kind"] + (f" of its {move['part']['name']}" if "part" in move else ""),
                name,
                count,
                *([move["phase"], move["repeats"]] if trains else []),
                ", ".join(map(_code, move["mesh_axes"])),
                f"{_code(move['before'])} to {_code(move['after'])}",
                byte_size(move["sent_bytes"] // move["repeats"]),
                format_seconds(move["seconds"] / move["repeats"]),
                self._sentence(move["why"]),
            )
            for name, count, move in _repeats(((move["tensor"], move) for move in moves), look)
        )
        when = ("Phase", "Repeats in a step") if trains else ()
        head = ("Kind", "Tensor", "Count", *when, "Over", "Change", "Each sends", "Each takes", "Cause of the first")
        return _table(head, rows) if moves else ""


def write_markdown(subject: Subject) -> Export:
    plan = subject.document()
    notes = (subject.layout_note, plan["trust"]["message"])
    return Export("plan.md", "text/markdown", _Report(subject, plan).text(notes), notes)
