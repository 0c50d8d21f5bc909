//! Signals that would end the process with no word of the cause.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

const CRASHES: [(c_int, &str); 5] = [
    (
        libc::SIGSEGV,
        "error: the kernel crashed on a bad address (SIGSEGV): \
         check the arguments' number, order and sizes, and the grid\n",
    ),
    (libc::SIGBUS, "error: the kernel crashed on a bad address (SIGBUS)\n"),
    (
        libc::SIGILL,
        "error: the kernel crashed on an illegal instruction (SIGILL): \
         it may be built for another CPU\n",
    ),
    (libc::SIGFPE, "error: the kernel crashed on an arithmetic fault (SIGFPE)\n"),
    (libc::SIGABRT, "error: the kernel aborted, or damaged the heap (SIGABRT)\n"),
];

/// Makes a write past `ulimit -f` an ordinary error, after which staged files are removed.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Runs `work`, and blames a crash meanwhile on the kernel: a message, and exit status 1.
///
/// A host kernel declares no parameters, so a crash is how a wrong command line often shows.
pub fn reporting_crashes<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid `sigaction`, and `report` is async-signal-safe.
    let previous = CRASHES.map(|(signal, _)| unsafe {
        let [mut action, mut previous]: [libc::sigaction; 2] = std::mem::zeroed();
        action.sa_sigaction = report as extern "C" fn(c_int) as usize;
        // Rust's threads have a spare stack, which lets this report a stack overflow too.
        action.sa_flags = libc::SA_ONSTACK;
        libc::sigaction(signal, &action, &mut previous);
        (signal, previous)
    });
    let result = work();
    for (signal, action) in previous {
        // SAFETY: this is the action that was in place before.
        unsafe { libc::sigaction(signal, &action, std::ptr::null_mut()) };
    }
    result
}

extern "C" fn report(signal: c_int) {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    // Groups crash together. The first speaks, and the others wait for it to end the process.
    while REPORTED.swap(true, Ordering::Relaxed) {
        // SAFETY: `pause` is async-signal-safe.
        unsafe { libc::pause() };
    }
    let message = CRASHES.iter().find(|crash| crash.0 == signal).map_or("", |crash| crash.1);
    // SAFETY: both calls are async-signal-safe, and the bytes are static.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(1);
    }
}
