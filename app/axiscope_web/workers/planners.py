"""The warm processes that plan requests, so that no program can stall the web process or fill its memory."""

import itertools
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from werkzeug.exceptions import ServiceUnavailable

from axiscope_web.settings import Settings
from axiscope_web.workers import answers
from axiscope_web.workers.answers import Question
from axiscope_web.workers.worker import Bounds, Worker
from axiscope_web.workers.worker_loop import Result

QUESTIONS_PER_PROCESS = 1000  # the compiler's caches of expressions and forms only grow
PATIENCE_SECONDS = 2
MAX_WAITING = 4  # behind questions that have run for longer than that. Each holds one of the server's threads


@dataclass(eq=False)
class _Planner:
    worker: Worker
    keys: deque[str] = field(default_factory=lambda: deque(maxlen=answers.KEPT_PLANS))  # of the plans that it has
    question: Question[Any] | None = None
    since: float = 0


class Planners:
    """A question goes to a free planner that has its plan, or else to the first free one, whose caches are warmest.

    If that plan is in use just now, it waits a moment. Clients with no token always leave one planner to the others.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._planners = [
            _Planner(Worker("axiscope-planner", QUESTIONS_PER_PROCESS, settings, answers.prepare))
            for _ in range(settings.planners)
        ]
        self._changed = threading.Condition()
        self._waiting: dict[object, Question[Any]] = {}  # in the order of arrival
        self._closed = threading.Event()

    def start(self) -> None:
        """Fork the planners. Only a process with one thread may call this; otherwise each is spawned when needed."""
        answers.prepare()
        for planner in self._planners:
            planner.worker.start(fork=True)

    def ask(self, question: Question[Result], *, reads_weights: bool = False) -> Result | None:
        """As `Worker.run`. Downloads and weights take the time of a job, and weights its memory too."""
        downloads = question.may_download and any(map(answers.is_on_hub, question.requests))
        seconds = self._settings.limit("max_job_seconds" if downloads or reads_weights else "max_plan_seconds")
        memory = self._settings.limit("max_job_memory_bytes" if reads_weights else "max_plan_memory_bytes")
        planner = self._take(question)
        try:
            return planner.worker.run(question, Bounds("Planning", seconds, memory), self._closed)
        finally:
            self._give_back(planner, question)

    def close(self) -> None:
        self._closed.set()
        with self._changed:
            self._changed.notify_all()
            self._changed.wait_for(lambda: not any(planner.question for planner in self._planners))
            for planner in self._planners:
                planner.worker.close()

    def _take(self, question: Question[Any]) -> _Planner:
        ticket, deadline = object(), time.monotonic() + self._settings.max_plan_seconds
        with self._changed:
            self._waiting[ticket] = question
            try:
                while not self._closed.is_set():
                    if chosen := self._turn_of(ticket, deadline):
                        chosen.question, chosen.since = question, time.monotonic()
                        return chosen
                    self._changed.wait(PATIENCE_SECONDS / 4)
            finally:
                del self._waiting[ticket]
                self._changed.notify_all()
        raise ServiceUnavailable("The server is stopping.", retry_after=5)

    def _turn_of(self, ticket: object, deadline: float) -> _Planner | None:
        """A free planner that no earlier question is waiting for."""
        question, now = self._waiting[ticket], time.monotonic()
        earlier = [
            self._waiting[other] for other in itertools.takewhile(lambda each: each is not ticket, self._waiting)
        ]
        candidates, claimed = (
            self._candidates(question),
            {each for other in earlier for each in self._candidates(other)},
        )
        if free := [planner for planner in candidates if planner.question is None and planner not in claimed]:
            return max(free, key=lambda planner: (planner.worker.is_alive, len({*question.keys} & {*planner.keys})))
        is_stalled = all(planner.question and now - planner.since > PATIENCE_SECONDS for planner in candidates)
        ahead = sum(other.may_download == question.may_download for other in earlier)
        if now > deadline or (is_stalled and ahead >= MAX_WAITING):
            limit = self._settings.limit("planners")
            raise ServiceUnavailable(f"The server's {limit} planners are busy.", retry_after=2)
        return None

    def _candidates(self, question: Question[Any]) -> list[_Planner]:
        """The planners of which a question takes the next that is free."""
        keys, is_trusted = set(question.keys), question.may_download
        busy = {planner: planner.question for planner in self._planners if planner.question}
        making = [planner for planner, asked in busy.items() if keys == set(asked.keys)]
        if making and time.monotonic() - min(planner.since for planner in making) < PATIENCE_SECONDS:
            return making
        with_strangers = [planner for planner, asked in busy.items() if not asked.may_download]
        return self._planners if is_trusted or len(with_strangers) < len(self._planners) - 1 else with_strangers

    def _give_back(self, planner: _Planner, question: Question[Any]) -> None:
        is_spent = not planner.worker.is_alive
        if is_spent and not self._closed.is_set():
            with suppress(OSError):  # its next question tries again, and reports the failure
                planner.worker.start()
        with self._changed:
            if is_spent:  # it goes last, since it has a second of imports ahead
                planner.keys.clear()
                self._planners.remove(planner)
                self._planners.append(planner)
            else:
                others = [key for key in planner.keys if key not in question.keys]
                planner.keys = deque([*others, *question.keys], answers.KEPT_PLANS)
            planner.question = None
            self._changed.notify_all()
