"""NumPy's side of the `relayout` row."""

from math import prod

import numpy as np


class Peer:
    """Makes row-major copies of `arrays` arrays that are stored in the order `minor_to_major`."""

    def __init__(self, itemsize: str, dims: str, minor_to_major: str, arrays: str) -> None:
        dtype = {"1": "u1", "2": "f2", "4": "f4", "8": "f8"}[itemsize]
        shape = [int(dim) for dim in dims.split()]
        major_to_minor = [int(dim) for dim in reversed(minor_to_major.split())]
        stored = (np.arange(prod(shape), dtype=np.uint32) % 251).astype(dtype)
        stored = stored.reshape([shape[dim] for dim in major_to_minor])
        axes = [major_to_minor.index(dim) for dim in range(len(shape))]
        self.sources = [stored.copy().transpose(axes) for _ in range(int(arrays))]
        self.results = self.sources

    def run(self, count: int) -> None:
        for _ in range(count):
            self.results = []
            self.results = [np.ascontiguousarray(source) for source in self.sources]

    def check(self, _total: int) -> None:
        for result, source in zip(self.results, self.sources, strict=True):
            assert result is not source and result.flags.c_contiguous
            assert np.array_equal(result, source)
