//! The project's chores: `cargo xtask --help`.

mod aarch64;
mod bundle;
mod consumer;
mod lint;
mod process;
mod rebuilt_std;
mod report;
mod sanitize;
mod stress;
mod test;
mod workspace;

use std::ffi::OsString;

use anyhow::Result;
use clap::Parser;

use crate::process::{command, run};

/// The project's chores.
#[derive(Parser)]
#[command(name = "xtask", bin_name = "cargo xtask")]
enum Task {
    /// Run rustfmt, clippy and rustdoc, and ruff and mypy on any Python
    Lint,
    /// Run every test, with the conformance suite on each back end, and print a table
    Test {
        /// Instead, install the vendors' real libraries and JAX, and test against those
        #[arg(long)]
        vendor: bool,
    },
    /// Run ten million random operations against a model, and the large feeds, in a release build
    Stress {
        /// Instead, run 200,000 operations in a debug build
        #[arg(long)]
        short: bool,
    },
    /// Run the tests under AddressSanitizer and ThreadSanitizer
    Sanitize {
        /// By default, both
        only: Option<sanitize::Sanitizer>,
        /// Filters and options for the tests
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Check that the workspace compiles for aarch64 Linux
    Aarch64 {
        /// Also test the host there, with Debian's qemu-user and g++-aarch64-linux-gnu
        #[arg(long)]
        emulate: bool,
    },
    /// Build and run small crates that use the project from a git URL and from its packages
    Consumer {
        /// By default, all of them
        cases: Vec<consumer::Case>,
    },
    /// Write target/bundle, which runs the suite and the benchmarks on a GPU machine with no Rust
    Bundle,
    /// Regenerate the checked-in PTX
    Ptx,
    /// Build se-bench in release, and run it with these arguments
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Lint => lint::all(),
        Task::Test { vendor: false } => test::all(),
        Task::Test { vendor: true } => test::vendor(),
        Task::Stress { short } => stress::run(short),
        Task::Sanitize { only, arguments } => sanitize::run(only, &arguments),
        Task::Aarch64 { emulate } => aarch64::check(emulate),
        Task::Consumer { cases } => consumer::check(&cases),
        Task::Bundle => bundle::write(),
        Task::Ptx => run(&mut command("bash ci/vendor.sh cargo run -p se-cuda --example ptx")),
        Task::Bench { arguments } => {
            run(command("cargo run --release -p se-bench --").args(arguments))
        }
    }
}
