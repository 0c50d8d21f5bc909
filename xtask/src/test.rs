//! `cargo xtask test`.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::Result;

use crate::process::command;
use crate::report::{Row, conclude};
use crate::workspace::{features, packages, target_directory};

const GPU_BACK_ENDS: [&str; 2] = ["cuda", "rocm"];
/// It has no math libraries.
const EXAMPLE: &str = "example-backend";
const LIBRARIES: [&str; 4] = ["blas", "fft", "rng", "dnn"];
/// Setting it makes a GPU back end's suite use the simulator, also where there is a device.
pub const SIMULATOR_SEED: &str = "SE_SIM_SEED";

pub fn all() -> Result<()> {
    let mut rows = vec![workspace()?, loom()?, feature_sets()?];

    rows.push(conformance("host", None)?);
    rows.push(conformance(EXAMPLE, None)?);
    for back_end in GPU_BACK_ENDS {
        let unforced = conformance(back_end, None)?;
        // With no device, that was already one of the simulator's three schedules.
        let seeds = if unforced.ran_on.starts_with("hardware") { 1..=3 } else { 1..=2 };
        rows.push(unforced);
        for seed in seeds {
            rows.push(conformance(back_end, Some(seed))?);
        }
    }
    conclude(&rows)
}

pub fn vendor() -> Result<()> {
    let mut row = Row::new("vendor libraries");
    row.run_tests(&mut command("bash ci/vendor.sh"))?;
    let host = format!("hardware {} CPU", std::env::consts::ARCH);
    conclude(&[
        row,
        against_jax(&host, "--count 150 --sweep --ordinary")?,
        against_jax(
            "simulated CUDA, ROCm",
            "--first 150 --count 12 --platform cuda --platform rocm",
        )?,
    ])
}

fn against_jax(ran_on: &str, options: &str) -> Result<Row> {
    let mut row = Row::new("compiler against JAX");
    row.ran_on = ran_on.into();
    row.run_tests(&mut command(&format!("bash ci/jax.sh {options}")))?;
    Ok(row)
}

/// Everything but the conformance targets, which get rows of their own.
fn workspace() -> Result<Row> {
    let (packages, features) = (packages()?, features(|_| true)?);
    let targets = packages.iter().filter_map(|package| package["targets"].as_array()).flatten();
    let tests = targets.filter(|it| it["kind"][0] == "test" && it["name"] != "conformance");
    let targets: BTreeSet<_> =
        tests.filter_map(|test| Some(format!("--test={}", test["name"].as_str()?))).collect();
    let cargo_test = || command(&format!("cargo test --workspace --no-fail-fast {features}"));
    let mut row = Row::new("other tests, doctests");
    row.run_tests(cargo_test().args(["--lib", "--bins", "--examples"]).args(targets))?;
    row.run_tests(cargo_test().arg("--doc"))?;
    Ok(row)
}

fn loom() -> Result<Row> {
    // Other flags rebuild everything, so they get a folder of their own.
    let target = target_directory()?.join("loom");
    let mut row = Row::new("loom");
    row.run_tests(
        command("cargo test --release --no-fail-fast --lib -p se-core -p se-host loom")
            .env("RUSTFLAGS", "--cfg se_loom")
            .env("CARGO_TARGET_DIR", target),
    )?;
    Ok(row)
}

/// A workspace build unifies features, and so hides a back end that needs another.
fn feature_sets() -> Result<Row> {
    let mut row = Row::new("feature sets");
    let libraries = LIBRARIES.map(|library| format!("host,cuda,rocm,{library}"));
    let libraries = libraries.iter().map(String::as_str);
    for feature in ["", "host"].into_iter().chain(GPU_BACK_ENDS).chain(libraries) {
        let line = format!("cargo check -p se-platform --no-default-features --features={feature}");
        row.run_check(&mut command(&line))?;
    }
    Ok(row)
}

pub fn suite(back_end: &str) -> Command {
    let mut command = command(&format!("cargo test -p se-{back_end} --test conformance"));
    if back_end != EXAMPLE {
        command.args(["--features", &LIBRARIES.join(",")]);
    }
    command.env_remove(SIMULATOR_SEED);
    command
}

fn conformance(back_end: &str, seed: Option<u32>) -> Result<Row> {
    let (mut row, mut command) = (Row::new(back_end), suite(back_end));
    if !GPU_BACK_ENDS.contains(&back_end) {
        row.ran_on = format!("hardware {} CPU", std::env::consts::ARCH);
    }
    if let Some(seed) = seed {
        row.name += &format!(", seed {seed}");
        command.env(SIMULATOR_SEED, seed.to_string());
    }
    row.run_tests(&mut command)?;
    Ok(row)
}
