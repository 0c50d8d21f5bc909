//! `cargo xtask aarch64`.

use anyhow::Result;

use crate::rebuilt_std::RebuiltStd;
use crate::report::{Row, conclude};
use crate::workspace::features;

const TUPLE: &str = "aarch64-unknown-linux-gnu";
/// The crates that have code for one instruction set, or that run the host's.
const TESTED: [&str; 3] = ["se-core", "se-host", "se-transfer"];

pub fn check(emulate: bool) -> Result<()> {
    let (std, mut row) = (RebuiltStd::find()?, Row::new("cargo check for aarch64"));
    let mut check = std.cargo("check -Zbuild-std", TUPLE, "aarch64");
    row.run_check(check.arg("--workspace").arg(features(|_| true)?))?;
    let mut rows = vec![row];

    if emulate {
        let mut test = std.cargo("test -Zbuild-std", TUPLE, "aarch64");
        test.args(TESTED.map(|name| format!("--package={name}")));
        test.args(["--tests", "--no-fail-fast"]).arg(features(|name| TESTED.contains(&name))?);
        test.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
        // The tests compile their kernels with `CC`.
        let runner = "env CC=aarch64-linux-gnu-gcc qemu-aarch64 -L /usr/aarch64-linux-gnu";
        test.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", runner);
        let mut row = Row::new(&TESTED.join(", "));
        row.ran_on = "emulated aarch64".into();
        row.run_tests(&mut test)?;
        rows.push(row);
    }
    conclude(&rows)
}
