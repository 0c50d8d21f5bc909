"""NumPy's and JAX's side of the math libraries' rows.

NumPy writes into a given array where it can, and uses SciPy's BLAS for what it lacks. JAX
compiles each operation, has its inputs on the device, and is given its last result to overwrite.
"""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from math import prod
from typing import Any

# Some machines hold OpenBLAS to an older processor's kernels, which would flatter us.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

LIBRARY = sys.argv[2]
np: Any = import_module("numpy")
xp = np
if LIBRARY == "jax":
    jax: Any = import_module("jax")
    jax.config.update("jax_enable_x64", True)
    xp, lax = jax.numpy, jax.lax
else:
    blas: Any = import_module("scipy.linalg.blas")

Array = Any
TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
TYPES |= {"c64": "complex64", "c128": "complex128"}


def numbers(operand: int, name: str, dims: list[int]) -> Array:
    """The same numbers as ours, aligned to a cache line as ours are."""
    index = np.arange(prod(dims) * (2 if name[0] == "c" else 1), dtype=np.uint32)
    mixed = (index + np.uint32(7919 * operand)) * np.uint32(0x9E3779B9)
    parts = ((mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B) >> 25) / 64 - 1
    values = (parts.view(np.complex128) if name[0] == "c" else parts).astype(TYPES[name])
    if LIBRARY == "jax":
        return xp.array(values.reshape(dims))
    space = np.empty(values.nbytes + 64, np.uint8)
    aligned = space[-space.ctypes.data % 64 :][: values.nbytes].view(values.dtype)
    aligned[:] = values
    return aligned.reshape(dims)


def into(out: Array) -> dict[str, Array]:
    return {"out": out} if LIBRARY == "numpy" else {}


def product(a: Array, b: Array, out: Array, transposed: list[bool]) -> Array:
    return xp.matmul(a.mT if transposed[0] else a, b.mT if transposed[1] else b, **into(out))


def axpy(x: Array, y: Array, alpha: float) -> Array:
    return alpha * x + y if LIBRARY == "jax" else ROUTINES["axpy"](x, y, a=alpha)


def scal(x: Array, alpha: float) -> Array:
    return alpha * x if LIBRARY == "jax" else ROUTINES["scal"](alpha, x)


def trsm(a: Array, b: Array, out: Array, left: bool) -> Array:
    if LIBRARY == "jax":
        return lax.linalg.triangular_solve(a, b, left_side=left, lower=True)
    out[:] = b
    return ROUTINES["trsm"](1.0, a.T, out.T, side=int(left), overwrite_b=True).T


def fft(x: Array, out: Array, kind: str, lengths: list[int]) -> Array:
    name = {"Forward": "fftn", "Inverse": "ifftn", "RealForward": "rfftn", "RealInverse": "irfftn"}
    return getattr(xp.fft, name[kind])(x, lengths, range(1, x.ndim), **into(out))


def random(out: Array, normal: bool) -> Array:
    if LIBRARY == "jax":
        # A seed that the compiler cannot know keeps it from drawing the numbers once.
        key = jax.random.key(out[0].astype(np.int32))
        return (jax.random.normal if normal else jax.random.uniform)(key, out.shape, out.dtype)
    draw = GENERATOR.standard_normal if normal else GENERATOR.random
    return draw(dtype=out.dtype, out=out)


def conv(a: Array, b: Array, out: Array, window: Any, groups: int, result: int) -> Array:
    """`result` is which of the input, the filter and the output is computed."""
    convolve = partial(
        lax.conv_general_dilated,
        window_strides=window["stride"],
        padding=[tuple(pair) for pair in window["padding"]],
        rhs_dilation=window["dilation"],
        dimension_numbers=("NHWC", "HWIO", "NHWC") if window["nhwc"] else None,
        feature_group_count=groups,
    )
    if result == 2:
        return convolve(a, b)
    linear = (lambda x: convolve(x, a)) if result == 0 else (lambda w: convolve(a, w))
    return jax.linear_transpose(linear, out)(b)[0]


def pool(x: Array, *rest: Array, window: Any, maximum: bool) -> Array:
    def axes(pair: list[Any], other: Any) -> list[Any]:
        return [other, *pair, other] if window["nhwc"] else [other, other, *pair]

    def pooled(x: Array) -> Array:
        padding = axes([tuple(pair) for pair in window["padding"]], (0, 0))
        geometry = axes(window["size"], 1), axes(window["stride"], 1), padding
        if maximum:
            return lax.reduce_window(x, -np.inf, lax.max, *geometry)
        return lax.reduce_window(x, 0.0, lax.add, *geometry) / prod(window["size"])

    return pooled(x) if len(rest) == 1 else jax.vjp(pooled, x)[1](rest[0])[0]


def softmax(x: Array, out: Array) -> Array:
    powers = xp.exp(xp.subtract(x, x.max(1, keepdims=True), **into(out)), **into(out))
    return xp.divide(powers, powers.sum(1, keepdims=True), **into(out))


def layer_norm(x: Array, scale: Array, bias: Array, out: Array, epsilon: float) -> Array:
    y = xp.subtract(x, x.mean(1, keepdims=True), **into(out))
    y *= 1 / xp.sqrt((y * y).mean(1, keepdims=True) + epsilon)
    y *= scale
    y += bias
    return y


GENERATOR = np.random.Generator(np.random.Philox(1))
ROUTINES: dict[str, Callable[..., Array]] = {}


class Peer:
    """Repeats one operation. Its last operand is its result."""

    def __init__(self, _library: str, task: str) -> None:
        self.task = json.loads(task)
        name = self.task["name"]
        self.call = partial(globals()[name], **self.task["options"])
        self.reset()
        if LIBRARY == "jax":
            self.call = jax.jit(self.call, donate_argnums=len(self.inputs), keep_unused=True)
        elif name in ("axpy", "scal", "trsm"):
            ROUTINES[name] = blas.get_blas_funcs(name, [self.out])

    def reset(self) -> None:
        operands = enumerate(self.task["operands"])
        *self.inputs, self.out = [numbers(index, *shape) for index, shape in operands]
        if self.task["name"] == "trsm":
            order = len(self.inputs[0])
            self.inputs[0] += order * xp.eye(order, dtype=self.out.dtype)

    def run(self, count: int) -> None:
        call, inputs, out = self.call, self.inputs, self.out
        for _ in range(count):
            out = call(*inputs, out)
        self.out = out.block_until_ready() if LIBRARY == "jax" else out

    def check(self, _total: int) -> None:
        self.reset()
        dtype = self.out.dtype
        self.run(1)
        found, answer = np.ravel(self.out), self.task["answer"]
        assert found.dtype == dtype
        if "moments" in answer:
            pairs = list(zip([found.mean(dtype=float), found.std(dtype=float)], answer["moments"]))
        else:
            pairs = [(complex(found[at]), complex(*parts)) for at, *parts in answer["samples"]]
        assert all(abs(value - expected) <= answer["error"] for value, expected in pairs), pairs
