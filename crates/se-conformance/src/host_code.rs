//! Compiling test kernels with the system's C compiler.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

/// Compiles `source`, in the language `c` or `c++`, to the shared library `output`, with `CC` or `cc`.
pub fn build_library(language: &str, source: &str, output: &Path, options: &[&str]) -> Result<()> {
    let input = output.with_extension("source");
    std::fs::write(&input, source)?;
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    compiler.args(["-O1", "-shared", "-fPIC", "-x", language]).arg(input).arg("-o").arg(output);
    let result = compiler.args(options).output()?;
    anyhow::ensure!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
    Ok(())
}

/// [`Harness::compile`](crate::Harness::compile) for a device that loads the host's shared libraries.
pub fn compile_for_host(source: &str) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let library = folder.path().join("kernels.so");
    build_library("c++", source, &library, &["-fno-exceptions"])?;
    Ok(std::fs::read(library)?)
}
