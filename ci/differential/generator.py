"""Random programs: chains of random operations, with loops, branches and calls among them."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import elementwise
import jax
import jax.numpy as jnp
import movement
import numpy as np
import sums
from arrays import INTEGERS, PRED, Array, Pool, Result
from jax import lax


def grow(pool: Pool, count: int) -> list[Result]:
    """Does `count` operations. Those with exact results feed later ones."""
    choices = OPERATIONS | CONTROL if pool.depth < 2 else OPERATIONS
    results = []
    for operation in pool.random.choices(list(choices), list(choices.values()), k=count):
        results.append(operation(pool))
        if results[-1].is_exact:
            pool.values.append(results[-1].value)
    return results


def body(pool: Pool, models: Sequence[Array]) -> Callable[..., list[Array]]:
    """A random function of any arrays, whose results have the types and shapes of `models`."""
    seed = pool.random.getrandbits(32)

    def function(*arguments: Array) -> list[Array]:
        inner = pool.inner(arguments)
        inner.random = Random(seed)
        grow(inner, inner.between(0, 2))
        results = []
        for model in models:
            # Passing arguments on, swapping them and updating them are what reuse memory.
            alike = [x for x in arguments if (x.dtype, x.shape) == (model.dtype, model.shape)]
            if alike and inner.chance(0.6):
                x = inner.random.choice(alike)
                results.append(movement.updated(inner, x) if inner.chance(0.5) else x)
            else:
                results.append(inner.operand(model.dtype, model.shape))
            inner.values.append(results[-1])
        return results

    return function


def state(pool: Pool) -> list[Array]:
    x = pool.any()
    return [x, *(pool.operand(x.dtype, x.shape) for _ in range(pool.between(0, 2))), pool.any()]


def keep(pool: Pool, name: str, arrays: Sequence[Array]) -> Result:
    pool.values.extend(arrays)
    return Result(name, pool.random.choice(arrays), True)


def repeat(pool: Pool) -> Result:
    first = state(pool)
    step, rounds = body(pool, first), np.array(pool.between(-1, 4), np.int32)
    limit = pool.declare(rounds) if pool.chance(0.5) else rounds
    last = lax.while_loop(
        lambda it: it[0] < limit, lambda it: (it[0] + 1, step(it[0], *it[1])), (np.int32(0), first)
    )
    return keep(pool, "while", last[1])


def scan(pool: Pool) -> Result:
    first, rounds = state(pool), pool.between(0, 5)
    xs = pool.operand(pool.type(), (rounds, *pool.lengths(pool.between(0, 2), 500)))
    step = body(pool, [*first, first[0]])

    def function(carry: list[Array], x: Array) -> tuple[list[Array], Array]:
        *carry, y = step(*carry, x)
        return carry, y

    last, ys = lax.scan(function, first, xs, reverse=pool.chance(0.3))
    return keep(pool, "scan", [*last, ys])


def branch(pool: Pool) -> Result:
    operands, count = state(pool), pool.between(2, 3)
    branches = [body(pool, operands) for _ in range(count)]
    if count == 2:
        which = pool.operand(PRED[0], ())
        return keep(pool, "cond", lax.cond(which, branches[0], branches[1], *operands))
    which = pool.index((), count - 1, INTEGERS[2])
    return keep(pool, "switch", lax.switch(which, branches, *operands, which))


def call(pool: Pool) -> Result:
    operands = state(pool)
    function = jax.jit(body(pool, operands))
    return keep(pool, "call", function(*function(*operands)))


OPERATIONS = elementwise.OPERATIONS | movement.OPERATIONS | sums.OPERATIONS
CONTROL: dict[Callable[[Pool], Result], int] = {repeat: 2, scan: 1, branch: 2, call: 1}


def program(seed: int) -> tuple[Callable[..., Any], list[Array], list[tuple[str, bool]]]:
    """A function, its inputs, and for each result its operation and whether it is exact."""

    def trace(declare: Callable[[Array], Array]) -> list[Result]:
        pool = Pool(Random(seed), declare, 0.6 if seed % 2 else 0.9)
        *results, last = grow(pool, pool.between(2, 12))
        # What is not a result can be fused away.
        return [*(it for it in results if not it.is_exact or pool.chance(0.6)), last]

    # The first trace finds out what inputs there are.
    inputs: list[Array] = []
    notes: list[tuple[str, bool]] = []

    def record(values: Array) -> Array:
        inputs.append(values)
        return jnp.zeros_like(values)

    def function(*arguments: Array) -> list[Array]:
        given = iter(arguments)
        return [result.value for result in trace(lambda _: next(given))]

    jax.eval_shape(lambda: notes.extend((it.operation, it.is_exact) for it in trace(record)))
    return function, inputs, notes
