//! The kernel that holds a stream while a timer's work is enqueued.

use std::ffi::CStr;
use std::time::Duration;

use crate::image::Image;

/// The kernel's source, for both vendors.
pub const SOURCE: &str = include_str!("delay.cu");

/// Its symbol.
pub const SYMBOL: &CStr = c"se_delay";

/// The delay kernel, ready to load on one device.
///
/// It is launched as one thread with two 64-bit parameters: the address of two zeroed `u32`s in
/// pinned memory, and a time-out in the clock's ticks. It returns when the host makes the first
/// word non-zero, or sets the second to 1 and returns when the time-out has passed.
#[derive(Debug)]
pub struct DelayKernel {
    /// Its code.
    pub image: Image,
    /// The rate of the clock that it reads.
    pub ticks_per_second: u64,
}

impl DelayKernel {
    /// `time` as the kernel's second parameter.
    pub(crate) fn ticks(&self, time: Duration) -> u64 {
        let ticks = time.as_nanos().saturating_mul(self.ticks_per_second.into()) / 1_000_000_000;
        ticks.try_into().unwrap_or(u64::MAX)
    }
}
