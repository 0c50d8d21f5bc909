//! Transposing a block of a matrix in vector registers.

use fearless_simd::prelude::*;
use se_core::bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::threads::steps;

/// Sets element (j, i) of `dst` to element (i, j) of `src`, which has this shape. Each comes with the
/// distance between its rows, and is aligned to its element's size or 4 bytes.
pub fn transpose<T: Pod>(shape: [usize; 2], src: (&[T], usize), dst: (&mut [T], usize)) {
    let ((src, from), (dst, to)) = (src, dst);
    match size_of::<T>() {
        4 => words::<1>(shape, (cast_slice(src), from), (cast_slice_mut(dst), to)),
        8 => words::<2>(shape, (cast_slice(src), from), (cast_slice_mut(dst), to)),
        _ => singly(shape, (src, from), (dst, to)),
    }
}

fn singly<T: Copy>([rows, columns]: [usize; 2], src: (&[T], usize), dst: (&mut [T], usize)) {
    for rows in steps(0..rows, 8) {
        for column in 0..columns {
            for row in rows.clone() {
                dst.0[column * dst.1 + row] = src.0[row * src.1 + column];
            }
        }
    }
}

/// For elements of `W` words.
fn words<const W: usize>(shape: [usize; 2], src: (&[u32], usize), dst: (&mut [u32], usize)) {
    vectorized!(simd => squares::<_, W>(simd, shape, src, dst));
}

#[inline(always)]
fn squares<S: Simd, const W: usize>(
    simd: S,
    [rows, columns]: [usize; 2],
    (src, from): (&[u32], usize),
    (dst, to): (&mut [u32], usize),
) {
    let (lanes, side) = (S::u32s::LEN, S::u32s::LEN / W);
    if rows < side || columns < side {
        return singly(
            [rows, columns],
            (src.as_chunks::<W>().0, from),
            (dst.as_chunks_mut().0, to),
        );
    }
    // The last square of each axis overlaps the one before it.
    for row in (0..rows).step_by(side).map(|row| row.min(rows - side)) {
        for column in (0..columns).step_by(side).map(|column| column.min(columns - side)) {
            let mut square = [S::u32s::splat(simd, 0); 16];
            for (index, line) in square[..side].iter_mut().enumerate() {
                let start = ((row + index) * from + column) * W;
                *line = S::u32s::from_slice(simd, &src[start..][..lanes]);
            }
            // Each perfect shuffle turns the bits of an element's index round by one.
            for _ in 0..side.ilog2() {
                let before = square;
                for index in 0..side / 2 {
                    let (a, b) = (before[index], before[index + side / 2]);
                    (square[2 * index], square[2 * index + 1]) = if W == 1 {
                        a.interleave(b)
                    } else {
                        let (low, high) = a.bitcast::<S::u64s>().interleave(b.bitcast::<S::u64s>());
                        (low.bitcast(), high.bitcast())
                    };
                }
            }
            for (index, line) in square[..side].iter().enumerate() {
                line.store_slice(&mut dst[((column + index) * to + row) * W..][..lanes]);
            }
        }
    }
}
