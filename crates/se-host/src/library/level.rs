//! The instruction set that the inner loops use, which tests can lower.

use fearless_simd::Level;

/// The widest that this processor has.
#[inline(always)]
pub fn level() -> Level {
    #[cfg(test)]
    if let Some(level) = LOWERED.get() {
        return level;
    }
    Level::new()
}

#[cfg(test)]
thread_local!(static LOWERED: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) });

/// Runs `test` with each that this processor has, for what it does on this thread.
#[cfg(test)]
pub fn for_each_level(mut test: impl FnMut() -> se_core::Result<()>) -> se_core::Result<()> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let levels = [
        best.as_sse2().map(Level::Sse2),
        best.as_sse4_2().map(Level::Sse4_2),
        best.as_avx2().map(Level::Avx2),
        best.as_avx512().map(Level::Avx512),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let levels = [Some(best)];
    levels.into_iter().flatten().try_for_each(|level| {
        LOWERED.set(Some(level));
        test()
    })
}
