//! Copies and fills, spread over threads when they are large.

use std::ops::Range;
use std::sync::Arc;

use se_core::backend::{Fill, Transfer};

use crate::cache::copy_streaming;
use crate::fork;
use crate::scheduler::Scheduler;

/// Smaller ranges stay on one thread, where they may well be in the cache.
const PARALLEL_BYTES: usize = 512 << 10;
/// Larger copies would not stay in the cache. `memcpy` sees only a thread's piece, and cannot tell.
const STREAMING_BYTES: usize = 32 << 20;
const PAGE: usize = 4096;
const BYTES_PER_NS: f32 = 32.0;

/// Calls `body` on ranges that cover `items`, which together touch `bytes`.
pub fn spread(
    scheduler: &Arc<Scheduler>,
    items: usize,
    bytes: usize,
    body: impl Fn(Range<usize>) + Sync,
) {
    if bytes < PARALLEL_BYTES {
        return body(0..items);
    }
    let infallible = |range| {
        body(range);
        Ok(())
    };
    let _ = fork::for_each_unwinding(scheduler, items, bytes as f32 / BYTES_PER_NS, &infallible);
}

/// Calls `body` with offsets and lengths that cover `bytes`, in whole pages but for the last.
fn spread_bytes(scheduler: &Arc<Scheduler>, bytes: usize, body: impl Fn(usize, usize) + Sync) {
    spread(scheduler, bytes.div_ceil(PAGE), bytes, |pages| {
        body(pages.start * PAGE, bytes.min(pages.end * PAGE) - pages.start * PAGE);
    });
}

/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn copy(scheduler: &Arc<Scheduler>, src: usize, dst: usize, bytes: usize) {
    spread_bytes(scheduler, bytes, |offset, len| {
        let (src, dst) = ((src + offset) as *const u8, (dst + offset) as *mut u8);
        // SAFETY: the caller's promise; the pieces are disjoint.
        unsafe {
            if bytes < STREAMING_BYTES {
                dst.copy_from_nonoverlapping(src, len)
            } else {
                copy_streaming(src, dst, len)
            }
        }
    });
}

/// # Safety
///
/// The range is valid for writing, and nothing else uses it.
pub unsafe fn fill(scheduler: &Arc<Scheduler>, fill: &Fill) {
    let Fill { dst, bytes, pattern, .. } = *fill;
    spread_bytes(scheduler, bytes, |offset, len| {
        let start = (dst + offset) as *mut u8;
        // SAFETY: the caller's promise; the pieces are disjoint, and each starts on a whole pattern.
        unsafe {
            if pattern == [pattern[0]; 4] {
                return start.write_bytes(pattern[0], len);
            }
            (0..len / 4).for_each(|index| start.cast::<[u8; 4]>().add(index).write(pattern));
            start.add(len / 4 * 4).copy_from_nonoverlapping(pattern.as_ptr(), len % 4);
        }
    });
}

/// A [`Transfer`] of several rows.
pub struct Rectangle {
    src: [usize; 2],
    dst: [usize; 2],
    width: usize,
    rows: usize,
}

impl From<&Transfer<'_>> for Rectangle {
    fn from(&Transfer { src, dst, width, rows, src_pitch, dst_pitch, .. }: &Transfer<'_>) -> Self {
        Self { src: [src, src_pitch], dst: [dst, dst_pitch], width, rows }
    }
}

impl Rectangle {
    /// # Safety
    ///
    /// As for [`copy`], for each row.
    pub unsafe fn copy(&self, scheduler: &Arc<Scheduler>) {
        let row = |[start, pitch]: [usize; 2], row: usize| (start + row * pitch) as *mut u8;
        spread(scheduler, self.rows, self.rows * self.width, |rows| {
            // SAFETY: the caller's promise; the rows are disjoint.
            rows.for_each(|r| unsafe {
                row(self.dst, r).copy_from_nonoverlapping(row(self.src, r), self.width)
            });
        });
    }
}
