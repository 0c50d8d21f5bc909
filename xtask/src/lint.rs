//! `cargo xtask lint`.

use anyhow::{Result, ensure};

use crate::process::{command, read, run};

/// Runs every linter, also after one has failed.
pub fn all() -> Result<()> {
    let mut linters = Vec::from(
        [
            "cargo fmt --all --check",
            "cargo clippy --workspace --all-targets --all-features -- -D warnings",
            // With `hip-sys` on, the code that opens HIP at run time is compiled out.
            "cargo clippy -p se-rocm -- -D warnings",
            "cargo doc --workspace --all-features --no-deps",
        ]
        .map(command),
    );
    for linter in &mut linters {
        // `DOCS_RS` keeps hip-sys's build script from looking for ROCm.
        linter.env("DOCS_RS", "1").env("RUSTDOCFLAGS", "-Dwarnings");
    }

    let python = read(&mut command("git ls-files -z --cached --others --exclude-standard *.py"))?;
    if !python.is_empty() {
        linters.extend(["ruff check", "mypy --strict"].map(|line| {
            let mut linter = command(line);
            linter.args(python.split_terminator('\0'));
            linter
        }));
    }

    let errors = linters.iter_mut().filter_map(|linter| run(linter).err());
    let errors: Vec<_> = errors.map(|error| format!("{error:#}")).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}
