"""Random operations that move elements."""

from collections.abc import Callable
from math import prod

import numpy as np
from arrays import INTEGERS, NUMBERS, Array, Pool, Result, Type
from jax import lax


def iota(pool: Pool) -> Result:
    shape = pool.shape(1)
    axis = pool.between(0, len(shape) - 1)
    return Result("iota", lax.broadcasted_iota(pool.type(NUMBERS), shape, axis), True)


def broadcast(pool: Pool) -> Result:
    x = pool.any()
    dims, axis = list(x.shape), pool.between(0, x.ndim)
    dims.insert(axis, pool.lengths(1, 4 if x.size > 1000 else 100)[0])
    axes = [at for at in range(len(dims)) if at != axis]
    return Result("broadcast", lax.broadcast_in_dim(x, dims, axes), True)


def reshape(pool: Pool) -> Result:
    x = pool.any()
    dims: list[int] = []
    for factor in pool.random.choices([1, 2, 2, 3, 4, 5, 6, 7, 8, 17], k=3):
        if x.size % (factor * prod(dims)) == 0:
            dims.append(factor)
    dims.insert(pool.between(0, len(dims)), x.size // prod(dims))
    return Result("reshape", lax.reshape(x, dims), True)


def transpose(pool: Pool) -> Result:
    x = pool.any(2)
    return Result("transpose", lax.transpose(x, pool.order(x.ndim)), True)


def reverse(pool: Pool) -> Result:
    x = pool.any(1)
    return Result("reverse", lax.rev(x, pool.subset(x.ndim) or [0]), True)


def part(pool: Pool, length: int) -> int:
    """A length that fits in another, and is seldom 0."""
    if pool.chance(0.4):
        return length
    return pool.between(0 if pool.chance(0.1) else min(length, 1), length)


def static_slice(pool: Pool) -> Result:
    x = pool.any(1)
    sizes = [part(pool, length) for length in x.shape]
    starts = [pool.between(0, length - size) for length, size in zip(x.shape, sizes)]
    limits = [start + size for start, size in zip(starts, sizes)]
    steps = pool.random.choices([1, 1, 1, 2, 2, 3, 50], k=x.ndim)
    return Result("slice", lax.slice(x, starts, limits, steps), True)


def index_type(pool: Pool, x: Array) -> Type:
    """XLA clamps wrongly, and writes out of bounds, if the type cannot hold an array's length."""
    return pool.random.choice([it for it in INTEGERS if np.iinfo(it).max >= max((0, *x.shape))])


def starts(pool: Pool, x: Array) -> list[Array]:
    dtype = index_type(pool, x)
    return [pool.index((), length, dtype) for length in x.shape]


def dynamic_slice(pool: Pool) -> Result:
    x = pool.any()
    sizes = [part(pool, length) for length in x.shape]
    y = lax.dynamic_slice(x, starts(pool, x), sizes, allow_negative_indices=False)
    return Result("dynamic_slice", y, True)


def updated(pool: Pool, x: Array) -> Array:
    values = pool.operand(x.dtype, tuple(part(pool, length) for length in x.shape))
    return lax.dynamic_update_slice(x, values, starts(pool, x), allow_negative_indices=False)


def dynamic_update_slice(pool: Pool) -> Result:
    return Result("dynamic_update_slice", updated(pool, pool.any()), True)


def concatenate(pool: Pool) -> Result:
    x = pool.any(1)
    pieces, axis = [x], pool.between(0, x.ndim - 1)
    for _ in range(pool.between(1, 3)):
        shape = (*x.shape[:axis], part(pool, x.shape[axis] + 1), *x.shape[axis + 1 :])
        pieces.insert(pool.between(0, len(pieces)), pool.operand(x.dtype, shape))
    return Result("concatenate", lax.concatenate(pieces, axis), True)


def pad(pool: Pool) -> Result:
    x, padding = pool.any(), []
    for length in x.shape:
        interior = pool.random.choice([0, 0, 0, 1, 2]) if x.size < 10_000 else 0
        spread = length + interior * max(length - 1, 0)
        low = pool.between(max(-3, -spread), 3)
        padding.append((low, pool.between(max(-3, -spread, -spread - low), 3), interior))
    return Result("pad", lax.pad(x, pool.operand(x.dtype, ()), padding), True)


def gather(pool: Pool) -> Result:
    x = pool.any(1)
    if x.size == 0:
        x = pool.input(x.dtype, tuple(length or 2 for length in x.shape))
    first, *axes = pool.order(x.ndim)
    batching = sorted(axis for axis in axes if pool.chance(0.2))
    indexed = [first, *(axis for axis in axes if axis not in batching and pool.chance(0.5))]
    collapsed = sorted(axis for axis in [first, *axes] if axis not in batching and pool.chance(0.4))
    sizes = [1 if at in batching + collapsed else part(pool, it) for at, it in enumerate(x.shape)]

    # Each dimension of the batch, and the one of the operand that it advances with.
    batch: list[tuple[int, int | None]] = [(x.shape[axis], axis) for axis in batching]
    room = max(1, 50_000 // max(1, prod(sizes) * prod(length for length, _ in batch)))
    batch += [(length, None) for length in pool.lengths(pool.between(0, 2), room)]
    pool.random.shuffle(batch)
    shape = (*(length for length, _ in batch), len(indexed))
    indices = pool.index(shape, x.shape[first], index_type(pool, x))
    within = x.ndim - len(batching + collapsed)
    numbers = lax.GatherDimensionNumbers(
        offset_dims=tuple(sorted(pool.order(within + len(batch))[:within])),
        collapsed_slice_dims=tuple(collapsed),
        start_index_map=tuple(indexed),
        operand_batching_dims=tuple(batching),
        start_indices_batching_dims=tuple(map([axis for _, axis in batch].index, batching)),
    )
    mode = pool.random.choice(["clip", "fill", "promise_in_bounds"])
    return Result("gather", lax.gather(x, indices, numbers, sizes, mode=mode), True)


def barrier(pool: Pool) -> Result:
    values = lax.optimization_barrier((pool.any(), (pool.any(),)))  # type: ignore[no-untyped-call]
    return Result("opt_barrier", values[1][0], True)


OPERATIONS: dict[Callable[[Pool], Result], int] = {
    iota: 1,
    broadcast: 2,
    reshape: 3,
    transpose: 3,
    reverse: 2,
    static_slice: 3,
    dynamic_slice: 2,
    dynamic_update_slice: 3,
    concatenate: 2,
    pad: 2,
    gather: 3,
    barrier: 1,
}
