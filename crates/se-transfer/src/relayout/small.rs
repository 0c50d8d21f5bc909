//! Reorders an array of few elements, one at a time.

use std::mem::MaybeUninit;

use crate::ArrayShape;

/// As [`relayout`](super::relayout), for an array with at least one element.
pub(super) fn copy(from: &ArrayShape, src: &[u8], to: &ArrayShape, dst: &mut [MaybeUninit<u8>]) {
    let gather = match to.element().size() {
        1 => gather::<1>,
        2 => gather::<2>,
        4 => gather::<4>,
        8 => gather::<8>,
        16 => gather::<16>,
        size => unreachable!("no element type has {size} bytes"),
    };
    gather(to.minor_to_major(), to.dims(), from.strides().as_ref(), src, dst);
}

/// Fills `dst`, whose dimensions are those in `order`, from `src`, which has `strides`.
fn gather<const SIZE: usize>(
    order: &[usize],
    dims: &[usize],
    strides: &[usize],
    src: &[u8],
    dst: &mut [MaybeUninit<u8>],
) {
    match *order {
        [] => _ = dst.write_copy_of_slice(&src[..SIZE]),
        [dim] => {
            let (src, stride) = (src.as_chunks::<SIZE>().0, strides[dim]);
            for (index, element) in dst.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
                element.write_copy_of_slice(&src[index * stride]);
            }
        }
        [ref inner @ .., dim] => {
            for (index, part) in dst.chunks_mut(dst.len() / dims[dim]).enumerate() {
                gather::<SIZE>(inner, dims, strides, &src[index * strides[dim] * SIZE..], part);
            }
        }
    }
}
