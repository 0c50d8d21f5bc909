#!/usr/bin/env python3
"""Runs random and ordinary JAX programs with `se run`, and compares the results with JAX's own."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import elementwise
import generator
import jax
import jax.numpy as jnp
import numpy as np
import ordinary
from arrays import PRED, REALS, Array, Type, awkward

XLA_OPTIONS: dict[str, Any] = {
    # Otherwise XLA may skip the rounding of a 16-bit float between two operations.
    "xla_allow_excess_precision": False,
    # That library's minimum and maximum drop NaNs.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # It miscounts the leading zeros of narrow negative integers.
    "xla_disable_hlo_passes": "constant_folding",
    # Halves the time of a run.
    "xla_backend_optimization_level": 0,
}


@dataclass
class Case:
    text: str
    inputs: list[Array]
    results: list[Array]
    # For each result, what made it and whether it must be exactly equal.
    notes: list[tuple[str, bool]]
    # An operation that is not covered, and that the error must name.
    refusal: str | None = None


def contents(array: Array) -> Array:
    is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array)


def evaluate(function: Callable[..., Any], inputs: Sequence[Any]) -> Case:
    lowered = jax.jit(function, keep_unused=True).lower(*inputs)
    module: Any = lowered.compiler_ir("hlo")
    results = jax.tree.leaves(lowered.compile(XLA_OPTIONS)(*inputs))
    text, notes = module.as_hlo_text(True), [("", False)] * len(results)
    return Case(text, list(map(contents, inputs)), list(map(contents, results)), notes)


def random_case(seed: int) -> Case:
    with jax.enable_x64(True):
        function, inputs, notes = generator.program(seed)
        return replace(evaluate(function, inputs), notes=notes)


def sweep_case(dtype: Type) -> Case:
    """On every pair of awkward values."""
    x, y = (it.ravel() for it in np.meshgrid(awkward(dtype), awkward(dtype)))
    inputs = [x, y, np.random.default_rng(0).permutation(x)]
    notes: list[tuple[str, bool]] = []

    def function(*arrays: Array) -> list[Array]:
        results = elementwise.sweep(*arrays)
        notes.extend((it.operation, it.is_exact) for it in results)
        return [it.value for it in results]

    with jax.enable_x64(True):
        return replace(evaluate(function, inputs), notes=notes)


def ordinary_case(name: str) -> Case:
    return replace(evaluate(*ordinary.program(name)), refusal=ordinary.REFUSED.get(name))


def agree(actual: Array, expected: Array, is_exact: bool) -> Array:
    """Within 1e-4 of the value or of a typical one. XLA's own 16-bit functions are rougher."""
    if not jnp.issubdtype(expected.dtype, jnp.inexact):
        return actual == expected
    dtype = expected.dtype
    actual, expected = (it.astype(np.result_type(dtype, "f8")) for it in (actual, expected))
    if is_exact:
        return np.isclose(actual, expected, 0, 1e-30, equal_nan=True)
    sizes = np.abs(expected[np.isfinite(expected)])
    typical = np.percentile(sizes, 75, method="lower") if sizes.size else 0.0
    # Huge values must not excuse errors in the others.
    slack = 1e-4 * min(typical, 10.0) + (1e-7 if dtype == np.float16 else 1e-30)
    tolerance = {"float16": 3 * 2**-10, "bfloat16": 3 * 2**-7}.get(dtype.name, 1e-4)
    return np.isclose(actual, expected, tolerance, slack, equal_nan=True)


def stored(array: Array) -> Array:
    """The .npy format has no bfloat16."""
    return array.view(np.uint16) if array.dtype == jnp.bfloat16 else array


def problems(case: Case, se: str, platform: str, folder: Path) -> Iterator[str]:
    (folder / "program.hlo").write_text(case.text)
    for stem, arrays in ("input", case.inputs), ("expected", case.results):
        for at, array in enumerate(arrays):
            np.save(folder / f"{stem}{at}.npy", stored(array))
    files = [folder / "program.hlo", *(folder / f"input{i}.npy" for i in range(len(case.inputs)))]
    command = [se, "run", *map(str, files), "--out-dir", str(folder), "--platform", platform]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if case.refusal:
        lines = enumerate(case.text.splitlines(), 1)
        places = [f"program.hlo:{at}:" for at, line in lines if f" {case.refusal}(" in line]
        is_named = f"`{case.refusal}`" in done.stderr and any(it in done.stderr for it in places)
        if done.returncode != 1 or not is_named:
            yield f"`{case.refusal}` was not refused by name and line: {done.stderr}"
        return
    if done.returncode != 0:
        yield f"exit status {done.returncode}: {done.stderr.strip()[-400:]}"
        return
    for at, (expected, (operation, is_exact)) in enumerate(zip(case.results, case.notes)):
        actual, name = np.load(folder / f"result{at}.npy"), f"result{at} {operation}".strip()
        if (actual.dtype, actual.shape) != (stored(expected).dtype, expected.shape):
            yield f"{name} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
            continue
        actual = actual.view(expected.dtype)
        with np.errstate(all="ignore"):
            wrong = np.flatnonzero(~agree(actual, expected, is_exact))
        if wrong.size:
            yield (
                f"{name}: {wrong.size} of {expected.dtype}{expected.shape} differ; element "
                f"{wrong[0]} is {actual.flat[wrong[0]]}, not {expected.flat[wrong[0]]}"
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("se", help="the built `se` command")
    parser.add_argument("--platform", action="append", help="may be repeated (default: host)")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many random programs")
    parser.add_argument("--sweep", action="store_true", help="also each elementwise operation")
    parser.add_argument("--ordinary", action="store_true", help="also run the ordinary programs")
    parser.add_argument("--keep", type=Path, help="a folder for the files of those that fail")
    options = parser.parse_args()

    seeds = range(options.first, options.first + options.count)
    cases = {f"seed{seed}": partial(random_case, seed) for seed in seeds}
    if options.sweep:
        cases |= {dtype.name: partial(sweep_case, dtype) for dtype in REALS + PRED}
    if options.ordinary:
        cases |= {name: partial(ordinary_case, name) for name in ordinary.PROGRAMS}
    passed = failed = skipped = 0
    for name, make in cases.items():
        try:
            case = make()
        except jax.errors.JaxRuntimeError as error:
            print(f"{name} is skipped, because XLA fails on it: {error!s:.200}")
            skipped += 1
            continue
        for platform in options.platform or ["host"]:
            with tempfile.TemporaryDirectory() as folder:
                found = list(problems(case, options.se, platform, Path(folder)))
                if found and options.keep:
                    shutil.copytree(folder, options.keep / f"{name}-{platform}", dirs_exist_ok=True)
            for problem in found:
                print(f"{name} on {platform}: {problem}", flush=True)
            passed, failed = passed + (not found), failed + bool(found)
    # As Rust's test runner puts it, which is what `cargo xtask` counts.
    verdict = "FAILED" if failed else "ok"
    print(f"test result: {verdict}. {passed} passed; {failed} failed; {skipped} ignored;")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
