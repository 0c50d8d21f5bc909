//! Measures StreamExecutor beside its peers, and prints the ratio to the fastest peer of each row.
//!
//! To add a row, write a file in `rows/` that lists its cases, and name it in `rows::ALL`.

mod allocations;
mod chart;
mod costs;
mod device;
mod gpu;
mod launch;
mod measure;
mod opencl;
mod python;
mod report;
mod rows;
mod select;

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use crate::measure::Effort;
use crate::report::Report;
use crate::select::Selection;

/// Measures StreamExecutor beside its peers.
///
/// A ratio is the fastest peer's time over ours, so more is better. A wrong result fails the run; a
/// missed target is only reported.
#[derive(Parser)]
struct Options {
    /// What to run: `ROW` with its variants, `ROW/` without them, one `ROW/VARIANT`, or `costs`
    #[arg(long, value_name = "ROW,...", value_delimiter = ',')]
    only: Vec<String>,
    /// Run fewer and shorter rounds
    #[arg(long)]
    quick: bool,
    /// Write the medians to FILE, as a list of {"row", "subject", "median_ns"}
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw the rows' ratios, without their variants, as an SVG chart
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Print the names of the selected cases, and run nothing
    #[arg(long)]
    list: bool,
    /// Install the peers that are absent, and run nothing
    #[arg(long)]
    install_peers: bool,
    /// How `costs/driver-calls` starts this program again, on the simulator
    #[arg(long, hide = true)]
    count_driver_calls: bool,
}

fn main() -> ExitCode {
    // SAFETY: there is no other thread yet.
    unsafe { opencl::expose_both_devices() };
    let Err(error) = run(Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(options: Options) -> Result<()> {
    if options.install_peers {
        // Each is tried, whatever becomes of the other.
        return opencl::install().and(python::install());
    }
    if options.count_driver_calls {
        return gpu::calls::count();
    }

    let (mut cases, mut costs) = (rows::cases(), Vec::from(costs::ALL));
    let names = cases.iter().map(|case| &*case.name).chain(costs.iter().map(|cost| cost.name));
    let selection = Selection::new(&options.only, &names.collect::<Vec<_>>())?;
    cases.retain(|case| selection.contains(&case.name));
    costs.retain(|cost| selection.contains(cost.name));
    if options.list {
        cases.iter().for_each(|case| println!("{}", case.name));
        costs.iter().for_each(|cost| println!("{}", cost.name));
        return Ok(());
    }

    // A bad path should fail now, not after two minutes.
    let create = |path| File::create(&path).with_context(|| format!("cannot create {path:?}"));
    let json = options.json.map(create).transpose()?;
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, so its times say nothing");
    }
    let effort = if options.quick { Effort::QUICK } else { Effort::FULL };
    let mut report = Report::default();
    for case in &cases {
        report.case(case, &measure::compare(case, effort).with_context(|| case.name.clone())?);
    }
    for cost in &costs {
        report.cost(cost, &(cost.measure)(effort).context(cost.name)?);
    }
    report.summary();
    json.map_or(Ok(()), |file| report.write_json(file))?;
    options.chart.map_or(Ok(()), |path| chart::write(&path, &report.headlines))
}
