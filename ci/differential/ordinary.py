"""Programs as a user of JAX would write them."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from arrays import Array
from jax import lax, nn, random
from jax.experimental.ode import odeint
from jax.scipy import signal, special, stats

Shape = tuple[int, ...]
# Stands for a random key among the shapes of inputs.
KEY = (-1,)
# For each, a function and the shapes of its inputs.
PROGRAMS: dict[str, tuple[Callable[..., Any], tuple[Shape, ...]]] = {}
# Those that need an operation that is not covered.
REFUSED: dict[str, str] = {}


def takes(*shapes: Shape, refused: str | None = None) -> Callable[[Callable[..., Any]], None]:
    def register(function: Callable[..., Any]) -> None:
        PROGRAMS[function.__name__] = function, shapes
        if refused:
            REFUSED[function.__name__] = refused

    return register


def program(name: str) -> tuple[Callable[..., Any], list[Array]]:
    (function, shapes), source = PROGRAMS[name], np.random.default_rng(0)
    return function, [
        random.key(7) if shape == KEY else source.standard_normal(shape, np.float32)
        for shape in shapes
    ]


def dense(x: Array, weights: Array) -> Array:
    return x @ weights / weights.shape[0] ** 0.5


def labels(x: Array, count: int) -> Array:
    """Whole numbers below `count`."""
    return (abs(x) * 1024).astype(jnp.int32) % count


def convolve(x: Array, filters: Array, stride: int = 1, groups: int = 1) -> Array:
    numbers = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(x, filters, (stride, stride), "SAME", None, None, numbers, groups)
    return y / prod(filters.shape[:-1]) ** 0.5


def pool(x: Array, first: float, combine: Callable[..., Array]) -> Array:
    return lax.reduce_window(x, first, combine, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


@takes(KEY, (50,))
def sampling(key: Array, x: Array) -> Any:
    keys = iter(random.split(random.fold_in(key, labels(x[0], 100)), 12))
    continuous: list[Callable[..., Array]] = [random.uniform, random.normal, random.exponential]
    return [
        *(draw(next(keys), (33, 7)) for draw in continuous),
        random.bits(next(keys), (101,)),
        random.randint(next(keys), (64,), -5, 1000),
        random.bernoulli(next(keys), 0.3, (64,)),
        random.categorical(next(keys), x, shape=(9,)),
        random.truncated_normal(next(keys), -2, 2, (40,)),
    ]


@takes((6,))
def rejection_sampling(x: Array) -> Any:
    return random.gamma(random.key(1), abs(x) + 0.5), random.poisson(random.key(2), abs(x) * 9)


@takes((12, 3, 10), (26, 64))
def lstm_gradient(xs: Array, weights: Array) -> Any:
    def loss(weights: Array) -> Array:
        def step(state: Any, x: Array) -> Any:
            i, f, g, o = jnp.split(dense(jnp.concatenate([state[0], x], -1), weights), 4, -1)
            cell = nn.sigmoid(f + 1) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
            return (nn.sigmoid(o) * jnp.tanh(cell), cell), cell

        return jnp.mean(lax.scan(step, (jnp.zeros((3, 16)),) * 2, xs)[1] ** 2)

    return jax.value_and_grad(loss)(weights)


@takes((50, 32), (32, 96))
def decoding_with_a_cache(table: Array, weights: Array) -> Any:
    def rotate(x: Array, position: Array) -> Array:
        angle, (a, b) = position * 100 ** -jnp.linspace(0, 1, 4), jnp.split(x, 2, -1)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    def step(at: Array, state: Any) -> Any:
        tokens, cache = state
        q, k, v = dense(table[tokens[at]], weights).reshape(3, 4, 8)
        cache = lax.dynamic_update_slice(cache, jnp.stack([rotate(k, at), v])[None], (at, 0, 0, 0))
        scores = jnp.einsum("hd,thd->ht", rotate(q, at), cache[:, 0])
        attention = nn.softmax(scores, where=jnp.arange(12) <= at)
        logits = table @ jnp.einsum("ht,thd->hd", attention, cache[:, 1]).ravel()
        return lax.dynamic_update_index_in_dim(tokens, logits.argmax(), at + 1, 0), cache

    return lax.fori_loop(0, 11, step, (jnp.ones(12, jnp.int32), jnp.zeros((12, 2, 4, 8))))


@takes((2, 19, 4, 8), (2, 19, 2, 8), (2, 19, 2, 8))
def attention_gradient(*qkv: Array) -> Any:
    attend = jax.checkpoint(partial(nn.dot_product_attention, is_causal=True))
    return jax.grad(lambda qkv: jnp.sum(attend(*qkv) ** 2))(qkv)


@takes((4, 12, 12, 3), (3, 3, 3, 8), (3, 3, 1, 8), (72, 10))
def training_with_average_pooling(x: Array, *weights: Array) -> Any:
    def loss(weights: Any) -> Array:
        y = nn.standardize(convolve(x, weights[0], stride=2), (0, 1, 2))
        y = pool(convolve(nn.gelu(y, approximate=False), weights[1], groups=8), 0.0, lax.add) / 4
        y = y * random.bernoulli(random.key(0), 0.9, y.shape)
        scores = nn.log_softmax(dense(y.reshape(4, -1), weights[2]))
        return -jnp.mean(scores * nn.one_hot(labels(x[:, 0, 0, 0], 10), 10))

    value, gradients = jax.value_and_grad(loss)(weights)
    return (
        value,
        gradients,
        [w - 0.1 * g / jnp.sqrt(g * g + 1e-4) for w, g in zip(weights, gradients)],
    )


@takes((2, 8, 8, 3), refused="select-and-scatter")
def max_pooling_gradient(x: Array) -> Any:
    return jax.grad(lambda x: pool(x, -jnp.inf, lax.max).sum())(x)


@takes((100, 16), (5, 7))
def embeddings(table: Array, x: Array) -> Any:
    ids = labels(x, 120) - 10
    rows = table[ids]
    return rows.mean(1), jnp.take(table, ids, 0), jnp.take_along_axis(rows, ids[..., None] % 16, -1)


@takes((100, 16), (5, 7), refused="scatter")
def embedding_gradient(table: Array, x: Array) -> Any:
    return jax.grad(lambda table: jnp.sum(table[labels(x, 100)] ** 2))(table)


@takes((40,), refused="sort")
def median(x: Array) -> Any:
    return jnp.median(x)


@takes((40,), refused="topk")
def top_k(x: Array) -> Any:
    return lax.top_k(x, 3)


@takes((5, 5), refused="custom-call")
def solving(x: Array) -> Any:
    return jnp.linalg.cholesky(x @ x.T)


@takes((3, 3000))
def running_totals(x: Array) -> Any:
    def chain(a: Any, b: Any) -> Any:
        return a[0] * b[0], a[1] * b[0] + b[1]

    recurrence = lax.associative_scan(chain, (nn.sigmoid(x[0, :21]), x[1, :21]))
    return x.cumsum(1), x.cumsum(0), lax.cumlogsumexp(x[:, :90], 1), recurrence, x.argmin(1)


@takes((300, 5))
def statistics(x: Array) -> Any:
    holes = jnp.where(x > 1, jnp.nan, x)
    curve = jnp.interp(x[:, 0], jnp.linspace(-2, 2, 9), x[:9, 1])
    moments = jnp.cov(x.T), jnp.nanstd(holes, 0), jnp.nanargmax(holes, 0), nn.logsumexp(x)
    return moments, curve, jnp.linalg.norm(x, axis=1), jnp.trace(x), jnp.diff(jnp.roll(x, 3, 0))


@takes((64,))
def special_functions(x: Array) -> Any:
    size = abs(x) + 0.1
    gamma = special.gammaln(size), special.digamma(size), special.gammainc(size, size[::-1])
    activations = nn.softplus(x), nn.elu(x), nn.mish(x), nn.hard_swish(x), nn.log_sigmoid(x)
    others = stats.norm.logcdf(x), special.ndtri(nn.sigmoid(x)), jnp.sinc(x), jnp.hypot(x, size)
    return gamma, activations, others, jnp.frexp(x), x // 0.25, special.zeta(size + 1, size)


@takes((200, 2))
def k_means(points: Array) -> Any:
    def step(state: Any) -> Any:
        distances = jnp.square(points[:, None] - state[0]).sum(-1)
        members = nn.one_hot(distances.argmin(1), 4)
        return members.T @ points / members.sum(0)[:, None], state[0]

    return lax.while_loop(lambda it: ~jnp.allclose(*it), step, (points[:4], points[4:8]))


@takes((2,))
def adaptive_ode(start: Array) -> Any:
    def pendulum(y: Array, _: Array) -> Array:
        return jnp.stack([y[1], -jnp.sin(y[0]) - y[1] / 4])

    def step(state: Any) -> Any:
        time, size, y = state
        rough = y + size * pendulum(y, time)
        fine = (y + rough + size * pendulum(rough, time)) / 2
        is_close = abs(fine - rough).max() < 1e-3
        return lax.cond(
            is_close, lambda: (time + size, size * 2, fine), lambda: (time, size / 2, y)
        )

    return lax.while_loop(lambda state: state[0] < 2, step, (0.0, 1.0, start))


@takes((2,), refused="scatter")
def library_ode(start: Array) -> Any:
    return odeint(lambda y, _: -y, start, jnp.linspace(0, 1, 5))  # type: ignore[no-untyped-call]


@takes((3, 250), (24, 20))
def filtering(x: Array, image: Array) -> Any:
    frequencies = jnp.fft.rfftfreq(250)
    delay = jnp.exp(-6j * jnp.pi * frequencies) / (1 + 9j * frequencies)
    spectrum = jnp.fft.fftshift(jnp.fft.fft2(image))
    smooth = signal.fftconvolve(image, image[:5, :3], "same"), jnp.convolve(x[0], jnp.hanning(9))
    filtered = jnp.fft.irfft(jnp.fft.rfft(x) * delay), jax.scipy.fft.dct(x)
    return filtered, smooth, abs(spectrum), jnp.angle(delay), spectrum @ spectrum.conj().T


@takes((16, 32), (32, 48), (48, 10))
def bfloat16_model(*arrays: Array) -> Any:
    # On a grid, so that no sum rounds in f32, and the order of its terms cannot show.
    x, up, down = (jnp.round(it * 4).astype(jnp.bfloat16) / 8 for it in arrays)

    def loss(up: Array, down: Array) -> Array:
        return (nn.relu(x @ up) @ down).astype(jnp.float32).max(1).sum()

    return jax.value_and_grad(loss, (0, 1))(up, down)


@takes((2000, 8))
def half_precision_bias_gradient(x: Array) -> Any:
    def gradient(x: Array) -> Array:
        return jax.grad(lambda bias: jnp.sum((x + bias) * x))(jnp.zeros(8, x.dtype))

    return [gradient((x > -9).astype(dtype)) for dtype in (jnp.bfloat16, jnp.float16)]


@takes((9, 64), (64, 20))
def quantised_layer(x: Array, weights: Array) -> Any:
    a, b = (jnp.clip(jnp.round(it * 64), -128, 127).astype(jnp.int8) for it in (x, weights))
    return jnp.matmul(a, b, preferred_element_type=jnp.int32) / 4096, jnp.packbits(x > 0)


@takes((2, 9, 7, 3), (3, 3, 3, 2))
def images(x: Array, filters: Array) -> Any:
    methods = ("nearest", "bilinear", "lanczos3")
    resized = [jax.image.resize(x, (2, 13, 5, 3), method) for method in methods]
    padded = [jnp.pad(x[0], 2, mode) for mode in ("reflect", "wrap", "edge")]
    return resized, padded, lax.conv_transpose(x, filters, (2, 2), "SAME")


@takes((8,), (5, 8))
def derivatives(x: Array, weights: Array) -> Any:
    def energy(x: Array) -> Array:
        return jnp.sum(nn.softplus(weights @ x) ** 2) + jnp.prod(jnp.cos(x))

    return jax.hessian(energy)(x), jax.vmap(jax.grad(energy))(weights)


@takes((30,))
def batched_loops(x: Array) -> Any:
    def collatz(n: Array) -> Array:
        def step(state: Any) -> Any:
            return lax.cond(state[0] % 2, lambda n: 3 * n + 1, lambda n: n // 2, state[0]), state[
                1
            ] + 1

        return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]

    return jax.vmap(collatz)(labels(x, 200)), jnp.gcd(labels(x, 999), 360)
