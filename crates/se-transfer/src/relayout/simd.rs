//! Transposes small matrices in 16-byte vectors, with instructions that every target CPU has.

pub(super) const VECTOR_BYTES: usize = 16;

pub(super) type Vector = [u8; VECTOR_BYTES];

/// Transposes a row-major matrix of `rows` rows, a power of two, that fills an even number of
/// vectors of `LANES` elements.
///
/// Interleaving the two halves of `n` elements moves element `i` to `2 i mod (n - 1)`. Doing so
/// log2(`rows`) times moves it to `rows * i mod (n - 1)`, which is its place in the transpose.
#[inline(always)]
pub(super) fn transpose<const LANES: usize, const N: usize>(
    mut matrix: [Vector; N],
    rows: usize,
) -> [Vector; N] {
    for _ in 0..rows.ilog2() {
        let before = matrix;
        for i in 0..N / 2 {
            [matrix[2 * i], matrix[2 * i + 1]] = zip::<LANES>(before[i], before[i + N / 2]);
        }
    }
    matrix
}

/// The elements of `a` and `b` in turn.
#[inline(always)]
fn zip<const LANES: usize>(a: Vector, b: Vector) -> [Vector; 2] {
    cfg_select! {
        all(target_arch = "x86_64", target_feature = "sse2") => {
            use std::arch::x86_64::*;
            let (a, b) = (bytemuck::cast(a), bytemuck::cast(b));
            // SAFETY: the target has SSE2.
            bytemuck::cast(unsafe {
                match LANES {
                    16 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
                    8 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
                    4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
                    _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
                }
            })
        }
        all(target_arch = "aarch64", target_feature = "neon", target_endian = "little") => {
            use std::arch::aarch64::*;
            use bytemuck::cast;
            // SAFETY: the target has NEON.
            unsafe {
                match LANES {
                    16 => cast([vzip1q_u8(cast(a), cast(b)), vzip2q_u8(cast(a), cast(b))]),
                    8 => cast([vzip1q_u16(cast(a), cast(b)), vzip2q_u16(cast(a), cast(b))]),
                    4 => cast([vzip1q_u32(cast(a), cast(b)), vzip2q_u32(cast(a), cast(b))]),
                    _ => cast([vzip1q_u64(cast(a), cast(b)), vzip2q_u64(cast(a), cast(b))]),
                }
            }
        }
        _ => {
            let width = VECTOR_BYTES / LANES;
            let byte = |i: usize| [a, b][i / width % 2][i / (2 * width) * width + i % width];
            [std::array::from_fn(byte), std::array::from_fn(|i| byte(VECTOR_BYTES + i))]
        }
    }
}
