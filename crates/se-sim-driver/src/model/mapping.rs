//! The host memory behind an allocation.

use std::ptr;

use crate::host::POISON;

/// What the vendors promise. Allocations get no more than their size happens to give.
const ALIGNMENT: usize = 256;
/// Inaccessible bytes after an allocation. It is a multiple of every page size.
const GUARD: usize = 64 << 10;

/// Poisoned pages that end in a guard, so that a kernel which overruns them faults.
pub(super) struct Mapping {
    start: usize,
    len: usize,
    /// The allocation's first byte.
    pub address: usize,
}

impl Mapping {
    pub fn new(bytes: usize) -> Option<Self> {
        let padded = bytes.checked_next_multiple_of(ALIGNMENT)?;
        let len = padded.checked_next_multiple_of(GUARD)?.checked_add(GUARD)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping disturbs no other memory.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return None;
        }
        let mapping =
            Self { start: start as usize, len, address: start as usize + len - GUARD - padded };
        // SAFETY: both ranges lie in the new mapping, and the write follows the change that allows it.
        unsafe {
            if libc::mprotect(start, len - GUARD, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return None;
            }
            ptr::write_bytes(mapping.address as *mut u8, POISON, padded);
        }
        Some(mapping)
    }

    /// Fills a new allocation with as much of `bytes` as fits, and then zeros.
    pub fn initialize(&mut self, bytes: &[u8]) {
        let len = self.start + self.len - GUARD - self.address;
        // SAFETY: these are the accessible bytes, and nobody else has their address yet.
        unsafe {
            ptr::write_bytes(self.address as *mut u8, 0, len);
            ptr::copy(bytes.as_ptr(), self.address as *mut u8, bytes.len().min(len));
        }
    }

    pub fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.len
    }

    /// Gives back the pages but keeps their addresses, which fault from now on.
    pub fn retire(&mut self) {
        // SAFETY: the range is this mapping, to which no Rust reference exists.
        unsafe {
            libc::mprotect(self.start as _, self.len, libc::PROT_NONE);
            libc::madvise(self.start as _, self.len, libc::MADV_DONTNEED);
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, to which no Rust reference exists.
        unsafe { libc::munmap(self.start as _, self.len) };
    }
}
