"""How a device compresses its change to the n values that it trains. It loads no torch.

    name      keeps                                              bits
    top-k     the k = ⌈ratio·n⌉ values of largest magnitude      k·(32 + ⌈log₂ n⌉)
    quantize  each value, rounded at random to 2^bits levels     n·bits + 32 for each tensor
    sign      each sign, and each tensor's mean magnitude        n + 32 for each tensor

With error feedback (Karimireddy et al., 2019), a device keeps what it left out as a residual, and
adds that to its next change before it compresses.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from agefl_client.protocol import State
from agefl_client.settings import Compression
from agefl_sim.ages import TOLERANCE
from agefl_sim.errors import InputError, RunError, blame

Shapes = Mapping[str, tuple[int, ...]]
_FLOAT_BITS = 32
_SCALES = "agefl.scales"
"""The name of the array that holds one number for each tensor."""


class Compressor(Protocol):
    """A way to compress. It may also have `bits(shapes)`, the size to charge for any upload."""

    def compress(self, change: State, rng: np.random.Generator) -> Mapping[str, Any]:
        """The arrays that travel in place of a change, whose tensors are float32."""

    def decompress(self, sent: State, shapes: Shapes) -> Mapping[str, Any]:
        """The change that the server makes of them."""


@dataclass(frozen=True)
class TopK:
    """The values of largest magnitude in the whole model, and their places."""

    ratio: float

    def compress(self, change: State, rng: np.random.Generator) -> State:
        flat = np.concatenate([values.ravel() for values in change.values()])
        places = np.argpartition(np.abs(flat), -(kept := self._kept(flat.size)))[-kept:]
        return {"places": places.astype(np.min_scalar_type(flat.size)), "values": flat[places]}

    def decompress(self, sent: State, shapes: Shapes) -> State:
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        flat = np.zeros(ends[-1], np.float32)
        flat[sent["places"]] = sent["values"]
        return dict(zip(shapes, np.split(flat, ends[:-1]), strict=True))

    def bits(self, shapes: Shapes) -> int:
        size = _size_of(shapes)
        return self._kept(size) * (_FLOAT_BITS + math.ceil(math.log2(size)))

    def _kept(self, size: int) -> int:
        return max(math.ceil(self.ratio * size - TOLERANCE), 1)


@dataclass(frozen=True)
class Quantize:
    """Each tensor rounded, without bias, to even levels between ± its largest magnitude."""

    bits_each: int

    def compress(self, change: State, rng: np.random.Generator) -> State:
        top = 2**self.bits_each - 1
        scales = np.array([np.abs(values).max(initial=0) for values in change.values()])
        sent = {_SCALES: scales}
        for (name, values), scale in zip(change.items(), scales, strict=True):
            place = (values.astype(float) / (scale or 1) + 1) * (top / 2)
            level = np.floor(place + rng.random(values.shape)).clip(0, top)
            sent[name] = level.astype(np.min_scalar_type(top))
        return sent

    def decompress(self, sent: State, shapes: Shapes) -> State:
        top = 2**self.bits_each - 1
        return {
            name: (sent[name] * (2 / top) - 1) * scale
            for name, scale in zip(shapes, sent[_SCALES], strict=True)
        }

    def bits(self, shapes: Shapes) -> int:
        return _size_of(shapes) * self.bits_each + _FLOAT_BITS * len(shapes)


class Sign:
    """Each value's sign, where zero counts as positive, and each tensor's mean magnitude."""

    def compress(self, change: State, rng: np.random.Generator) -> State:
        scales = [np.abs(values).sum() / max(values.size, 1) for values in change.values()]
        signs = {name: np.packbits(values < 0) for name, values in change.items()}
        return signs | {_SCALES: np.array(scales, np.float32)}

    def decompress(self, sent: State, shapes: Shapes) -> State:
        return {
            name: np.where(np.unpackbits(sent[name], count=math.prod(shape)), -scale, scale)
            for (name, shape), scale in zip(shapes.items(), sent[_SCALES], strict=True)
        }

    def bits(self, shapes: Shapes) -> int:
        return _size_of(shapes) + _FLOAT_BITS * len(shapes)


class Compressed(NamedTuple):
    """A job's upload, and what its device keeps for error feedback, if anything."""

    sent: State
    bits: float
    residual: State


class Codec:
    """Applies `[compression]` to one model's updates, on the clients and on the server.

    Args:
        settings: Whose name is not "none".
        own: The user's compressor, if the name is not a built-in one.
        trained: The model's trained parameters.
    """

    def __init__(self, settings: Compression, own: Compressor | None, trained: State) -> None:
        built_in: dict[str, Compressor] = {
            "top-k": TopK(settings.ratio),
            "quantize": Quantize(settings.bits),
            "sign": Sign(),
        }
        self.compressor = built_in[settings.name] if own is None else own
        self.culprit, self.keeps_errors = f"compression {settings.name}", settings.keeps_errors
        self.shapes = {name: values.shape for name, values in trained.items()}
        if any(values.dtype.kind == "c" for values in trained.values()):
            raise InputError("compression.name: a model's complex numbers cannot be compressed")

    def expected_bits(self) -> float:
        """The size of a compressed change whose values are normal, which schedulers are shown."""
        rng = np.random.default_rng(0)
        change = {name: rng.standard_normal(shape) for name, shape in self.shapes.items()}
        return self.compress(change, dict.fromkeys(change, np.zeros(())), {}, rng).bits

    def compress(
        self, end: State, start: State, residual: State, rng: np.random.Generator
    ) -> Compressed:
        """The upload of a job that took the parameters from `start` to `end`."""
        with blame(self.culprit), np.errstate(all="ignore"):  # The server refuses NaN.
            change = {
                name: np.array(end[name] - start[name] + residual.get(name, 0), np.float32)
                for name in self.shapes
            }
            given = {name: values.copy() for name, values in change.items()}
            sent = {
                name: np.asarray(values)
                for name, values in self.compressor.compress(given, rng).items()
            }
            bits = 8 * sum(values.nbytes for values in sent.values())
            if formula := getattr(self.compressor, "bits", None):
                bits = formula(self.shapes) if callable(formula) else bits
            if not all(np.isfinite(values).all() for values in change.values()):
                raise RunError("the change holds NaN or infinite values: local training diverged")
            if not self.keeps_errors:
                return Compressed(sent, bits, {})
            received = self._change_in(sent)
            return Compressed(sent, bits, {name: change[name] - received[name] for name in change})

    def decompress(self, sent: State, start: State) -> State:
        """The parameters that an upload stands for."""
        with blame(self.culprit), np.errstate(all="ignore"):
            return {
                name: np.asarray(start[name] + change, start[name].dtype)
                for name, change in self._change_in(sent).items()
            }

    def _change_in(self, sent: State) -> State:
        copies = {name: values.copy() for name, values in sent.items()}
        change = self.compressor.decompress(copies, dict(self.shapes))
        return {
            name: np.asarray(change[name], np.float32).reshape(shape)
            for name, shape in self.shapes.items()
        }


def _size_of(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes.values())
