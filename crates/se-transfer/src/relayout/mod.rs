//! Copying an array from one layout to another.
//!
//! A [`Plan`] cuts the array into tiles that are long runs in both the source and the destination,
//! so that memory is always read and written several whole cache lines at a time. Threads claim
//! tiles from a counter.

mod plan;
mod simd;
mod tile;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use plan::Plan;
use tile::Destination;

use crate::{ArrayShape, ThreadPool};

/// The least work that repays waking a thread.
const BYTES_PER_THREAD: usize = 1 << 20;

/// The most bytes that a thread claims at once.
const BYTES_PER_CLAIM: usize = 4 << 20;

/// Fills all of `dst`, laid out as `to`, from `src`, laid out as `from`. Both are unpacked.
///
/// The shapes have one element type and rank. Where `from` is larger, its leading part is copied.
pub(crate) fn relayout(
    from: &ArrayShape,
    src: &[u8],
    to: &ArrayShape,
    dst: &mut [MaybeUninit<u8>],
    pool: Option<&ThreadPool>,
) {
    assert_eq!((src.len(), dst.len()), (from.host_size(), to.host_size()));
    let size = dst.len();
    if size == 0 {
        return;
    }
    let dst = Destination::new(dst);
    if from.dims() == to.dims() && from.has_order_of(to) {
        // SAFETY: the ranges are disjoint, and each is given to one thread.
        return share(size, size, pool, |bytes| unsafe { dst.write(bytes.start, &src[bytes]) });
    }
    let plan = Plan::new(from, to);
    // SAFETY: each tile is given to one thread.
    share(plan.tile_count(), size, pool, |tiles| unsafe { tile::copy(&plan, tiles, src, dst) });
}

/// Calls `work` on disjoint ranges that cover `0..items`, which stand for `size` bytes in all.
fn share(items: usize, size: usize, pool: Option<&ThreadPool>, work: impl Fn(Range<usize>) + Sync) {
    let threads = pool.map_or(1, ThreadPool::current_num_threads).min(size / BYTES_PER_THREAD);
    let Some(pool) = pool.filter(|_| threads > 1) else { return work(0..items) };
    let claim = items.div_ceil((size / BYTES_PER_CLAIM).max(4 * threads));
    let next = AtomicUsize::new(0);
    let drain = || {
        // The counter only divides the work. The end of the scope publishes the writes.
        let starts = std::iter::repeat_with(|| next.fetch_add(claim, Ordering::Relaxed));
        for start in starts.take_while(|&start| start < items) {
            work(start..items.min(start + claim));
        }
    };
    pool.in_place_scope(|scope| {
        for _ in 1..threads {
            scope.spawn(|_| drain());
        }
        drain();
    });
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
