//! Cargo with a standard library built from source, for another target or with a sanitizer.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{command, read, run};
use crate::workspace::target_directory;

const SOURCE: &str = "lib/rustlib/src/rust/library";
const WRAPPER: &str = "#!/bin/sh\nexec \"$0.real\" --sysroot \"${0%/*}\" \"$@\"\n";

/// What every such command needs.
pub struct RebuiltStd {
    /// This machine's target tuple.
    pub host: String,
    rustc: PathBuf,
    target: PathBuf,
}

impl RebuiltStd {
    /// Uses the toolchain's `rust-src` component if it has one, and else installs conda-forge's.
    pub fn find() -> Result<Self> {
        let rustc =
            |flag| read(&mut command(&format!("rustc {flag}"))).map(|it| it.trim().to_owned());
        let (host, sysroot) = (rustc("--print host-tuple")?, rustc("--print sysroot")?);
        let (sysroot, target) = (Path::new(&sysroot), target_directory()?);
        if sysroot.join(SOURCE).is_dir() {
            return Ok(Self { host, rustc: sysroot.join("bin/rustc"), target });
        }

        let version = rustc("--version")?;
        let version = version.split(' ').nth(1).context("rustc has no version")?;
        let copy = target.join(format!("sysroot-{version}"));
        let rustc = copy.join("rustc");
        if !rustc.exists() {
            let mut install =
                command("micromamba create --quiet --yes --channel conda-forge --prefix");
            run(install.arg(&copy).arg(format!("rust-src={version}")))
                .context("`rustup component add rust-src` is the other way to get the source")?;
            // Cargo looks for the source in the sysroot that rustc reports, so give rustc another.
            let libraries = format!("lib/rustlib/{host}");
            symlink(sysroot.join(&libraries), copy.join(&libraries))?;
            symlink(sysroot.join("bin/rustc"), copy.join("rustc.real"))?;
            fs::write(&rustc, WRAPPER)?;
            fs::set_permissions(&rustc, Permissions::from_mode(0o755))?;
        }
        Ok(Self { host, rustc, target })
    }

    /// `cargo SUBCOMMAND` for `tuple`, which can take `-Zbuild-std`. Other flags rebuild everything, so
    /// each set gets a `folder`.
    pub fn cargo(&self, subcommand: &str, tuple: &str, folder: &str) -> Command {
        let mut cargo = command(&format!("cargo {subcommand} --target {tuple}"));
        cargo.env("RUSTC", &self.rustc).env("RUSTC_BOOTSTRAP", "1");
        cargo.env("CARGO_TARGET_DIR", self.target.join(folder));
        // Sanitizers and emulators both slow the tests many times over.
        cargo.env("SE_HANG_SECONDS", "600");
        cargo
    }
}
