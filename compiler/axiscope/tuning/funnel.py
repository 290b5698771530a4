"""Counts the candidates that enter each stage of tuning, those that it refuses, and its time."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from axiscope.documents.searches import TuningStage
from axiscope.errors import AxiscopeError

Item = TypeVar("Item")
SHOWN_REASONS = 6


@dataclass
class Stage:
    candidates: int = 0
    seconds: float = 0.0
    reasons: Counter[str] = field(default_factory=Counter)


class Funnel:
    def __init__(self, names: Iterable[str]) -> None:
        self.stages = {name: Stage() for name in names}

    def attempt(self, name: str, work: Callable[[], Item]) -> Item | None:
        """None if the stage refuses."""
        stage, start = self.stages[name], time.perf_counter()
        stage.candidates += 1
        try:
            return work()
        except AxiscopeError as error:
            stage.reasons[error.message.removeprefix("This schedule is not legal: ")] += 1
            return None
        finally:
            stage.seconds += time.perf_counter() - start

    def to_json(self) -> list[TuningStage]:
        return [
            {
                "name": name,
                "candidates": stage.candidates,
                "refused": stage.reasons.total(),
                "seconds": stage.seconds,
                "reasons": dict(stage.reasons.most_common(SHOWN_REASONS)),
            }
            for name, stage in self.stages.items()
        ]
