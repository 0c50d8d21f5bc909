//! The floating-point control register.
//!
//! Rust code may run only in the default mode. So flushing is switched on, the kernels called and
//! the mode restored in one assembly block, where the compiler can put nothing in between.

use std::arch::asm;
use std::mem::offset_of;
use std::ops::Range;

use super::call_list::Call;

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

/// Makes calls with denormal inputs and results flushed to zero. Gives the first that fails, or the end.
///
/// # Safety
///
/// There is at least one call. Each is sound to make, and runs no Rust code.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(super) unsafe fn call_flushing(calls: Range<*const Call>) -> *const Call {
    let stopped;
    // SAFETY: the stack is aligned on entry and stays so, what a call clobbers is declared, and the
    // mode is restored. The frame goes in the first argument register of both System V and Windows,
    // and the lowest 32 bytes are Windows' shadow space. A callee preserves r12 and r13.
    unsafe {
        asm!(
            "sub rsp, 48",
            "stmxcsr [rsp + 32]",
            "mov edx, [rsp + 32]",
            "or edx, 0x8040", // flush to zero, and denormals are zero
            "mov [rsp + 36], edx",
            "ldmxcsr [rsp + 36]",
            "2:",
            "mov rdi, r12",
            "mov rcx, r12",
            "call qword ptr [r12 + {entry}]",
            "test rax, rax",
            "jnz 3f",
            "add r12, {size}",
            "cmp r12, r13",
            "jne 2b",
            "3:",
            "ldmxcsr [rsp + 32]",
            "add rsp, 48",
            entry = const offset_of!(Call, entry),
            size = const size_of::<Call>(),
            inout("r12") calls.start => stopped,
            in("r13") calls.end,
            clobber_abi("C"),
        );
    }
    stopped
}

/// Makes calls with denormal inputs and results flushed to zero. Gives the first that fails, or the end.
///
/// # Safety
///
/// There is at least one call. Each is sound to make, and runs no Rust code.
#[cfg(target_arch = "aarch64")]
#[inline]
pub(super) unsafe fn call_flushing(calls: Range<*const Call>) -> *const Call {
    let stopped;
    // SAFETY: what a call clobbers is declared, and the mode is restored. A callee preserves x20 to x22.
    unsafe {
        asm!(
            "mrs x20, fpcr",
            "orr x2, x20, #0x1000000", // FZ
            "msr fpcr, x2",
            "2:",
            "mov x0, x21",
            "ldr x1, [x21, #{entry}]",
            "blr x1",
            "cbnz x0, 3f",
            "add x21, x21, #{size}",
            "cmp x21, x22",
            "b.ne 2b",
            "3:",
            "msr fpcr, x20",
            entry = const offset_of!(Call, entry),
            size = const size_of::<Call>(),
            out("x20") _,
            inout("x21") calls.start => stopped,
            in("x22") calls.end,
            clobber_abi("C"),
        );
    }
    stopped
}
