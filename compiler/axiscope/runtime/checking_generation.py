"""Checks decoding: continues a prompt, and compares each token's logits with the unsharded model's, with no cache."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from axiscope.documents.runs import GeneratedToken, Generation
from axiscope.documents.workloads import DEFAULT_TOKENS
from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Graph, Node, Program
from axiscope.ir.types import DTYPES, Array, working_dtype
from axiscope.ops.reference import evaluate_graph
from axiscope.runtime.checking import Check, Parameters, Report, Verdict, finite
from axiscope.runtime.engine import Outcome, Progress, Run
from axiscope.runtime.generation import checked_prompts, step_inputs
from axiscope.runtime.rounding import unrounded
from axiscope.runtime.tolerances import Distance, compare
from axiscope.sharding.legalize import ShardedProgram

MADE_UP_TOKENS = 8
NOISE_MARGIN = 2
SHOWN_CHARACTERS = 200  # of the text so far, in a report of progress
_NARROW = (
    "Narrow types round differently in each order of work, so a token's logits may differ from the reference by "
    "twice what rounding moves the reference itself. For a tight comparison, use float32."
)


class GenerationCheck(Check):
    def __init__(
        self, program: Program, sharded: ShardedProgram, start: Callable[[bool, Progress], Run], count: int | None
    ) -> None:
        super().__init__(program, sharded, start)
        assert program.model is not None
        self._model, self._count, self._has_text = program.model, count or 0, False
        self._prompts, self._tokens, self._logits = np.empty(0), list[Array](), list[Array]()
        self._seconds, self._shown = list[float](), list[GeneratedToken]()

    def run(self, given: Mapping[str, Array], prompt: str | None, engine: str, progress: Progress) -> Report:
        ids, self._has_text = self._ids(given, prompt), prompt is not None
        length = checked_prompts(self._program, ids, self._count or 1).shape[1]
        self._count = self._count or min(DEFAULT_TOKENS, self._program.dimensions["context"] - length)
        self._prompts = np.asarray(ids, np.int64)
        report = super().run({}, None, engine, progress)
        first, *later = self._seconds
        generation: Generation = {
            "prompt": prompt,
            "prompt_tokens": length,
            "text": self._text() if self._has_text else None,
            "tokens": self._shown,
            "first_token_seconds": first,
            "token_seconds": float(np.median(later)) if later else None,
        }
        summary = report.to_json()
        summary["generated_inputs"] = [] if given or self._has_text else ["input_ids"]
        summary["generation"] = generation
        return Report({**report.arrays, "tokens": np.stack(self._tokens, axis=1)}, summary)

    def _ids(self, given: Mapping[str, Array], prompt: str | None) -> Array:
        batch, context = self._program.dimensions["batch"], self._program.dimensions["context"]
        if prompt is not None and given:
            raise AxiscopeError("Give a prompt or inputs, and not both.")
        if prompt is not None:
            return np.tile(self._model.tokens(prompt), (batch, 1))
        if given and set(given) != {"input_ids"}:
            raise AxiscopeError("A check of `decode` takes only `input_ids`, which holds prompts as [batch, length].")
        length = max(min(MADE_UP_TOKENS, context - (self._count or context // 2)), 1)
        vocabulary = self._program.graph.outputs[0].type.shape[-1]
        return given["input_ids"] if given else np.random.default_rng(0).integers(0, vocabulary, (batch, length))

    def _text(self) -> str:
        return self._model.continuation(self._prompts[0].tolist(), [int(tokens[0]) for tokens in self._tokens])

    def _execute(self, run: Run, arrays: Mapping[Node, Array], progress: Progress) -> tuple[Outcome, float]:
        """The logits of all the new tokens, and the events of the last step, which it takes once more to time them."""
        steps = run.greedy(self._prompts)
        for number in range(1, self._count + 1):
            start = time.perf_counter()
            tokens, logits = next(steps)
            self._seconds.append(time.perf_counter() - start)
            self._tokens.append(tokens)
            self._logits.append(logits)
            text = f": {self._text()[-SHOWN_CHARACTERS:]}" if self._has_text else ""
            progress(0.65 + 0.1 * number / self._count, f"Token {number} of {self._count}{text}")
        fed, start = self._fed(), time.perf_counter()
        events = run.execute(step_inputs(fed[:, -1], fed.shape[1] - 1), timed=True).events
        return Outcome([np.stack(self._logits, axis=1)], events), time.perf_counter() - start

    def _fed(self) -> Array:
        return np.column_stack([self._prompts, *self._tokens[:-1]])

    def _judge(
        self, results: Sequence[Array], arrays: Mapping[Node, Array], notes: list[str], progress: Progress
    ) -> Verdict:
        """The reference reads the run's own tokens, so a close choice that goes the other way spoils no later one."""
        (got,), (output,) = results, self._program.graph.outputs
        references = [logits[:, -self._count :] for logits in self._references()]
        noise = NOISE_MARGIN * compare(references[0], references[-1], 0).error
        notes += [_NARROW] * (len(references) > 1)
        distances = []
        for number, tokens in enumerate(self._tokens):
            error, usual = min(compare(got[:, number], each[:, number], self._relative) for each in references)
            distances.append(distance := Distance(error, max(usual, finite(noise) or 0)))
            token, expected = int(tokens[0]), int(references[0][0, number].argmax())
            self._shown.append(
                {
                    "id": token,
                    "token": self._model.text_of(token) if self._has_text else None,
                    "reference_id": expected,
                    "reference_token": self._model.text_of(expected) if self._has_text else None,
                    "max_error": finite(error),
                    "tolerance": distance.allowed,
                    "matches": distance.matches,
                }
            )
        worst = max(distances, key=lambda each: (not each.matches, each.error))
        logits = replace(output, type=output.type._replace(shape=got.shape))
        return Verdict(worst.matches, [logits], [worst], [worst], {logits: worst})

    def _references(self) -> Iterator[Array]:
        """The logits of the whole text in the plan's types and then, if any of those is narrow, in float32."""
        fed, own = self._fed(), self._program.graph
        graph = self._model.without_cache(fed.shape[1])
        stored = {node: self._program.stored[own.by_name[node.name]] for node in graph.with_role("weight")}
        arrays = Parameters(Program(graph, stored=stored), {graph.by_name["input_ids"]: fed})
        writes = [node for node in own.nodes if node.replaces and node.type.dtype != node.operands[1].type.dtype]
        cached = {source: node.type.dtype for node in writes for source in _in(graph, node.operands[1])}

        def as_cached(node: Node, value: Array) -> Array:
            self._loads.count(node, value)
            return value.astype(DTYPES[cached[node]]).astype(value.dtype) if node in cached else value

        yield evaluate_graph(graph, arrays, as_cached)[0]
        if cached or graph.outputs[0].type.dtype != working_dtype(graph.outputs[0].type.dtype):
            yield evaluate_graph(unrounded(graph)[0], arrays)[0]


def _in(graph: Graph, node: Node) -> list[Node]:
    """The tensor of that name in another graph, or else those that it is put together from."""
    if node.name in graph.by_name:
        return [graph.by_name[node.name]]
    return [source for operand in node.operands for source in _in(graph, operand)]
