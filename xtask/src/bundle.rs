//! `cargo xtask bundle`: all that a GPU machine with no Rust needs to test and measure the back ends.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{command, read, run};
use crate::workspace::{root, target_directory};

const MAX_BYTES: u64 = 50 << 20;
const BUILD: &str = "cargo build --release --message-format json-render-diagnostics \
    -p se-cli -p se-bench -p se-cuda -p se-rocm --features blas,fft,rng,dnn --bins --test conformance";
/// Each program's crate, its target there, and its name in the bundle.
const PROGRAMS: [(&str, &str, &str); 4] = [
    ("se-cli", "se", "se"),
    ("se-bench", "se-bench", "se-bench"),
    ("se-cuda", "conformance", "conformance-cuda"),
    ("se-rocm", "conformance", "conformance-rocm"),
];

pub fn write() -> Result<()> {
    let messages = read(&mut command(BUILD))?;
    let messages: Vec<Value> =
        messages.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let folder = target_directory()?.join("bundle");
    fs::create_dir_all(&folder)?;

    for (package, target, name) in PROGRAMS {
        let manifest = Path::new(package).join("Cargo.toml");
        let built = messages.iter().find_map(|message| {
            let is_ours = Path::new(message["manifest_path"].as_str()?).ends_with(&manifest);
            message["executable"]
                .as_str()
                .filter(|_| is_ours && message["target"]["name"] == target)
        });
        let built = built.with_context(|| format!("cargo did not build {name}"))?;
        run(command("strip -o").arg(folder.join(name)).arg(built))?;
    }
    fs::copy(root().join("ci/bundle.sh"), folder.join("run.sh"))?;
    // A source archive has no history.
    let revision = read(&mut command("git describe --always --dirty"));
    fs::write(folder.join("revision"), revision.unwrap_or(env!("CARGO_PKG_VERSION").into()))?;

    let sizes = fs::read_dir(&folder)?.map(|entry| Ok(entry?.metadata()?.len()));
    let bytes = sizes.sum::<Result<u64>>()?;
    ensure!(bytes < MAX_BYTES, "the bundle takes {bytes} bytes, and the limit is {MAX_BYTES}");
    let mib = bytes as f64 / f64::from(1 << 20);
    println!("Copy {} ({mib:.1} MiB) to a GPU machine, and run its run.sh", folder.display());
    Ok(())
}
