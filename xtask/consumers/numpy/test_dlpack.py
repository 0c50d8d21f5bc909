"""Passes arrays between NumPy and the extension, which must be importable."""

import importlib
import itertools
import unittest
import weakref
from typing import Any

import numpy as np

Array = importlib.import_module("device_array").Array

TYPES = {
    "pred": "?",
    **{f"s{8 * size}": f"i{size}" for size in (1, 2, 4, 8)},
    **{f"u{8 * size}": f"u{size}" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": f"f{size}" for size in (2, 4, 8)},
    **{f"c{8 * size}": f"c{size}" for size in (8, 16)},
}


class Legacy:
    """An array of a framework from before DLPack 1.0."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack__(self, stream: None = None) -> Any:
        return self.array.__dlpack__()


def share(array: Any) -> Any:
    return np.from_dlpack(array)


class Exchange(unittest.TestCase):
    def test_every_type_comes_back_at_the_same_address(self) -> None:
        for name, dtype in TYPES.items():
            original = np.arange(6).astype(dtype).reshape(2, 3)
            array = Array(original)
            back = share(array)
            self.assertEqual(repr(array), f"{name}[2,3]")
            self.assertEqual(back.ctypes.data, original.ctypes.data)
            np.testing.assert_array_equal(back, original, strict=True)

    def test_every_order_of_dimensions_is_a_layout(self) -> None:
        for axes in itertools.permutations(range(4)):
            original = np.arange(24.0).reshape(2, 1, 3, 4).transpose(axes)
            np.testing.assert_array_equal(share(Array(original)), original, strict=True)
        self.assertEqual(repr(Array(np.zeros((2, 3), order="F"))), "f64[2,3]{0,1}")
        self.assertEqual(share(Array.zeros("f32[2,3,4]{0,2,1}")).strides, (4, 32, 8))

    def test_scalars_empty_arrays_and_offsets_pass(self) -> None:
        for original in np.array(2.5), np.zeros((3, 0)), np.arange(9, dtype="u1")[3:]:
            np.testing.assert_array_equal(share(Array(original)), original, strict=True)

    def test_each_side_sees_what_the_other_writes(self) -> None:
        ours, theirs = Array.zeros("s32[1000000]"), np.zeros(1_000_000, "i4")
        share(ours)[:] = 7
        imported = Array(theirs)
        imported.assign(ours)
        share(imported)  # An export waits for the copy.
        self.assertEqual(theirs.sum(), 7_000_000)

    def test_legacy_tensors_pass_both_ways(self) -> None:
        original = np.arange(6.0).reshape(2, 3).T
        back = share(Legacy(Array(Legacy(original))))
        self.assertEqual(back.ctypes.data, original.ctypes.data)
        np.testing.assert_array_equal(back, original, strict=True)

    def test_memory_lives_until_its_last_holder_is_gone(self) -> None:
        original = np.arange(4)
        alive, back = weakref.ref(original), share(Array(original))
        del original
        self.assertIsNotNone(alive())
        self.assertEqual(back.tolist(), [0, 1, 2, 3])
        del back
        self.assertIsNone(alive())

    def test_what_would_need_a_copy_is_refused(self) -> None:
        matrix, frozen = np.zeros((4, 4)), np.zeros(4)
        frozen.flags.writeable = False
        for view in matrix[:, :2], matrix[::-1], matrix[::2], matrix.T[1:]:
            with self.assertRaisesRegex(BufferError, "not contiguous"):
                Array(view)
        with self.assertRaisesRegex(BufferError, "read-only"):
            Array(frozen)


if __name__ == "__main__":
    unittest.main()
