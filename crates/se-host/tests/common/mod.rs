//! Building kernels with the system's compiler.

use std::path::Path;
use std::process::Command;

/// Compiles `source`, in the language `c` or `c++`, to the shared library `output`.
pub fn build_library(
    language: &str,
    source: &str,
    output: &Path,
    options: &[&str],
) -> anyhow::Result<()> {
    let input = output.with_extension("source");
    std::fs::write(&input, source)?;
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    compiler.args(["-O1", "-shared", "-fPIC", "-x", language]).arg(input).arg("-o").arg(output);
    let result = compiler.args(options).output()?;
    anyhow::ensure!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
    Ok(())
}
