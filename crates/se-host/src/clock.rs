//! A clock for scheduling decisions: a few times cheaper than `Instant`, and only roughly calibrated.

/// A reading of the processor's counter.
#[derive(Clone, Copy)]
pub struct Tick(u64);

impl Tick {
    #[inline]
    pub fn now() -> Self {
        Self(counter())
    }

    /// About how many nanoseconds have passed. A counter that steps back, as it may between sockets,
    /// reads as a long time, which makes every user of this stop waiting.
    #[inline]
    pub fn elapsed_ns(self) -> u64 {
        Self::now().ns_since(self)
    }

    #[inline]
    pub fn ns_since(self, earlier: Self) -> u64 {
        to_ns(self.0.wrapping_sub(earlier.0))
    }
}

/// Spins until `done`, or for `ns`, and says whether it was `done`.
#[inline]
pub fn spin_until(ns: u64, done: impl Fn() -> bool) -> bool {
    let start = Tick::now();
    while !done() {
        if start.elapsed_ns() >= ns {
            return false;
        }
        std::hint::spin_loop();
    }
    true
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn counter() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The counter runs at the nominal clock rate, taken here as 2.7 GHz. No threshold needs better.
#[cfg(target_arch = "x86_64")]
#[inline]
fn to_ns(ticks: u64) -> u64 {
    ticks.saturating_mul(3) / 8
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn counter() -> u64 {
    let ticks;
    // SAFETY: this only reads a register that user code may read.
    unsafe {
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags))
    };
    ticks
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn to_ns(ticks: u64) -> u64 {
    let hz: u64;
    // SAFETY: this only reads a register that user code may read.
    unsafe {
        std::arch::asm!("mrs {}, cntfrq_el0", out(reg) hz, options(pure, nomem, nostack, preserves_flags))
    };
    ticks.saturating_mul(1000) / (hz / 1_000_000).max(1)
}
