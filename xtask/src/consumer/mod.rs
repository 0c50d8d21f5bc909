//! `cargo xtask consumer`: using the project from outside the checkout.

mod source;

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde_json::Value;

use self::source::{EXAMPLE, Source};
use crate::process::{read, run};
use crate::report::{Row, conclude};

/// Parts of the names of GPU, compiler and math crates.
const HEAVY: &str = "gpu cuda rocm hip compiler cranelift gemm blas faer fft simd pulp ndarray";
/// The probe's features, the platforms that it must then find, and whether to try LTO too.
const LINKED: [(&str, &str, bool); 5] = [
    ("default", "host", true),
    ("cuda", "cuda", true),
    ("rocm", "rocm", true),
    ("default,example", "host example", true),
    ("default,cuda,rocm,math", "cuda rocm host", false),
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Case {
    /// What a host-only program depends on, and how long it takes to build
    Tree,
    /// Each back end alone, in a program, a shared library and a static library, also with fat LTO
    Link,
    /// The conformance suite on a copy of the example back end
    BackEnd,
    /// `cargo install` of `se`
    Install,
    /// DLPack against NumPy, which `python3` must have
    Numpy,
}

pub fn check(cases: &[Case]) -> Result<()> {
    let wanted = |case| cases.is_empty() || cases.contains(&case);
    let git = Source::git()?;
    let packages = [Case::Link, Case::BackEnd, Case::Install].into_iter().any(wanted);
    let packages = packages.then(Source::packages).transpose()?;

    let mut rows = Vec::new();
    if wanted(Case::Tree) {
        let mut row = Row::new("host-only dependencies");
        let summary = host_only(&git).map(|summary| row.name += &summary);
        rows.push(row.with_check(summary));
    }
    for source in [&git].into_iter().chain(&packages) {
        let row = |name: &str| Row::new(&format!("{name}, from {}", source.name));
        if wanted(Case::Link) {
            for (features, platforms, lto) in LINKED {
                let plain = row(&format!("features {features}"));
                rows.push(link(source, plain, features, "debug", platforms));
                // How the crates arrived makes no difference to LTO, and its builds are long.
                if lto && source.name == "git" {
                    let row = row(&format!("features {features} with fat LTO"));
                    rows.push(link(source, row, features, "release", platforms));
                }
            }
        }
        if wanted(Case::BackEnd) {
            let mut row = row("example back end");
            row.run_tests(&mut source.command(EXAMPLE, "cargo test --quiet"))?;
            rows.push(row);
        }
        if wanted(Case::Install) {
            rows.push(row("cargo install").with_check(install(source)));
        }
    }
    if wanted(Case::Numpy) {
        rows.push(Row::new("DLPack with NumPy").with_check(numpy(&git)));
    }
    drop((git, packages));
    conclude(&rows)
}

/// Checks the dependencies, and says how many there are and how long a first build takes.
fn host_only(source: &Source) -> Result<String> {
    let tree = |features: &str| -> Result<_> {
        let line = format!("cargo tree -e normal,build --prefix none --features={features}");
        let tree = read(&mut source.command("app", &line))?;
        let names = tree.lines().filter_map(|line| Some(line.split_once(' ')?.0.to_owned()));
        Ok(std::collections::BTreeSet::from_iter(names))
    };
    let is_heavy = |name: &&String| HEAVY.split(' ').any(|part| name.contains(part));
    let names = tree("")?;
    let heavy = Vec::from_iter(names.iter().filter(is_heavy));
    ensure!(heavy.is_empty(), "a host-only program depends on {heavy:?}");
    ensure!(tree("cuda")?.iter().any(|name| is_heavy(&name)), "the check misses even CUDA");

    run(&mut source.command("app", "cargo fetch"))?;
    let mut build = source.command("app", "cargo build --bin app --target-dir first");
    let start = Instant::now();
    run(build.env_remove("CARGO_PROFILE_DEV_DEBUG").env_remove("CARGO_INCREMENTAL"))?;
    Ok(format!(": {} crates, built in {} s", names.len() - 1, start.elapsed().as_secs()))
}

/// Builds the probe in its three forms, each of which must find exactly `platforms`.
fn link(source: &Source, row: Row, features: &str, profile: &str, platforms: &str) -> Row {
    let mut build = source.command("app", "cargo build --no-default-features --features");
    if let Err(error) = run(build.arg(features).args((profile == "release").then_some("--release")))
    {
        return row.with_check(Err(error));
    }
    let probe = |mut program: Command| {
        let found = read(&mut program)?.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(found == platforms, "it found the platforms `{found}`, and not `{platforms}`");
        Ok(())
    };
    let folder = source.built(profile);
    let from_c = |library| {
        let mut cc = source.command("app", "cc -o from-c main.c");
        run(cc.arg(folder.join(library)).args(["-lm", "-ldl", "-lpthread"]))?;
        probe(Command::new(source.path("app/from-c")))
    };
    row.with_check(probe(Command::new(folder.join("app"))))
        .with_check(from_c("libprobe.so"))
        .with_check(from_c("libprobe.a"))
}

fn install(source: &Source) -> Result<()> {
    const KERNEL: &str = "struct frame { void *groups; long *id, count; int **args; };
        void *square(struct frame *f) { f->args[0][*f->id] = *f->id * *f->id; return 0; }";
    const PROGRAM: &str = "HloModule negate
        ENTRY main {
          x = s32[4] parameter(0)
          ROOT y = s32[4] negate(x)
        }";
    // A debug build shares its dependencies with the other cases.
    run(source.command("", "cargo install --debug --root .").args(&source.install))?;
    let se = |line: &str| {
        read(Command::new(source.path("bin/se")).current_dir(source.path("")).args(line.split(' ')))
    };
    let platforms: Vec<Value> = serde_json::from_str(&se("devices --json")?)?;
    let names = Vec::from_iter(platforms.iter().map(|platform| &platform["name"]));
    ensure!(names == ["cuda", "rocm", "host"], "`se` has the platforms {names:?}");

    fs::write(source.path("square.c"), KERNEL)?;
    run(&mut source.command("", "cc -shared -fPIC -o square.so square.c"))?;
    se("launch square.so square --grid 4 --out s32[4]=squares.npy")?;
    fs::write(source.path("negate.hlo"), PROGRAM)?;
    se("run negate.hlo squares.npy --platform host --out-dir .")?;
    let expected = [0i32, -1, -4, -9].map(i32::to_le_bytes).concat();
    ensure!(fs::read(source.path("result0.npy"))?.ends_with(&expected), "the result is wrong");
    Ok(())
}

fn numpy(source: &Source) -> Result<()> {
    run(&mut source.command("numpy", "cargo build"))?;
    fs::copy(source.built("debug/libdevice_array.so"), source.path("numpy/device_array.so"))?;
    run(&mut source.command("numpy", "python3 test_dlpack.py"))
}
