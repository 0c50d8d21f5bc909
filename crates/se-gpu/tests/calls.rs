//! Tables of calls, their errors, and the conversions around them.

use std::ffi::c_int;
use std::time::Duration;

use se_core::{ErrorKind, LaunchDims};
use se_gpu::convert::{Launch, duration};
use se_gpu::library::{Library, Places};
use se_gpu::status::{Explain, Meaning, code, is_deinitialized, is_sticky};

se_gpu::symbols! {
    /// `abs` stands in for a driver call that returns the code it is given.
    struct Table {
        fn abs(code: c_int);
    }
}

impl Explain for Table {
    fn text(&self, code: c_int) -> String {
        format!("text of {code}")
    }

    fn meaning(&self, code: c_int) -> Meaning {
        match code {
            code::LAUNCH_FAILED => Meaning::Sticky,
            code::DEINITIALIZED => Meaning::Deinitialized,
            _ => Meaning::Failed(ErrorKind::OutOfMemory),
        }
    }
}

fn query(code: c_int) -> se_core::Result<bool> {
    let process = Library::process();
    // SAFETY: the C library's `abs` has the declared signature.
    unsafe { Table::load(|name| process.symbol(name))?.abs(code).unless(code::NOT_READY) }
}

#[test]
fn an_expected_code_is_an_answer_and_any_other_names_the_call() {
    assert_eq!((query(0).unwrap(), query(code::NOT_READY).unwrap()), (true, false));
    let error = query(123_456).unwrap_err();
    assert_eq!(error.to_string(), "abs failed: text of 123456 (code 123456)");
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
}

#[test]
fn faults_and_shutdown_are_known_through_added_context() {
    let seen = |code| {
        let error = query(code).unwrap_err().context("stream `main`");
        (error.kind(), is_sticky(&error), is_deinitialized(&error))
    };
    assert_eq!(seen(code::LAUNCH_FAILED), (ErrorKind::Device, true, false));
    assert_eq!(seen(code::DEINITIALIZED), (ErrorKind::FailedPrecondition, false, true));
    assert_eq!(seen(code::OUT_OF_MEMORY), (ErrorKind::OutOfMemory, false, false));
}

#[test]
fn a_missing_library_or_symbol_is_unavailable_and_named() {
    let error = Library::find(&["libabsent.so.2", "libabsent.so.1"], &Places::CUDA).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(
        error.to_string().starts_with("found no libabsent.so.2 or libabsent.so.1 on"),
        "{error}"
    );

    let error =
        Library::find(&["libc.so.6"], &Places::CUDA).unwrap().symbol("cuAbsent").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().starts_with("libc.so.6 lacks `cuAbsent`"), "{error}");
}

#[test]
fn a_companion_is_found_beside_a_library_from_the_loaders_path() {
    let libc = Library::find(&["libc.so.6"], &Places::ROCM).unwrap();
    libc.beside("abs", "libm.so.[0-9]").unwrap().symbol("cos").unwrap();
    assert!(libc.beside("abs", "libabsent.so.*").is_none());
}

#[test]
fn a_launch_that_would_wrap_around_is_refused() {
    let error = Launch::new(&LaunchDims::new([1, (1 << 32) + 1]), &[]).unwrap_err();
    assert_eq!(error.to_string(), "grid size 4294967297 does not fit the driver's 32 bits");
}

#[test]
fn events_that_finished_in_the_other_order_are_no_time_apart() {
    assert_eq!((duration(1.5), duration(-1.5)), (Duration::from_micros(1500), Duration::ZERO));
}
