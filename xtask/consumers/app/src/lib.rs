//! The probe, for C.

mod probe;

/// Prints the platforms. Returns 0, or 1 after a failure.
#[unsafe(no_mangle)]
pub extern "C" fn probe() -> std::ffi::c_int {
    probe::run().inspect_err(|error| eprintln!("{error}")).is_err().into()
}
