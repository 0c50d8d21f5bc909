"""Elementwise operations: random ones, and a sweep of them all."""

from collections.abc import Callable
from functools import partial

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
    SIGNED,
    UNSIGNED,
    Array,
    Pool,
    Result,
    Type,
    convert,
    types,
)
from jax import lax

BITS = INTEGERS + PRED
WIDE = types("float32 float32 float64")


def table(*rows: tuple[str, int, list[Type]]) -> list[tuple[str, int, list[Type]]]:
    """Each row has names in `lax`, their number of operands, and their types."""
    return [(name, arity, among) for names, arity, among in rows for name in names.split()]


EXACT = table(
    ("neg", 1, SIGNED + FLOATS + COMPLEX),
    ("abs", 1, SIGNED + FLOATS),
    ("sign", 1, REALS),
    ("floor ceil round is_finite", 1, FLOATS),
    ("real imag conj", 1, COMPLEX),
    ("bitwise_not", 1, BITS),
    ("clz population_count", 1, INTEGERS),
    ("bitwise_and bitwise_or bitwise_xor", 2, BITS),
    ("shift_left shift_right_logical shift_right_arithmetic", 2, INTEGERS),
    ("add sub mul div rem mulhi", 2, INTEGERS),
    ("eq ne", 2, ALL),
    ("lt le gt ge min max", 2, REALS + PRED),
    ("clamp", 3, REALS + PRED),
)
ROUNDED = table(
    ("exp exp2 expm1 log log1p logistic tanh sqrt rsqrt cbrt square erf", 1, FLOATS),
    ("sin cos tan asin acos atan sinh cosh asinh acosh atanh", 1, FLOATS),
    ("erfc erf_inv bessel_i0e bessel_i1e", 1, WIDE),
    ("add sub mul div rem pow atan2", 2, FLOATS),
    ("nextafter", 2, WIDE),
)
OF_COMPLEX = table(("abs sign exp log square sqrt", 1, COMPLEX), ("add sub mul div", 2, COMPLEX))


def exact(pool: Pool) -> Result:
    name, arity, among = pool.random.choice(EXACT)
    dtype, shape = pool.type(among), pool.shape()
    operands = [pool.operand(dtype, shape) for _ in range(arity)]
    if name == "clamp" and pool.chance(0.5):
        operands[0], operands[2] = pool.operand(dtype, ()), pool.operand(dtype, ())
    if name == "round":
        operands.append(pool.random.choice(list(lax.RoundingMethod)))
    return Result(name, getattr(lax, name)(*operands), True)


def rounded(pool: Pool) -> Result:
    name, arity, among = pool.random.choice(ROUNDED + OF_COMPLEX)
    dtype, shape = pool.type(among), pool.shape()

    def operand() -> Array:
        if dtype in COMPLEX or pool.chance(0.5):
            return pool.input(dtype, shape)
        # XLA does not keep the sign of a zero through its rewrites, and division would show it.
        x = pool.operand(dtype, shape)
        return jnp.where(x == 0, np.array(0.75, dtype), x)

    return Result(name, getattr(lax, name)(*(operand() for _ in range(arity))), False)


def arithmetic(pool: Pool) -> Result:
    dtype, shape = pool.type(FLOATS + COMPLEX), pool.shape()
    x, y, z = (pool.operand(dtype, shape, small=True) for _ in range(3))
    return Result("arithmetic", x * y + z if pool.chance(0.5) else x - y, True)


def power(pool: Pool) -> Result:
    x = pool.operand(pool.type(NUMBERS), pool.shape(), small=True)
    return Result("integer_pow", lax.integer_pow(x, pool.between(0, 3)), True)


def select(pool: Pool) -> Result:
    dtype, shape, count = pool.type(), pool.shape(), pool.random.choice([2, 2, 3])
    which = pool.operand(PRED[0] if count == 2 else UNSIGNED[0], shape if pool.chance(0.8) else ())
    cases = [pool.operand(dtype, shape) for _ in range(count)]
    return Result("select", lax.select_n(which if count == 2 else which % 3, *cases), True)


def conversion(pool: Pool) -> Result:
    return Result("convert", convert(pool.any(), pool.random.choice(ALL)), True)


def make_complex(pool: Pool) -> Result:
    shape = pool.shape()
    return Result("complex", lax.complex(*(pool.operand(WIDE[0], shape) for _ in "ri")), True)


def bitcast(pool: Pool) -> Result:
    """No value of the pool is a float here, because those may differ in their NaNs and zeros."""
    source, target, shape = pool.type(REALS), pool.random.choice(REALS), pool.shape()
    if source.itemsize < target.itemsize:
        shape = (*shape, target.itemsize // source.itemsize)
    x = pool.input(source, shape) if source in FLOATS else pool.operand(source, shape)
    return Result("bitcast", lax.bitcast_convert_type(x, target), target not in FLOATS)


def reduce_precision(pool: Pool) -> Result:
    dtype = pool.type(FLOATS)
    exponent, mantissa = pool.between(2, 11), pool.between(0, 11 if dtype in HALVES else 30)
    x = pool.operand(dtype, pool.shape())
    return Result("reduce_precision", lax.reduce_precision(x, exponent, mantissa), True)


def total_order(pool: Pool) -> Result:
    draw = partial(pool.input, pool.type(FLOATS), pool.shape())
    compare = pool.random.choice([lax.lt_to_p, lax.le_to_p, lax.eq_to_p])
    return Result(compare.name, compare.bind(draw(), draw()), True)


def sweep(x: Array, y: Array, z: Array) -> list[Result]:
    """Every operation and conversion that the type of these arrays has."""
    results = [Result(f"convert to {it}", convert(x, it), True) for it in dict.fromkeys(ALL)]
    for rows, is_exact in (EXACT, True), (ROUNDED, False):
        for name, arity, among in rows:
            if x.dtype in among:
                results.append(Result(name, getattr(lax, name)(*[x, y, z][:arity]), is_exact))
    return results


OPERATIONS: dict[Callable[[Pool], Result], int] = {
    exact: 14,
    rounded: 8,
    arithmetic: 3,
    power: 1,
    select: 2,
    conversion: 3,
    make_complex: 1,
    bitcast: 1,
    reduce_precision: 1,
    total_order: 1,
}
