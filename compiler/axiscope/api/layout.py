"""From a request to the graph of one step, with the meshes that it is split over."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from axiscope.api.loading import load_program
from axiscope.api.request import Request, pairs
from axiscope.documents.parallel import Parallel
from axiscope.documents.workloads import MAX_PASSES
from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface import Reading
from axiscope.ir.graph import Diagnostic, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.workloads.parallel import Expansion, expand, zero_rules
from axiscope.workloads.training import microbatch_of, training_step


class Layout(NamedTuple):
    program: Program
    meshes: tuple[DeviceMesh, ...]
    expansion: Expansion | None = None  # of the request's `parallel`


def lay_out(request: Request, tokens: int = 1, is_sample: bool = False) -> Layout:
    """A step of decoding takes so many `tokens` of each sequence. A sample has one layer of each kind."""
    workload, parallel = request.workload, request.parallel or Parallel.model_validate({})

    def load(sizes: Mapping[str, int]) -> Program:
        reading = Reading(request.dtype, workload, request.quantization, tokens, is_sample)
        return load_program(request.program, {**request.dims, **sizes}, reading)

    program, sharers = load({}), parallel.dp * parallel.fsdp
    if program.model and sharers * workload.microbatches > 1 and "batch" not in request.dims:
        program = load({"batch": sharers * workload.microbatches})
    if request.program.shards is not None and not program.stored:
        raise AxiscopeError("`shards` goes with a program that has weights of its own, such as a checkpoint.")
    if workload.kind != "train":
        return _on_meshes(program, request)
    if parallel.all_chunks > parallel.pp and workload.microbatches % parallel.pp:
        raise AxiscopeError(
            f"The `interleaved` schedule takes microbatches in rounds of `pp`, so `microbatches` must be a multiple "
            f"of {parallel.pp:,}, and it is {workload.microbatches:,}."
        )
    if (passes := workload.microbatches * parallel.all_chunks) > MAX_PASSES:
        raise AxiscopeError(
            f"Microbatches times stages and their chunks may be at most {MAX_PASSES:,}, and that is {passes:,}."
        )
    microbatch = microbatch_of(load, program, workload, sharers)
    program, meshes, expansion = _on_meshes(microbatch.loss.program, request)
    program = training_step(program, microbatch, workload, meshes, parallel.schedule)
    if expansion:
        expansion = expansion._replace(program=program, rules=[*expansion.rules, *zero_rules(program, parallel)])
    return Layout(program, meshes, expansion)


def _on_meshes(program: Program, request: Request) -> Layout:
    if request.parallel:
        expansion = expand(program, request.parallel, request.profile)
        return Layout(expansion.program, expansion.meshes, expansion)
    meshes = _meshes(request, program)
    if program.source is None and program.meshes and program.meshes[0].rank != meshes[0].rank:
        return Layout(_without_annotations(program), meshes[:1])
    return Layout(program, meshes)


def _meshes(request: Request, program: Program) -> tuple[DeviceMesh, ...]:
    if not request.mesh:
        return program.meshes or (DeviceMesh.create((1,), ("device",)),)
    names, shape = zip(*pairs(request.mesh), strict=True)
    return DeviceMesh.create(shape, names), *program.meshes[1:]


def _without_annotations(program: Program) -> Program:
    """A script's annotations can be edited to suit another mesh. Those in a model's file cannot, so they give way."""
    message = (
        f"The file's sharding annotations are left out: their mesh ({program.meshes[0]}) has another number of axes."
    )
    diagnostics = (*program.diagnostics, Diagnostic("note", "annotations", message))
    return replace(program, meshes=(), annotations={}, diagnostics=diagnostics)
