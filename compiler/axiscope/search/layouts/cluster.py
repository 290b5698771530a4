"""A model on a kind of hardware, and bounds on its costs that need no plan."""

import math
from collections import defaultdict
from functools import cache

import numpy as np

from axiscope.documents.hardware import Hardware
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.ir.types import Array
from axiscope.prediction.network import Traffic, traffic_seconds
from axiscope.search.layouts.degrees import Degrees
from axiscope.search.layouts.samples import (
    BACKWARD,
    CACHED,
    DENSE,
    EXPERTS,
    FORWARD,
    MATRICES,
    OF_MODEL,
    RECOMPUTE,
    SAVED,
    SCRATCH,
    Sampler,
    Setting,
)
from axiscope.workloads.stages import balanced

MOST_SAMPLES = 160
AMPLE_TOKENS = 1 << 18  # in a batch so large, every kernel is as efficient as it can be
_ONE = Degrees(1, 1, 1, 1, 1)
Span = tuple[int, int]  # how many devices a collective takes along one degree, and how far apart they are


class Cluster:
    """`plan` gives a setting's true sample. A step takes `tokens` of each sequence, of `itemsize` bytes a value."""

    def __init__(
        self, model: Architecture, hardware: Hardware, tokens: int, itemsize: int, is_decoding: bool, plan: Sampler
    ) -> None:
        self.model, self.hardware, self.tokens, self._plan = model, hardware, tokens, plan
        self.samples, self._relatives = dict[Setting, Array](), defaultdict[Setting, list[Setting]](list)
        self._closest = cache(self._raised)
        self.room, self.is_decoding = hardware.memory_bytes - hardware.reserve_bytes, is_decoding
        self.sequence_bytes = tokens * model.hidden * itemsize
        self._ample = max(AMPLE_TOKENS // tokens, 1) if not is_decoding else 1 << 14
        self._key_heads = 1 if model.latent else max(layer.kv_heads for layer in model.stack)
        self._rows = 1 + np.array(model.sample()[1])
        self.bound, self.stages, self.seconds = cache(self._bound), cache(self._stages), cache(self._seconds)

    def measure(self, setting: Setting) -> Array:
        """Past the most that a search may plan, its closest bound has to do."""
        if setting not in self.samples:
            if len(self.samples) >= MOST_SAMPLES and setting.batch != self._ample:
                return self.closest(setting)
            self.samples[setting] = self._plan(setting)
            self._relatives[_family(setting)].append(setting)
        return self.samples[setting]

    def closest(self, setting: Setting) -> Array:
        """The bound, raised by what has been measured of like settings."""
        if setting in self.samples:
            return self.samples[setting]
        base = self.base(setting)
        return self._closest(setting, base if base in self.samples else None, *self._relatives[_family(setting)])

    def base(self, setting: Setting) -> Setting:
        """Its `tp` alone, at its most efficient. Many settings share that."""
        group = Degrees(1, 1, 1, setting.group.tp, setting.group.expert_shares[2])
        return Setting(group, self._ample, setting.sequence, recompute=setting.recompute)

    def _raised(self, setting: Setting, base: Setting | None, *relatives: Setting) -> Array:
        """What one batch takes beyond its bound, a larger one takes too, and a smaller one its share."""
        bound = self.bound(setting, base)
        found = bound.copy()
        for other in relatives:
            known, share = self.samples[other], setting.batch / other.batch
            beyond = (known - self.bound(other, base and base._replace(recompute=other.recompute)))[:, :SAVED]
            if RECOMPUTE.index(other.recompute) <= RECOMPUTE.index(setting.recompute):
                found[:, :SAVED] = np.maximum(found[:, :SAVED], bound[:, :SAVED] + beyond * min(share, 1))
            if other.recompute == setting.recompute:
                found[:, SAVED:MATRICES] = known[:, SAVED:MATRICES] * share
            found[:, MATRICES:] = known[:, MATRICES:]
        return found

    def alone(self) -> Array:
        return self.measure(Setting(_ONE, self._ample))

    def _stages(self, stages: int, chunks: int = 1) -> Array:
        """How many of each part every stage has, if it had them to itself."""
        return np.asarray(self.chunks(self.alone(), stages * chunks).reshape(chunks, stages, -1).sum(axis=0))

    def chunks(self, sample: Array, count: int) -> Array:
        """How many of each part are in each of so many runs of layers."""
        times, found = sample[:, OF_MODEL], np.zeros((count, len(sample)))
        layers = balanced(times[self._rows].tolist(), times[0], times[-1], count)
        np.add.at(found, (np.repeat(np.arange(count), layers), self._rows), 1)
        found[0, 0] = found[-1, -1] = 1
        return found

    def _seconds(self, kind: str, size: float, spans: tuple[Span, ...], count: float = 1) -> float:
        """Of `count` equal collectives, on tensors that have `size` bytes between them when they are whole."""
        node, members = self.hardware.devices_per_node, math.prod(devices for devices, _ in spans)
        if members == 1 or not size:
            return 0.0
        near = math.prod(min(devices, max(node // stride, 1)) for devices, stride in spans)
        sent = int((2 if kind == "all_reduce" else 1) * size / count * (members - 1) / members)
        return count * traffic_seconds(Traffic(kind, sent, near, -(-members // near)), self.hardware)

    def sending(self, size: float, stride: int, stages: int) -> float:
        """To the next stage."""
        is_far = stride * stages > self.hardware.devices_per_node
        return traffic_seconds(Traffic("transfer", int(size), *((1, 2) if is_far else (2, 1))), self.hardware)

    def _bound(self, setting: Setting, base: Setting | None = None) -> Array:
        """A sample that no plan beats: that of the `base` or of one device, shared out evenly, with the collectives
        that cannot be spared."""
        base = base or Setting(_ONE, self._ample, recompute=setting.recompute)
        (_, _, cp, tp, ep), found = setting.group, self.measure(base).copy()
        share, more = setting.batch / base.batch / cp, tp / base.group.tp
        found[:, :CACHED] *= share / more
        found[:, CACHED] *= share / min(more, self._key_heads)
        found[:, DENSE] /= more
        found[:, SCRATCH] /= more * ep / base.group.ep
        found[:, EXPERTS] /= more * ep / setting.group.expert_shares[2]
        # However few the tokens, a layer reads its cache, and the weights that those tokens meet.
        experts, tokens = self.model.experts, setting.batch * self.tokens * setting.group.copies
        met = 1 - (1 - experts.chosen / experts.count) ** tokens if experts else 0
        read = found[1:, DENSE.start] + met * found[1:, EXPERTS.start] + found[1:, CACHED]
        found[1:, FORWARD] = np.maximum(found[1:, FORWARD], read / self.hardware.memory_bandwidth)
        # It also adds to each gradient in memory, which is half of its backward pass at best.
        adding = 2 * (found[:, DENSE.start + 1] + found[:, EXPERTS.start + 1]) / self.hardware.memory_bandwidth
        found[:, BACKWARD] += np.maximum(adding - found[:, BACKWARD] / 2, 0)
        within, travels = np.array(self._collectives(setting)) - share * np.array(self._collectives(base))
        waiting = max(within, 0) + max(travels, 0) * (found[1:-1, EXPERTS.start] > 0)
        found[1:-1, FORWARD] += waiting
        found[1:-1, BACKWARD] += waiting * (found[1:-1, BACKWARD] > 0)
        return found

    def _collectives(self, setting: Setting) -> tuple[float, float]:
        """The seconds of those in every layer's forward pass, and of the further ones in a layer of experts."""
        (_, _, cp, tp, _), model = setting.group, self.model
        (from_copies, from_cp, from_tp), whole = setting.group.expert_shares, setting.batch * self.sequence_bytes
        own = whole if self.is_decoding else whole / cp
        if setting.sequence:  # latent attention gathers less than the rest, and split experts gather nothing
            halves = 4 - bool(model.latent) - 2 * (from_tp > 1)
            within = self.seconds("all_gather", halves * own, ((tp, 1),), halves)
        else:
            within = self.seconds("all_reduce", 2 * own, ((tp, 1),), 2)
        size, latent = min(layer.head_size for layer in model.stack), model.latent
        features = latent.plain_size + latent.rotary_size + latent.value_size if latent else 2 * size
        queries = whole / model.hidden * features * model.heads / tp  # with attention's results
        keys = queries if latent else whole / model.hidden * features * -(-self._key_heads // tp)
        if self.is_decoding:
            within += self.seconds("all_reduce", queries / 2, ((cp, tp),))
        elif setting.context == "gather":
            within += self.seconds("all_gather", keys, ((cp, tp),), 2)
        else:
            within += self.seconds("all_to_all", (keys + queries) / cp, ((cp, tp),), 4)
        spans = (
            (from_copies, cp * tp),
            (1 if self.is_decoding else from_cp, tp),
            (from_tp if setting.sequence else 1, tp // from_tp),
        )
        rows = own * (model.experts.chosen if model.experts else 0) / from_tp / (from_cp if self.is_decoding else 1)
        return within, self.seconds("all_to_all", 2 * rows, spans, 2)


def _family(setting: Setting) -> Setting:
    return setting._replace(batch=1, recompute="none")
