"""XLA:CPU's side of the `replay` row."""

import jax
import jax.numpy as jnp
import numpy as np

# Either would merge the kernels.
OPTIONS: dict[str, str | bool] = {"xla_disable_hlo_passes": "fusion,small-while-loop-hoisting"}


class Peer:
    """A chain of `kernels` additions of `length` words.

    All rounds of a run are one loop in one call, so that Python's dispatch is not counted.
    """

    def __init__(self, kernels: str, length: str) -> None:
        self.parts = int(kernels)

        def rounds(count: jax.Array, y: jax.Array, step: jax.Array) -> jax.Array:
            def chain(_: jax.Array, y: jax.Array) -> jax.Array:
                for _kernel in range(self.parts):
                    y = jax.lax.add(y, step)
                return y

            result: jax.Array = jax.lax.fori_loop(0, count, chain, y)
            return result

        self.y = jnp.zeros(int(length), jnp.uint32)
        self.step = jnp.ones(int(length), jnp.uint32)
        self.rounds = jax.jit(rounds).lower(np.int32(0), self.y, self.step).compile(OPTIONS)
        text = self.rounds.as_text() or ""
        assert text.count(" fusion(") >= self.parts and " call(" not in text, "kernels were merged"

    def run(self, count: int) -> None:
        self.y = self.rounds(np.int32(count), self.y, self.step).block_until_ready()

    def check(self, total: int) -> None:
        assert (np.asarray(self.y) == total * self.parts % 2**32).all()
