//! A queue of variable-sized records, written and read in place.
//!
//! Records follow each other in segments, each behind a word with its length. A length of zero sends
//! the reader to the next segment, and the one that it leaves goes back to the writer. So the queue
//! can grow, and a warm one never allocates. This module does no publishing: its user tells the reader
//! how many records there are, with release and acquire ordering.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::cache::prefetch_for_write;

const SEGMENT_BYTES: usize = 16 << 10;
/// Enough for a full queue of launches with 60 arguments.
const MAX_SPARE_SEGMENTS: usize = 256;
const PREFETCH_BYTES: usize = 512;
const WORD: usize = size_of::<usize>();

/// A `Vec` because moving one does not invalidate pointers into it.
type Segment = Vec<MaybeUninit<usize>>;

#[derive(Default)]
struct Segments {
    /// Started by the writer, and not yet reached by the reader.
    unread: VecDeque<Segment>,
    spare: Vec<Segment>,
}

pub struct Writer {
    /// Where the next length goes. Unless null, there is room for it.
    at: *mut u8,
    room: usize,
    segments: Arc<Mutex<Segments>>,
}

pub struct Reader {
    at: *mut u8,
    current: Segment,
    segments: Arc<Mutex<Segments>>,
}

// SAFETY: the pointer is into a segment that the queue owns.
unsafe impl Send for Writer {}
// SAFETY: likewise.
unsafe impl Send for Reader {}

pub fn new() -> (Writer, Reader) {
    let (at, segments) = (std::ptr::null_mut(), Arc::<Mutex<Segments>>::default());
    (
        Writer { at, room: 0, segments: segments.clone() },
        Reader { at, current: Vec::new(), segments },
    )
}

impl Writer {
    /// Appends a record. `write` is given `at_most` word-aligned bytes, and says how many it used.
    ///
    /// # Safety
    ///
    /// The reader has not been dropped, and `write` keeps within `at_most`.
    #[inline]
    pub unsafe fn push(&mut self, at_most: usize, write: impl FnOnce(*mut u8) -> usize) {
        // This record's length, its bytes rounded up, and the next length.
        let needed = at_most + 3 * WORD;
        if self.room < needed {
            self.start_segment(needed);
        }
        // SAFETY: there is room, and the reader does not look here until it is told of this record.
        unsafe {
            let len = WORD + write(self.at.add(WORD)).next_multiple_of(WORD);
            self.at.cast::<usize>().write(len);
            self.at = self.at.add(len);
            self.room -= len;
        }
        // The reader has these lines from last time round, and publishing waits for every store.
        prefetch_for_write(self.at.addr() + PREFETCH_BYTES);
        prefetch_for_write(self.at.addr() + PREFETCH_BYTES + 64);
    }

    #[cold]
    fn start_segment(&mut self, needed: usize) {
        if !self.at.is_null() {
            // SAFETY: there is always room for a length.
            unsafe { self.at.cast::<usize>().write(0) };
        }
        let mut segments = self.segments.lock();
        let spare = segments.spare.pop_if(|spare| spare.capacity() * WORD >= needed);
        let mut segment =
            spare.unwrap_or_else(|| Vec::with_capacity(needed.max(SEGMENT_BYTES).div_ceil(WORD)));
        (self.at, self.room) = (segment.as_mut_ptr().cast(), segment.capacity() * WORD);
        segments.unread.push_back(segment);
    }
}

impl Reader {
    /// The oldest record, which stays in place until the `peek` after its `pop`.
    ///
    /// # Safety
    ///
    /// A record that has not been popped is published to this thread.
    #[inline]
    pub unsafe fn peek(&mut self) -> *mut u8 {
        // SAFETY: the caller's promise means that a length has been written here.
        unsafe {
            if self.at.is_null() || self.at.cast::<usize>().read() == 0 {
                self.next_segment();
            }
            self.at.add(WORD)
        }
    }

    /// Moves past the oldest record.
    ///
    /// # Safety
    ///
    /// `peek` has been called since the last `pop`.
    #[inline]
    pub unsafe fn pop(&mut self) {
        // SAFETY: `peek` left `at` on the record's length.
        self.at = unsafe { self.at.add(self.at.cast::<usize>().read()) };
    }

    #[cold]
    fn next_segment(&mut self) {
        let mut segments = self.segments.lock();
        let next = segments.unread.pop_front().expect("a published record has a segment");
        let done = std::mem::replace(&mut self.current, next);
        self.at = self.current.as_mut_ptr().cast();
        if done.capacity() > 0 && segments.spare.len() < MAX_SPARE_SEGMENTS {
            segments.spare.push(done);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_size_come_back_in_order_across_segments() {
        let (mut writer, mut reader) = new();
        let sizes =
            [1, 7, 8, 100, SEGMENT_BYTES - 3 * WORD, SEGMENT_BYTES, 5 * SEGMENT_BYTES, 3000];
        for round in 0..20 {
            let records: Vec<_> =
                (0..round).map(|n| vec![n as u8; sizes[(n + round) % sizes.len()]]).collect();
            for record in &records {
                // SAFETY: exactly `at_most` bytes are written.
                unsafe {
                    writer.push(record.len(), |to| {
                        to.copy_from(record.as_ptr(), record.len());
                        record.len()
                    });
                }
            }
            for record in &records {
                // SAFETY: this thread pushed the record.
                unsafe {
                    assert_eq!(std::slice::from_raw_parts(reader.peek(), record.len()), record);
                    reader.pop();
                }
            }
        }
    }
}
