"""Random arrays, and the pool of values that a random program draws its operands from.

Every value in a pool is the same under any correct compiler, whatever order it sums in and whatever
it fuses. So it may feed a comparison, an index or a loop's condition.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from random import Random
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

Array = Any
Shape = tuple[int, ...]
Type = np.dtype[Any]


def types(names: str) -> list[Type]:
    return [jnp.dtype(name) for name in names.split()]


PRED = types("bool")
SIGNED = types("int8 int16 int32 int64")
UNSIGNED = types("uint8 uint16 uint32 uint64")
INTEGERS = SIGNED + UNSIGNED
HALVES = types("float16 bfloat16")
FLOATS = HALVES + types("float32 float32 float32 float64")
COMPLEX = types("complex64")
REALS = INTEGERS + FLOATS
NUMBERS = REALS + COMPLEX
ALL = NUMBERS + PRED

LENGTHS = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 17, 23, 33]
TILED = [8, 24, 32, 64, 96, 130, 160, 256]
LONG = [64, 65, 100, 257, 1000, 4099, 70001]
MAX_ELEMENTS = 150_000


def awkward(dtype: Type) -> Array:
    """Values at which operations overflow, round either way or have no answer. None is denormal."""
    if dtype in PRED:
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        ends = [limits.min, limits.min + 1, limits.max // 3, limits.max - 1, limits.max]
        middle = [-7, -2, -1, 0, 1, 2, 3, 7, limits.bits - 1, limits.bits, limits.bits + 1]
        return np.array([*ends, *(it for it in middle if it >= limits.min)], dtype)
    most = float(jnp.finfo(dtype).max)  # type: ignore[no-untyped-call]
    sizes = [0, 1e-4, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 9.7, 88.5, 128, 256, 2**15, 2**31, 2**32, 2**63]
    values = np.array([*(min(size, most) for size in sizes), most, np.inf, np.nan])
    return np.concatenate([values, -values]).astype(dtype)


def draw(random: Random, dtype: Type, shape: Shape, small: bool) -> Array:
    """Small whole numbers, or else any values, with awkward ones among them."""
    source = np.random.default_rng(random.getrandbits(32))
    if dtype in PRED:
        return np.asarray(source.random(shape) < random.choice([0.03, 0.5, 0.5, 0.97]))
    if dtype in COMPLEX:
        parts = source.integers(-3, 4, (2, *shape)) if small else source.normal(0, 2, (2, *shape))
        return np.asarray(parts[0] + 1j * parts[1], dtype)
    if small:
        return np.asarray(source.integers(0 if dtype in UNSIGNED else -3, 4, shape), dtype)
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if random.random() < 0.6:
            low, high = max(low, -9), 40
        plain = source.integers(low, high, shape, dtype, endpoint=True)
    else:
        plain = source.normal(0, random.choice([0.5, 1, 3, 30]), shape).astype(dtype)
    is_awkward = source.random(shape) < random.choice([0, 0.02, 0.2])
    return np.where(is_awkward, source.choice(awkward(dtype), shape), plain)


def convert(x: Array, dtype: Type) -> Array:
    return lax.convert_element_type(x if dtype in COMPLEX else x.real, dtype)


@dataclass
class Result:
    operation: str
    value: Array
    is_exact: bool


@dataclass
class Pool:
    random: Random
    # Makes an input of the program that will hold these values.
    declare: Callable[[Array], Array]
    # The odds of taking a type, shape or operand from an earlier value. High ones test fusion.
    reuse: float
    values: list[Array] = field(default_factory=list)
    # How many loops and branches are around it.
    depth: int = 0

    def inner(self, values: Sequence[Array]) -> "Pool":
        return replace(self, values=[*self.values[-2:], *values], depth=self.depth + 1)

    def chance(self, odds: float) -> bool:
        return self.random.random() < odds

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def order(self, count: int) -> list[int]:
        return self.random.sample(range(count), count)

    def subset(self, count: int) -> list[int]:
        return [at for at in range(count) if self.chance(0.5)]

    def type(self, among: Sequence[Type] = ALL) -> Type:
        """Often that of the latest value, so that chains need no conversions."""
        if self.values and self.values[-1].dtype in among and self.chance(self.reuse):
            latest: Type = self.values[-1].dtype
            return latest
        return self.random.choice(among)

    def lengths(self, rank: int, most: int = MAX_ELEMENTS) -> Shape:
        dims = self.random.choices(TILED if self.chance(0.1) else LENGTHS, k=rank)
        if dims and self.chance(0.2):
            dims[self.between(0, rank - 1)] = self.random.choice([0, 0, *LONG])
        while prod(max(dim, 1) for dim in dims) > most:
            dims[self.between(0, rank - 1)] //= 2
            dims = [max(dim, 1) for dim in dims]
        return tuple(dims)

    def shape(self, min_rank: int = 0) -> Shape:
        if self.values and self.chance(self.reuse):
            shape: Shape = self.recent().shape
            if min_rank <= len(shape) <= 5 and prod(max(dim, 1) for dim in shape) <= MAX_ELEMENTS:
                return shape
        return self.lengths(max(min_rank, self.random.choice([0, 1, 1, 2, 2, 2, 3, 3, 4])))

    def recent(self) -> Array:
        return self.values[-1] if self.chance(0.5) else self.random.choice(self.values[-6:])

    def input(self, dtype: Type, shape: Shape, small: bool = False) -> Array:
        return self.declare(draw(self.random, dtype, shape, small))

    def any(self, min_rank: int = 0) -> Array:
        return self.operand(self.type(), self.shape(min_rank))

    def operand(self, dtype: Type, shape: Shape, small: bool = False) -> Array:
        """Sums and products of `small` operands are exact, even in floats."""
        if self.values and self.chance(self.reuse):
            x = self.recent()
            if small:
                x = lax.rem(convert(x, np.dtype("int32")), np.int32(4))
                x = abs(x) if dtype in UNSIGNED else x
            return self.resize(convert(x, dtype), shape, small)
        if self.chance(0.1):
            return lax.broadcast(draw(self.random, dtype, (), small), shape)
        if prod(shape) < 200 and self.chance(0.1):
            return jnp.asarray(draw(self.random, dtype, shape, small))
        if self.chance(0.2):
            return self.resize(self.input(dtype, self.lengths(len(shape)), small), shape, small)
        return self.input(dtype, shape, small)

    def resize(self, x: Array, shape: Shape, small: bool = False) -> Array:
        """Some of the elements of `x` in another shape, by a random chain of views."""
        if x.shape == shape and self.chance(0.85):
            return x
        if x.size == 0:
            return self.input(x.dtype, shape, small)
        order = self.order(len(shape)) if self.chance(0.4) else list(range(len(shape)))
        dims = [shape[axis] for axis in order]
        kept = self.subset(len(dims)) if self.chance(0.3) else list(range(len(dims)))
        core = [dims[axis] for axis in kept]
        if x.ndim == len(core) and all(np.less_equal(core, x.shape)):
            starts = [self.between(0, have - need) for have, need in zip(x.shape, core)]
            x = lax.slice(x, starts, [start + need for start, need in zip(starts, core)])
        else:
            x = lax.broadcast(x, [-(-prod(core) // x.size) or 1]).ravel()
            start = self.between(0, x.size - prod(core))
            x = lax.slice(x, [start], [start + prod(core)]).reshape(core)
        return lax.transpose(lax.broadcast_in_dim(x, dims, kept), np.argsort(order).tolist())

    def index(self, shape: Shape, limit: int, dtype: Type) -> Array:
        """Mostly from 0 to `limit`, but also just outside that, and anything at all."""
        if self.chance(0.25):
            return self.operand(dtype, shape)
        source = np.random.default_rng(self.random.getrandbits(32))
        values = np.asarray(source.integers(-1, limit + 3, shape)).astype(dtype)
        return values if self.chance(0.2) else self.declare(values)
