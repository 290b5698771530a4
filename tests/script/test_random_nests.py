"""Random loop nests either mean what running them one step at a time gives, or are refused."""

import os
import random

import numpy as np
import pytest

from axiscope.errors import AxiscopeError
from script.scripts import nest, run

SHAPES = {"x": (4, 4), "row": (4,), "cell": (1,), "table": (4, 4), "out": (4, 4)}
COUNT = int(os.environ.get("AXISCOPE_TEST_NESTS", "600"))


class Memory:
    """A buffer that fails on a step outside it and on a read of what was never written."""

    def __init__(self, shape, values=None):
        self.shape, self.cells = shape, {} if values is None else {at: int(v) for at, v in np.ndenumerate(values)}

    def __getitem__(self, at):
        return self.cells[at if isinstance(at, tuple) else (at,)]

    def __setitem__(self, at, value):
        at = at if isinstance(at, tuple) else (at,)
        assert all(0 <= index < size for index, size in zip(at, self.shape, strict=True))
        self.cells[at] = (value + 2**63) % 2**64 - 2**63


class Writer:
    """Writes each nest twice: as a script, and as plain Python."""

    def __init__(self, seed):
        self.random, self.script, self.python = random.Random(seed), [], []
        self.ready = ["x", "x"]

    def line(self, depth, text, python=None):
        self.script.append("    " * depth + text)
        self.python.append("    " * depth + (python or text).replace("T.max", "max"))

    def index(self, loops):
        if not loops:
            return str(self.random.randrange(4))
        a, b = self.random.choice(loops), self.random.choice(loops)
        odd = [f"3 - {a}", f"({a} + 1) % 4", f"{a} // 2", f"{a} % 2", f"{a} + 1", f"{a} - 1", f"2 * {a}", "0", "2"]
        return self.random.choice([a] * 14 + odd + [f"2 * {a} + {b}", f"{a} + {b}"])

    def element(self, name, loops):
        if name == "cell":
            return "cell[0]"
        rank = len(SHAPES[name])
        if len(loops) >= rank and self.random.random() < 0.7:
            return f"{name}[{', '.join(loops[:rank])}]"
        return f"{name}[{', '.join(self.index(loops) for _ in range(rank))}]"

    def value(self, loops):
        terms = [self.element(self.random.choice(self.ready), loops), self.element("x", loops[::-1]), *loops[-1:]]
        return " + ".join(self.random.sample(terms, self.random.randint(1, 2)))

    def condition(self, loops):
        a, b = self.index(loops), self.index(loops)
        return self.random.choice([f"{a} == 0", f"{a} > 0", f"{a} < 2", f"{a} <= {b}", f"{self.value(loops)} > 0"])

    def store(self, depth, loops):
        name = self.random.choice(["out", "out", "row", "cell", "table"])
        target, value = self.element(name, loops), self.value(loops)
        updates = [f"{target} + {value}", f"T.max({value}, {target})", f"{target} - ({value})", f"2 * {target} + 1"]
        if loops and self.random.random() < 0.2:
            summed = self.random.sample(loops, self.random.randint(1, len(loops))) if len(loops) < 3 else loops[2:]
            self.line(depth, 'with T.sblock("update"):', "if True:")
            for loop in summed:
                self.line(depth + 1, f"v{loop} = T.axis.remap('R', [{loop}])", "pass")
            self.line(depth + 1, "with T.init():", "if " + " and ".join(f"{x} == first_{x}" for x in summed) + ":")
            self.line(depth + 2, f"{target} = {self.random.choice(['0', '5', self.value(loops)])}")
            self.line(depth + 1, f"{target} = {self.random.choice(updates)}")
        else:
            is_update = name in self.ready and self.random.random() < 0.5
            self.line(depth, f"{target} = {self.random.choice(updates) if is_update else value}")
        self.ready.append(name)

    def statements(self, depth, loops):
        for _ in range(self.random.choice([1, 1, 2, 2, 3] if loops else [1, 1, 2])):
            draw = self.random.random()
            if draw < (0.95, 0.55, 0.2, 0)[len(loops)]:
                loop = "ijk"[len(loops)]
                ends = self.random.choice(["0, 4"] * 7 + ["0, 2", "1, 4", "3, -1, -1", f"0, {self.index(loops)} + 1"])
                self.line(depth, f"for {loop} in range({ends}):")
                self.python.append("    " * (depth + 1) + f"first_{loop} = {ends[0]}")
                self.statements(depth + 1, [*loops, loop])
            elif draw > 0.85 and depth < 5:
                for header in [f"if {self.condition(loops)}:", "else:"][: self.random.randint(1, 2)]:
                    self.line(depth, header)
                    self.store(depth + 1, loops)
            else:
                self.store(depth, loops)

    def program(self):
        for name in ("row", "cell", "table"):
            scope = self.random.choice(["global", "local"])
            self.line(0, f'{name} = T.alloc_buffer({SHAPES[name]}, "int64", scope="{scope}")', "pass")
        for name in ("out", *self.random.sample(["row", "cell", "table"], self.random.randint(0, 3))):
            self.line(0, "for i in range(4):")
            self.line(1, "for j in range(4):")
            self.line(2, {"row": "row[i] = i", "cell": "cell[0] = 7"}.get(name, f"{name}[i, j] = x[j, i]"))
            self.ready.append(name)
        self.statements(0, [])
        for name in sorted(set(self.ready) - {"x", "out"}):
            if self.random.random() < 0.6:
                self.line(0, "for i in range(4):")
                self.line(1, "for j in range(4):")
                self.line(2, f"out[i, j] = 3 * out[i, j] + {self.element(name, ['i', 'j'])}")
        return "\n".join(self.script), "\n".join(self.python)


@pytest.mark.long
def test_an_accepted_nest_gives_what_its_steps_give():
    x = np.random.default_rng(0).integers(-50, 50, (4, 4))
    accepted = 0
    for seed in range(COUNT):
        script, python = Writer(seed).program()
        try:
            (result,) = run(nest(script, x, x=x), [x])
        except AxiscopeError as error:
            assert error.line and error.column, script
            continue
        memory = {name: Memory(shape, x if name == "x" else None) for name, shape in SHAPES.items()}
        try:
            exec(python, dict(memory))
        except (KeyError, AssertionError):
            raise AssertionError(f"This leaves its buffers or reads what is unwritten:\n{script}") from None
        assert result.tolist() == [[memory["out"][i, j] for j in range(4)] for i in range(4)], script
        accepted += 1
    assert accepted > COUNT // 10
