//! `cargo xtask sanitize`.

use std::ffi::OsString;

use anyhow::Result;
use clap::ValueEnum;

use crate::rebuilt_std::RebuiltStd;
use crate::report::{Row, conclude};
use crate::test::SIMULATOR_SEED;
use crate::workspace::features;

/// Tools, and the crates whose work is done by generated code, which a sanitizer cannot see.
const LEFT_OUT: [&str; 4] = ["se-bench", "xtask", "se-compiler", "se-cli"];
/// Tests ask for more memory than there is. A report ends its process, so that no test can miss it.
const OPTIONS: &str = "allocator_may_return_null=1:halt_on_error=1";

#[derive(Clone, Copy, ValueEnum)]
pub enum Sanitizer {
    /// AddressSanitizer, which also finds leaks
    Address,
    /// ThreadSanitizer
    Thread,
}

pub fn run(only: Option<Sanitizer>, arguments: &[OsString]) -> Result<()> {
    let (std, mut rows) = (RebuiltStd::find()?, Vec::new());
    for sanitizer in only.map_or(Sanitizer::value_variants().to_vec(), |only| vec![only]) {
        let (name, options, subcommand) = match sanitizer {
            Sanitizer::Address => ("address", "ASAN_OPTIONS", "test"),
            // It reports false races unless it sees the standard library's synchronisation.
            Sanitizer::Thread => ("thread", "TSAN_OPTIONS", "test -Zbuild-std"),
        };
        let mut test = std.cargo(subcommand, &std.host, &format!("sanitize-{name}"));
        test.args(["--workspace", "--tests", "--no-fail-fast"]);
        test.args(LEFT_OUT.map(|name| format!("--exclude={name}")));
        test.arg(features(|name| !LEFT_OUT.contains(&name))?).arg("--").args(arguments);
        // These crash on purpose, and a sanitizer takes the signal.
        test.args(["--skip=a_crash_outside_a_kernel", "--skip=its_device_and_not_the_process"]);
        if let Sanitizer::Address = sanitizer {
            // These leak on purpose: handles, and a payload whose destructor may panic again.
            test.args(["--skip=only_leaks", "--skip=whose_panic_panics"]);
        }
        // The simulator is a shared library, which finds the sanitizer's runtime in the program.
        test.env("RUSTFLAGS", format!("-Zsanitizer={name} -Clink-arg=-rdynamic"));
        // Every error would capture a backtrace, which is slow here. Reports have their own.
        test.env(options, OPTIONS).env("RUST_LIB_BACKTRACE", "0");
        // A vendor's driver is not instrumented, and the simulator is.
        test.env(SIMULATOR_SEED, "1");
        let mut row = Row::new(&format!("{name} sanitizer"));
        row.run_tests(&mut test)?;
        row.ran_on = "this CPU, and simulated GPUs".into();
        rows.push(row);
    }
    conclude(&rows)
}
