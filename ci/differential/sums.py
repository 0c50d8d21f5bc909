"""Random operations that combine many elements: reductions, products and transforms."""

from collections.abc import Callable
from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np
from arrays import (
    ALL,
    COMPLEX,
    FLOATS,
    HALVES,
    INTEGERS,
    NUMBERS,
    PRED,
    REALS,
    Array,
    Pool,
    Result,
    Shape,
    Type,
    types,
)
from jax import lax

# XLA rounds partial sums of 16-bit floats, even those of small whole numbers, in an order of its own.
SUMMABLE = [dtype for dtype in NUMBERS if dtype not in HALVES]
MONOIDS: list[tuple[Callable[..., Array], list[Type]]] = [
    (lax.add, SUMMABLE),
    (lax.add, SUMMABLE),
    (lax.mul, INTEGERS),
    (lax.max, REALS + PRED),
    (lax.min, REALS + PRED),
    (lax.bitwise_and, INTEGERS + PRED),
    (lax.bitwise_or, INTEGERS + PRED),
    (lax.bitwise_xor, INTEGERS + PRED),
]


def identity(function: Callable[..., Array], dtype: Type) -> Array:
    if function is lax.bitwise_and:
        return np.array(-1).astype(dtype)
    if function not in (lax.min, lax.max):
        return np.array(function is lax.mul, dtype)
    if dtype in INTEGERS:
        return np.array(np.iinfo(dtype).max if function is lax.min else np.iinfo(dtype).min, dtype)
    return np.array(np.inf if function is lax.min else 0 if dtype in PRED else -np.inf, dtype)


def monoids(pool: Pool, shape: Shape) -> tuple[list[Array], list[Array], Callable[..., Any]]:
    """One to three operands, their initial values, and a reducer of them all."""
    arrays, first, functions = [], [], []
    for function, among in pool.random.choices(MONOIDS, k=pool.random.choice([1, 1, 1, 2, 3])):
        dtype = pool.type(among)
        arrays.append(pool.operand(dtype, shape, function is lax.add and dtype not in INTEGERS))
        value = identity(function, dtype)
        first.append(pool.declare(value) if pool.chance(0.2) else value)
        functions.append(function)
    return arrays, first, lambda xs, ys: [f(x, y) for f, x, y in zip(functions, xs, ys)]


def reduce(pool: Pool) -> Result:
    shape = pool.shape()
    results = lax.reduce(*monoids(pool, shape), pool.subset(len(shape)))
    return Result("reduce", pool.random.choice(results), True)


def rounded_sum(pool: Pool) -> Result:
    x = pool.operand(pool.type(FLOATS), pool.shape(1))
    size = jnp.minimum(abs(x), 1000).astype(jnp.promote_types(x.dtype, "float32"))
    return Result("rounded_sum", size.mean(pool.subset(x.ndim) or 0), False)


def extreme_index(pool: Pool) -> Result:
    x = pool.operand(pool.type(REALS + PRED), tuple(length or 1 for length in pool.shape(1)))
    function = pool.random.choice([lax.argmax, lax.argmin])
    return Result("argmax", function(x, pool.between(0, x.ndim - 1), np.int32), True)


def window(pool: Pool, shape: Shape) -> tuple[Any, ...]:
    """Sizes, strides, padding, and the dilations of the operand and of the window."""
    sizes, strides, spread, dilations = (
        pool.random.choices(choices, k=len(shape))
        for choices in ([1, 2, 2, 3, 4], [1, 1, 2, 3], [1] * 5 + [2, 3], [1] * 5 + [2, 3])
    )
    lowest = -1 if pool.chance(0.2) and min(shape, default=0) > 1 else 0
    padding = [(pool.between(lowest, 2), pool.between(lowest, 2)) for _ in shape]
    return sizes, strides, padding, spread, dilations


def reduce_window(pool: Pool) -> Result:
    shape = pool.lengths(pool.between(1, 3), 3000)
    results = lax.reduce_window(*monoids(pool, shape), *window(pool, shape))
    return Result("reduce_window", pool.random.choice(results), True)


def cumulative(pool: Pool) -> Result:
    choices = [(lax.cumsum, SUMMABLE), (lax.cumprod, INTEGERS), (lax.cummax, REALS)]
    function, among = pool.random.choice(choices)
    dtype, shape = pool.type(among), pool.lengths(pool.between(1, 3), 5000)
    x = pool.operand(dtype, shape, function is lax.cumsum and dtype not in INTEGERS)
    return Result("cumulative", function(x, pool.between(0, x.ndim - 1), pool.chance(0.3)), True)


def factors(pool: Pool, among: list[Type], *shapes: Shape) -> tuple[list[Array], Type | None]:
    """Operands of a product, and the type to ask for."""
    dtype = pool.type(among + types("float32") * 4)
    wider = {"int8": "int32", "uint8": "uint32", "float32": "float64"}.get(dtype.name)
    wider = "float32" if dtype in HALVES else wider
    arrays = [pool.operand(dtype, shape, dtype not in INTEGERS) for shape in shapes]
    return arrays, np.dtype(wider) if wider and pool.chance(0.3) else None


def dot(pool: Pool) -> Result:
    ranks = pool.random.choices([0, 0, 1, 1, 1, 2], k=4)
    batch, summed, *free = (pool.lengths(rank, most) for rank, most in zip(ranks, [6, 300, 90, 90]))
    shapes, numbers = [], []
    for own in free:
        dims = [*batch, *summed, *own]
        order = pool.order(len(dims))
        shapes.append(tuple(dims[axis] for axis in order))
        numbers.append([order.index(axis) for axis in range(len(batch + summed))])
    batched, contracted = (
        [it[: len(batch)] for it in numbers],
        [it[len(batch) :] for it in numbers],
    )
    (x, y), dtype = factors(pool, ALL, *shapes)
    dimensions: Any = (contracted, batched)
    precision = pool.random.choice([None, "highest"])
    return Result("dot", lax.dot_general(x, y, dimensions, precision, dtype), True)


def convolution(pool: Pool) -> Result:
    space = pool.lengths(pool.random.choice([0, 1, 1, 2, 2, 2, 3]), 600)
    sizes, strides, padding, spread, dilations = window(pool, space)
    groups = pool.random.choice([(1, 1), (1, 1), (2, 1), (3, 1), (8, 1), (1, 2), (1, 3)])
    batch, (inputs,), (outputs,) = pool.between(1, 3), pool.lengths(1, 9), pool.lengths(1, 17)
    outputs = max(outputs, 1) * prod(groups)
    dims = [(batch * groups[1], inputs * groups[0], *space), (outputs, inputs, *sizes)]
    orders = [pool.order(len(space) + 2) for _ in range(3)]
    shapes = (tuple(it[axis] for axis in np.argsort(order)) for it, order in zip(dims, orders))
    (x, kernel), dtype = factors(pool, NUMBERS, *shapes)
    numbers = lax.ConvDimensionNumbers(*map(tuple, orders))
    y = lax.conv_general_dilated(
        x, kernel, strides, padding, spread, dilations, numbers, *groups, None, dtype
    )
    return Result("convolution", y, True)


def fft(pool: Pool) -> Result:
    kind, rank = pool.random.choice(list(lax.FftType)), pool.random.choice([1, 1, 2, 3])
    lengths = tuple(length or 1 for length in pool.lengths(rank, 5000))
    shape = (*pool.lengths(pool.between(0, 2), 12), *lengths)
    if kind == lax.FftType.IRFFT:
        shape = (*shape[:-1], shape[-1] // 2 + 1)
    dtype = pool.type(types("float32 float64") if kind == lax.FftType.RFFT else COMPLEX)
    # With values in no pattern, no part of the result is all rounding error.
    x = pool.operand(dtype, shape, small=True) + pool.input(dtype, shape, small=True) / 3
    return Result("fft", lax.fft(x, kind, lengths), False)


OPERATIONS: dict[Callable[[Pool], Result], int] = {
    reduce: 6,
    rounded_sum: 1,
    extreme_index: 1,
    reduce_window: 3,
    cumulative: 1,
    dot: 4,
    convolution: 4,
    fft: 1,
}
