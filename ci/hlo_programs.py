#!/usr/bin/env python3
"""The programs of the `hlo-*` benchmarks, and JAX's side of those rows.

`hlo_programs.py NAME SIZE FOLDER` writes one as program.hlo, with inputN.npy and XLA's resultN.npy.
"""

import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import lax

# A function of arrays, and its arguments.
Program = tuple[Callable[..., Any], list[Any]]
RANDOM = np.random.default_rng(1)


def normal(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, np.float32)


def affine(*shape: int) -> list[Any]:
    """Weights that keep values near 1, and a bias."""
    return [normal(*shape) / prod(shape[:-1]) ** 0.5, normal(shape[-1]) / 10]


def pairs(weights: Sequence[Any]) -> list[tuple[Any, Any]]:
    return list(zip(weights[::2], weights[1::2], strict=True))


def mlp(medium: bool) -> Program:
    def forward(x: Any, *weights: Any) -> Any:
        for depth, (w, b) in enumerate(pairs(weights)):
            x = (jax.nn.relu(x) if depth else x) @ w + b
        return x

    batch, *widths = (128, 784, 512, 512, 10) if medium else (8, 32, 64, 64, 10)
    weights = [array for shape in pairwise(widths) for array in affine(*shape)]
    return forward, [normal(batch, widths[0]), *weights]


def train_step(medium: bool) -> Program:
    forward, (images, *start) = mlp(medium)

    def loss(weights: Sequence[Any], x: Any, labels: Any) -> Any:
        chosen = jax.nn.one_hot(labels, 10) * jax.nn.log_softmax(forward(x, *weights))
        return -chosen.sum(-1).mean()

    def descend(x: Any, labels: Any, *weights: Any) -> Any:
        value, slopes = jax.value_and_grad(loss)(weights, x, labels)
        return value, *(w - 0.5 * slope for w, slope in zip(weights, slopes, strict=True))

    return descend, [images, RANDOM.integers(10, size=len(images), dtype=np.int32), *start]


def transformer_block(medium: bool, blocks: int = 1) -> Program:
    tokens, width, heads = (128, 768, 12) if medium else (16, 64, 2)

    def normalise(x: Any, gain: Any, bias: Any) -> Any:
        scale = lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        return (x - x.mean(-1, keepdims=True)) * scale * gain + bias

    def attend(packed: Any) -> Any:
        parts = jnp.split(packed, 3, -1)
        q, k, v = (part.reshape(tokens, heads, -1).swapaxes(0, 1) for part in parts)
        causal = jnp.tril(jnp.ones((tokens, tokens), bool))
        logits = jnp.where(causal, q @ k.mT / (width / heads) ** 0.5, -1e9)
        return (jax.nn.softmax(logits) @ v).swapaxes(0, 1).reshape(tokens, width)

    def forward(x: Any, *weights: Any) -> Any:
        for start in range(0, len(weights), 12):
            first, qkv, out, second, up, down = pairs(weights[start : start + 12])
            x += attend(normalise(x, *first) @ qkv[0] + qkv[1]) @ out[0] + out[1]
            x += jax.nn.gelu(normalise(x, *second) @ up[0] + up[1]) @ down[0] + down[1]
        return x

    shapes = [[1], [1, 3], [1, 1], [1], [1, 4], [4, 1]] * blocks
    weights = [array for shape in shapes for array in affine(*(width * it for it in shape))]
    return forward, [normal(tokens, width), *weights]


def conv_net(medium: bool) -> Program:
    def forward(x: Any, *weights: Any) -> Any:
        *filters, (head, offset) = pairs(weights)
        for w, b in filters:
            y = lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
            pool = (1, 2, 2, 1)
            x = lax.reduce_window(jax.nn.relu(y + b), -np.inf, lax.max, pool, pool, "VALID")
        return x.reshape(len(x), -1) @ head + offset

    batch, side, depth = (32, 32, 32) if medium else (1, 16, 8)
    filters = affine(3, 3, 3, depth) + affine(3, 3, depth, 2 * depth)
    return forward, [normal(batch, side, side, 3), *filters, *affine(side**2 // 8 * depth, 10)]


def rnn(medium: bool) -> Program:
    def forward(xs: Any, w: Any, u: Any) -> Any:
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x @ u),) * 2, jnp.zeros_like(xs[0]), xs)[1]

    steps, batch, width = (128, 16, 256) if medium else (16, 1, 32)
    return forward, [normal(steps, batch, width), *(affine(width, width)[0] for _ in range(2))]


def spectrum(medium: bool) -> Program:
    return lambda x: abs(jnp.fft.rfft(x)), [normal(64, 4096) if medium else normal(1, 256)]


def others() -> dict[str, Program]:
    """Programs that are mostly generated code, where the six above are mostly library calls."""

    def adam(w: Any, g: Any, m: Any, v: Any) -> Any:
        m, v = 0.9 * m + 0.1 * g, 0.99 * v * v + 0.01 * g * g
        return w - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v

    def gravity(x: Any) -> Any:
        apart = x[:, None] - x[None]
        return (apart * lax.rsqrt((apart**2).sum(-1, keepdims=True) + 1) ** 3).sum(1)

    def diffuse(_: Any, x: Any) -> Any:
        edged = jnp.pad(x, 1)
        return (edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2]) / 4

    def standardise(x: Any) -> Any:
        return (x - x.mean((0, 1, 2))) / x.std((0, 1, 2))

    def noise(seed: Any) -> Any:
        return jax.random.normal(jax.random.key(seed), (500, 500))

    rows = RANDOM.integers(5000, size=2000, dtype=np.int32)
    return {
        "adam": (adam, [normal(700, 500) for _ in range(4)]),
        "argmax": (lambda x: x.argmax(-1), [normal(300, 1000)]),
        "batch_norm": (standardise, [normal(16, 28, 28, 48)]),
        "cumsum": (lambda x: x.cumsum(-1), [normal(100, 3000)]),
        "embedding": (lambda table, rows: table[rows], [normal(5000, 200), rows]),
        "gravity": (gravity, [normal(500, 3)]),
        "noise": (noise, [np.int32(7)]),
        "softmax": (jax.nn.softmax, [normal(300, 1000)]),
        "stencil": (lambda x: lax.fori_loop(0, 20, diffuse, x), [normal(200, 300)]),
        "transpose": (lambda x: x.T + 1, [normal(1024, 1536)]),
        "waves": (lambda x: jnp.sin(x) * jnp.cos(3 * x) + lax.erf(x), [normal(300, 1000)]),
    }


def make(name: str, size: str) -> Program:
    """`size` is `small`, `medium`, or a number of small transformer blocks."""
    if size.isdigit():
        return transformer_block(False, int(size))
    for program in mlp, train_step, transformer_block, conv_net, rnn, spectrum:
        if program.__name__ == name:
            return program(size == "medium")
    return others()[name]


class Peer:
    """Writes a program to `folder`, and then, by `job`, runs or compiles it."""

    def __init__(self, name: str, size: str, folder: str, job: str = "run") -> None:
        config: Any = jax.config
        # A caller that waits for each result is served soonest on its own thread.
        config.update("jax_cpu_enable_async_dispatch", False)
        function, inputs = make(name, size)
        self.job, self.inputs = job, jax.device_put(inputs)
        self.jitted = jax.jit(lambda *inputs: jax.tree.leaves(function(*inputs)))
        lowered: Any = self.jitted.lower(*inputs)
        self.source = lowered.as_text()
        self.results: list[Any] = []
        # Operation by operation, which takes no long compilation.
        self.expected = jax.tree.leaves(function(*self.inputs))
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "program.hlo").write_text(lowered.compiler_ir("hlo").as_hlo_text(True))
        for stem, arrays in ("input", inputs), ("result", self.expected):
            for number, array in enumerate(arrays):
                np.save(Path(folder, f"{stem}{number}"), array)

    def run(self, count: int) -> None:
        if self.job == "compile":
            backend, options = (
                jax.extend.backend.get_backend(),
                jax.extend.backend.get_compile_options(1, 1),
            )
            for _ in range(count):
                self.compiled = backend.compile_and_load(self.source, jax.devices()[:1], options)
            return
        jitted, inputs = self.jitted, self.inputs
        for _ in range(count):
            self.results = jitted(*inputs)
            self.results[0].block_until_ready()

    def check(self, _total: int) -> None:
        results = self.compiled.execute(self.inputs) if self.job == "compile" else self.results
        for result, expected in zip(results, self.expected, strict=True):
            np.testing.assert_allclose(result, expected, 1e-3, 1e-3 * abs(expected).mean())


if __name__ == "__main__":
    Peer(*sys.argv[1:])
