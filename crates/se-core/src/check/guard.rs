//! Guard zones, and poison in memory that is not initialised.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::backend::{Command, Fill};
use crate::memory::size_in_bytes;
use crate::memory::view::Span;
use crate::stream::enqueue::Channel;
use crate::trace::Track;
use crate::track::usage::{Access, Users};
use crate::{Buffer, Element, Executor, Result};

/// The zone before a buffer. It is a multiple of any alignment that a kernel can ask for.
pub(crate) const BEFORE: usize = 4096;
/// A NaN in the usual float types, and -1 in the signed integers.
pub(crate) const POISON: u8 = 0xff;

/// The zone behind a buffer grows with it, so that a grid a few times too large still lands there.
pub(super) fn behind(bytes: usize) -> usize {
    bytes.saturating_mul(3).clamp(BEFORE, 1 << 20)
}

/// The size of a buffer together with its zones. `bytes` is at most `isize::MAX`.
pub(crate) fn with_zones(bytes: usize) -> usize {
    (BEFORE + bytes + behind(bytes)).next_multiple_of(4)
}

/// Where a buffer lies between its zones.
pub(crate) struct Guard {
    pub outer: Range<usize>,
    pub inner: Range<usize>,
    is_shared: AtomicBool,
}

impl Guard {
    /// For `bytes` in the memory from `start` that [`with_zones`] gives the size of.
    pub fn at(start: usize, bytes: usize) -> Self {
        let inner = start + BEFORE..start + BEFORE + bytes;
        Self { outer: start..start + with_zones(bytes), inner, is_shared: false.into() }
    }

    /// For memory that is used by one command at a time, so that its parts guard each other.
    pub fn without_zones(range: Range<usize>) -> Self {
        Self { outer: range.clone(), inner: range, is_shared: false.into() }
    }

    /// Whether a command that is given a view has the rest of the buffer to itself.
    pub fn is_exclusive(&self) -> bool {
        !self.is_shared.load(SeqCst)
    }

    /// The fills that paint the zones, and then poison the buffer.
    pub fn paint(&self) -> [Fill; 3] {
        // A stray write shows only if it changes something. So each buffer's zones differ from the next
        // one's, which may be copied to them, and read as floats near 1, which unlike NaN change in a sum.
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let (Self { outer, inner, .. }, serial) = (self, SERIAL.fetch_add(1, Relaxed));
        let pattern = [0x81 + (serial % 113) as u8, 0x3f, 0x81 + (serial % 109) as u8, 0x3f];
        let zone = |dst, end| Fill { dst, bytes: end - dst, pattern, width: 4 };
        let poison = Fill { dst: inner.start, bytes: inner.len(), pattern: [POISON; 4], width: 1 };
        [zone(outer.start, inner.start), zone(inner.end & !3, outer.end), poison]
    }
}

impl Span<'_> {
    pub(crate) fn guard(self) -> Option<Arc<Guard>> {
        self.usage?.guard.clone()
    }

    /// Notes that from now on, parts of the buffer can be written without the tracking's knowledge or
    /// at the same time, so that a change beside a view is no evidence against its kernel.
    #[inline]
    pub(crate) fn share(self) {
        if let Some(guard) = self.usage.and_then(|usage| usage.guard.as_ref()) {
            guard.is_shared.store(true, SeqCst);
        }
    }
}

/// Allocates poisoned memory between zones. Any unfinished work on it is on `channel`.
///
/// # Safety
///
/// Nothing may read an element before it is written.
#[cold]
pub(crate) unsafe fn allocate<T: Element>(
    executor: &Executor,
    len: usize,
    channel: Option<&Channel>,
) -> Result<Buffer<T>> {
    let (bytes, id) = (size_in_bytes::<T>(len)?, channel.map(|channel| channel.timeline.id));
    if bytes == 0 {
        // SAFETY: there is nothing to read.
        return unsafe { Buffer::uninit(executor, 0, id) };
    }
    // SAFETY: the caller's promise.
    let whole = unsafe { Buffer::<u8>::uninit(executor, with_zones(bytes), id) }
        .map_err(|error| error.context(format_args!("{bytes} bytes with guard zones")))?;
    let span = whole.view().span;
    let guard = Guard::at(span.address, bytes);

    // As a mere use, painting holds up later writers and passes no failure to them.
    let paint_on = |channel: &Channel| {
        guard.paint().into_iter().try_for_each(|fill| {
            channel.enqueue_now([span.used(Access::Keep)], Command::Fill(fill)).map(drop)
        })
    };
    match channel.filter(|_| whole.usage().users() != Users::None) {
        Some(channel) => channel.wait_for_room().and_then(|()| paint_on(channel))?,
        // Idle memory must stay so: its raw address may go to any stream at once.
        None => {
            let spare = executor.spare_stream(Track::Hidden)?;
            let painted = paint_on(spare.channel());
            spare.finish_in_callback().and(painted)?;
        }
    }
    Ok(whole.within(guard))
}
