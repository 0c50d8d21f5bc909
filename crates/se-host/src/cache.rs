//! Instructions that steer the processor's caches.

use std::arch::asm;

/// Asks for the line at `address`, which need not be valid, so that a store to it will not wait.
#[inline(always)]
pub fn prefetch_for_write(address: usize) {
    // SAFETY: a prefetch has no effect that a program can see, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
}

/// Copies with stores that pass the caches by. That spares reading the destination first, which is a
/// third of the traffic of a copy too large to stay in them.
///
/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn copy_streaming(src: *const u8, dst: *mut u8, bytes: usize) {
    let head = (dst.addr().wrapping_neg() % 64).min(bytes);
    let tail = head + (bytes - head) / 64 * 64;
    // SAFETY: the three parts are within the caller's ranges, and the middle is whole, aligned lines.
    unsafe {
        dst.copy_from_nonoverlapping(src, head);
        if tail > head {
            stream_lines(src.add(head), dst.add(head), tail - head);
        }
        dst.add(tail).copy_from_nonoverlapping(src.add(tail), bytes - tail);
    }
}

/// In assembly, because the bytes may be uninitialised.
///
/// # Safety
///
/// As for [`copy_streaming`]; `dst` and `bytes`, which is not zero, are multiples of 64.
unsafe fn stream_lines(src: *const u8, dst: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise. The fence orders these stores as ordinary ones are.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!(
            "2:",
            "movdqu xmm0, [{src}]",
            "movdqu xmm1, [{src} + 16]",
            "movdqu xmm2, [{src} + 32]",
            "movdqu xmm3, [{src} + 48]",
            "movntdq [{dst}], xmm0",
            "movntdq [{dst} + 16], xmm1",
            "movntdq [{dst} + 32], xmm2",
            "movntdq [{dst} + 48], xmm3",
            "add {src}, 64",
            "add {dst}, 64",
            "sub {bytes}, 64",
            "jnz 2b",
            "sfence",
            src = inout(reg) src => _,
            dst = inout(reg) dst => _,
            bytes = inout(reg) bytes => _,
            out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
            options(nostack),
        );
    }
    // SAFETY: the caller's promise.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!(
            "2:",
            "ldp q0, q1, [{src}]",
            "ldp q2, q3, [{src}, #32]",
            "stnp q0, q1, [{dst}]",
            "stnp q2, q3, [{dst}, #32]",
            "add {src}, {src}, #64",
            "add {dst}, {dst}, #64",
            "subs {bytes}, {bytes}, #64",
            "b.ne 2b",
            src = inout(reg) src => _,
            dst = inout(reg) dst => _,
            bytes = inout(reg) bytes => _,
            out("v0") _, out("v1") _, out("v2") _, out("v3") _,
            options(nostack),
        );
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_streaming_copy_moves_exactly_its_range_at_any_alignment() {
        let src: Vec<u8> = (1..=255).cycle().take(400).collect();
        for (start, bytes) in
            (0..70).flat_map(|start| [0, 1, 63, 64, 129, 300].map(|bytes| (start, bytes)))
        {
            let (mut found, mut expected) = (vec![0; 400], vec![0; 400]);
            // SAFETY: both vectors have room.
            unsafe { super::copy_streaming(src[3..].as_ptr(), found[start..].as_mut_ptr(), bytes) };
            expected[start..][..bytes].copy_from_slice(&src[3..][..bytes]);
            assert_eq!(found, expected);
        }
    }
}
