"""The layouts of one request: the short plans that estimate them, and the whole plans that decide."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from axiscope.api.figures import totals_of
from axiscope.api.layout import lay_out
from axiscope.api.loading import load_program
from axiscope.api.planning import Plan, plan
from axiscope.api.request import pairs, parse_request
from axiscope.documents.parts import Json
from axiscope.documents.plans import Totals
from axiscope.documents.workloads import dims_for
from axiscope.errors import AxiscopeError
from axiscope.examples import inline_example
from axiscope.export.launch.frameworks import framework_named, job_refusal, refusal_of
from axiscope.frontends.hub import resolve_commit
from axiscope.frontends.huggingface import Model, Reading
from axiscope.ir.layers import family_of
from axiscope.ir.types import Array
from axiscope.prediction.repetition import find_repetition
from axiscope.search.layouts.cluster import Cluster
from axiscope.search.layouts.options import Candidate, parallel_of
from axiscope.search.layouts.ranking import rank
from axiscope.search.layouts.samples import Setting, sample_of
from axiscope.search.layouts.serving import Goal, Serving
from axiscope.search.layouts.training import Training
from axiscope.search.layouts.wording import Spending, spending_of
from axiscope.system.wording import count

LEAST_PLANS = 11
PLANNED_TENSORS = 20_000  # a small model gets more plans, up to about so many tensors between them
RETRIES = 2


class Planned(NamedTuple):
    candidate: Candidate
    request: Json
    totals: Totals
    first_token_seconds: float | None
    spending: Spending
    cost: float


class LayoutSpace:
    def __init__(self, request: Mapping[str, Any], framework: str | None) -> None:
        parse_request(request)
        given = inline_example(request)
        self.request = parsed = parse_request(given)
        self._kind, self.room = parsed.workload.kind, parsed.profile.memory_bytes - parsed.profile.reserve_bytes
        self._given = {name: value for name, value in given.items() if name not in ("mesh", "shard", "parallel")}
        self._imbalance = parsed.parallel.imbalance if parsed.parallel else 1
        program = load_program(parsed.program, parsed.dims, Reading(parsed.dtype, parsed.workload, parsed.quantization))
        if not isinstance(program.model, Model):
            raise AxiscopeError(
                "`layouts` is for a language model's config or checkpoint. For this program, search over rules."
            )
        if self._kind == "train" and "batch" not in parsed.dims:
            raise AxiscopeError("Give the global `batch` in `dims`, since layouts are compared on the same step.")
        self._model, self._dims = program.model.architecture, dict(program.dimensions)
        self._itemsize = program.graph.outputs[0].type.itemsize
        tensors = len(program.graph.nodes) * (4 if self._kind == "train" else 1)
        self._most_plans = max(LEAST_PLANS, PLANNED_TENSORS // tensors)
        self._framework, self.of_framework = framework, ""
        self._workload = parsed.workload.model_dump(exclude_defaults=True)
        if framework is not None:
            named = framework_named(framework)
            self.of_framework = f" that {named.title} runs"
            if refusal := job_refusal(named, self._model, self._kind, self._workload):
                raise AxiscopeError(refusal)
        self.notes = ["The request's `shard` rules are left out, since each layout has a mesh of its own."] * bool(
            pairs(request.get("shard"))
        )

    def goal(self, first_token_seconds: float | None, token_seconds: float | None) -> Goal:
        if token_seconds and self._kind != "decode":
            raise AxiscopeError("`token_seconds` goes with the workload `decode`.")
        if first_token_seconds and not self.request.workload.has_cache:
            raise AxiscopeError("`first_token_seconds` goes with the workloads `prefill` and `decode`.")
        first, each = (float(limit or math.inf) for limit in (first_token_seconds, token_seconds))
        if self._kind == "decode":
            return Goal(None, each, first)
        return Goal(self.request.dims.get("batch") if self._kind != "prefill" else None, first)

    def refuse_unusable(self, devices: int, goal: Goal) -> None:
        if self._space(goal).degrees(devices):
            return
        usable = (number for number in range(devices, 0, -1) if self._space(goal).degrees(number))
        length, batch = self._dims.get("seq") or self._dims["context"], f", `dp` the batch of {goal.batch:,}"
        raise AxiscopeError(
            f"No layout uses {count(devices, 'device')}: `tp` must divide the {self._model.heads} heads, `cp` the "
            f"{length:,} tokens{batch}, and `pp` may be at most the {self._model.layers} layers. "
            f"The nearest count below that has one is {next(usable):,}."
        )

    def search(self, devices: int, goal: Goal, found: list[Planned]) -> Iterator[float]:
        """Adds each layout that fits to `found`, and yields the share of the work that is done."""

        def planned(candidate: Candidate) -> float | None:
            if row := self._within(candidate, goal):
                found.append(row)
            return row.cost if row else None

        options = self._space(goal).options(devices)
        return rank(options, planned, lambda: len(self._cluster.samples), self._most_plans)

    def _space(self, goal: Goal) -> Training | Serving:
        if self._kind == "train":
            return Training(self._cluster, self._dims["batch"], self._allows)
        prompts = self._prompts if self._kind == "decode" else None
        return Serving(self._cluster, prompts, goal, self._allows)

    def _allows(self, candidate: Candidate) -> bool:
        if self._framework is None:
            return True
        workload, dims = self._workload | candidate.workload, self._dims | {"batch": candidate.batch}
        return not refusal_of(self._framework, self._model, self._kind, candidate.parallel, workload, dims)

    @cached_property
    def _cluster(self) -> Cluster:
        return self._cluster_for(self._kind)

    @cached_property
    def _prompts(self) -> Cluster:
        return self._cluster_for("prefill")

    def _cluster_for(self, kind: str) -> Cluster:
        tokens = 1 if kind == "decode" else dims_for(kind, self._dims)["seq"]
        return Cluster(
            self._model,
            self.request.profile,
            tokens,
            self._itemsize,
            kind == "decode",
            lambda it: self._sample(kind, it),
        )

    def _request(self, candidate: Candidate, kind: str) -> Json:
        workload = self._workload | candidate.workload | {"kind": kind}
        imbalance = {"imbalance": self._imbalance} if self._imbalance > 1 and "ep" in candidate.parallel else {}
        dims = dims_for(kind, self._dims) | {"batch": candidate.batch}
        return self._given | {"dims": dims, "workload": workload, "parallel": candidate.parallel | imbalance}

    @cached_property
    def _pinned(self) -> Json:
        """So that the hub is not asked again for every plan."""
        source = self.request.program
        revision = {"revision": resolve_commit(source.hub, source.revision)} if source.hub else {}
        return {"program": self._given["program"] | revision}

    def _sample(self, kind: str, setting: Setting) -> Array:
        # Two microbatches, so that gradients are added up. A sample's layers have other numbers than the model's.
        parts, globs = 1 + (kind == "train"), self.request.workload.trainable
        workload: Json = {"microbatches": parts, "recompute": setting.recompute} if kind == "train" else {}
        workload |= {"trainable": list(map(family_of, globs))} if globs else {}
        candidate = Candidate(
            parallel_of(setting.group, setting), workload, parts * setting.batch * setting.group.copies
        )
        request = parse_request(self._request(candidate, kind) | self._pinned | {"devices": None})
        program, meshes, expansion = lay_out(request, is_sample=True)
        assert expansion is not None
        return sample_of(Plan(program, meshes, list(expansion.rules), request, expansion).prediction)

    def _within(self, candidate: Candidate, goal: Goal) -> Planned | None:
        """A batch that was chosen a little too large is made smaller."""
        copies = candidate.parallel.get("dp", 1)
        for _ in range(1 + RETRIES * (self._kind == "decode")):
            request = self._request(candidate, self._kind)
            prediction = plan(request | self._pinned).prediction
            excess = max(prediction.peak_bytes / self.room, prediction.seconds / goal.step_seconds)
            if excess <= 1:
                break
            candidate = candidate._replace(batch=int(candidate.batch / copies / excess**2) * copies)
            if not candidate.batch:
                return None
        else:
            return None
        prompt = None
        if self._kind == "decode":
            prompt = plan(self._request(candidate._replace(batch=copies), "prefill") | self._pinned).prediction.seconds
            if prompt > goal.prompt_seconds:
                return None
        totals = totals_of(prediction, find_repetition(prediction).flops, candidate.batch * self._cluster.tokens)
        cost = prediction.seconds / (1 if goal.is_latency else candidate.batch)
        return Planned(candidate, request, totals, prompt, spending_of(prediction, candidate), cost)
