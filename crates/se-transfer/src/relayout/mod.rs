//! Copying an array from one layout to another.
//!
//! A [`Plan`] cuts the array into tiles that are long runs in both the source and the destination,
//! so that memory is always read and written several whole cache lines at a time. Threads share
//! the tiles.

mod plan;
mod simd;
mod small;
mod tile;

use std::mem::MaybeUninit;
use std::ops::Range;

use plan::Plan;
use se_core::Executor;
use tile::Destination;

use crate::ArrayShape;

/// A plain copy of up to this size is not worth offering to other threads.
const SMALL_BYTES: usize = 64 << 10;

/// Up to this many elements are moved sooner than a plan is made.
const SMALL_ELEMENTS: usize = 256;

/// Fills all of `dst`, laid out as `to`, from `src`, laid out as `from`. Both are unpacked.
///
/// The shapes have one element type and rank. Where `from` is larger, its leading part is copied.
pub(crate) fn relayout(
    from: &ArrayShape,
    src: &[u8],
    to: &ArrayShape,
    dst: &mut [MaybeUninit<u8>],
    threads: Option<&Executor>,
) {
    assert_eq!((src.len(), dst.len()), (from.host_size(), to.host_size()));
    let size = dst.len();
    if size == 0 {
        return;
    }
    let in_order = from.dims() == to.dims() && from.has_order_of(to);
    if in_order && size <= SMALL_BYTES {
        dst.write_copy_of_slice(src);
        return;
    }
    if !in_order && to.element_count() <= SMALL_ELEMENTS {
        return small::copy(from, src, to, dst);
    }
    let dst = Destination::new(dst);
    if in_order {
        // SAFETY: the ranges are disjoint, and each is given to one thread.
        return share(size, size, threads, |bytes| unsafe { dst.write(bytes.start, &src[bytes]) });
    }
    let plan = Plan::new(from, to);
    // SAFETY: each tile is given to one thread.
    share(plan.tile_count(), size, threads, |tiles| unsafe { tile::copy(&plan, tiles, src, dst) });
}

/// Calls `work` on disjoint ranges that cover `0..items`, which stand for `size` bytes in all.
fn share(
    items: usize,
    size: usize,
    threads: Option<&Executor>,
    work: impl Fn(Range<usize>) + Sync,
) {
    match threads {
        Some(executor) => executor.device().spread_on_host(items, size, &work),
        None => work(0..items),
    }
}

/// Views initialised bytes as a destination.
///
/// # Safety
///
/// Nothing uninitialised may be written through the result.
pub(crate) unsafe fn as_uninit(bytes: &mut [u8]) -> &mut [MaybeUninit<u8>] {
    // SAFETY: the two types have one layout, and the caller keeps the bytes initialised.
    unsafe { &mut *(std::ptr::from_mut(bytes) as *mut [MaybeUninit<u8>]) }
}
