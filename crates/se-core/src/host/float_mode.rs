//! The floating-point control register.
//!
//! Rust code may run only in the default mode. So flushing is switched on, the kernel called and the
//! mode restored in one assembly block, where the compiler can put nothing in between.

use std::arch::asm;

use super::{CallFrame, KernelFn, KernelStatus};

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("StreamExecutor supports x86-64 and aarch64");

/// Whether this thread rounds to nearest, keeps denormals and masks all exceptions.
#[cfg(target_arch = "x86_64")]
#[inline]
pub fn float_mode_is_default() -> bool {
    let mut mxcsr = 0u32;
    // SAFETY: this only stores the register to a local.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mxcsr, options(nostack, preserves_flags)) };
    // The low six bits are status flags.
    mxcsr & !0x3f == 0x1f80
}

/// Whether this thread rounds to nearest, keeps denormals and masks all exceptions.
#[cfg(target_arch = "aarch64")]
#[inline]
pub fn float_mode_is_default() -> bool {
    let fpcr: u64;
    // SAFETY: this only reads the register.
    unsafe { asm!("mrs {}, fpcr", out(reg) fpcr, options(nomem, nostack, preserves_flags)) };
    fpcr == 0
}

/// Calls `kernel` with denormal inputs and results flushed to zero.
///
/// # Safety
///
/// `kernel(frame)` is sound to call, and runs no Rust code.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(super) unsafe fn call_flushing(kernel: KernelFn, frame: *const CallFrame) -> KernelStatus {
    let status;
    // SAFETY: the stack is aligned on entry and stays so, what a call clobbers is declared, and the
    // mode is restored. The frame goes in the first argument register of both System V and Windows,
    // and the lowest 32 bytes are Windows' shadow space.
    unsafe {
        asm!(
            "sub rsp, 48",
            "stmxcsr [rsp + 32]",
            "mov edx, [rsp + 32]",
            "or edx, 0x8040", // flush to zero, and denormals are zero
            "mov [rsp + 36], edx",
            "ldmxcsr [rsp + 36]",
            "call rax",
            "ldmxcsr [rsp + 32]",
            "add rsp, 48",
            inout("rax") kernel => status,
            inout("rdi") frame => _,
            inout("rcx") frame => _,
            clobber_abi("C"),
        );
    }
    status
}

/// Calls `kernel` with denormal inputs and results flushed to zero.
///
/// # Safety
///
/// `kernel(frame)` is sound to call, and runs no Rust code.
#[cfg(target_arch = "aarch64")]
#[inline]
pub(super) unsafe fn call_flushing(kernel: KernelFn, frame: *const CallFrame) -> KernelStatus {
    let status;
    // SAFETY: what a call clobbers is declared, and the mode is restored from x20, which the callee
    // preserves.
    unsafe {
        asm!(
            "mrs x20, fpcr",
            "orr x2, x20, #0x1000000", // FZ
            "msr fpcr, x2",
            "blr x1",
            "msr fpcr, x20",
            inout("x0") frame => status,
            inout("x1") kernel => _,
            out("x20") _,
            clobber_abi("C"),
        );
    }
    status
}
