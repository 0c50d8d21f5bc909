//! `--repeat` and `--trace`, which the commands that run kernels share.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use se_platform::transfer::ArrayLiteral;
use se_platform::{ErrorKind, Executor, KernelTime, Stream, Trace};

use crate::outputs::{Contents, Outputs};

/// Every execution's time is kept, for the median.
const MAX_REPEAT: i64 = 1_000_000;
/// Far longer than enqueueing one execution takes.
const HOLD: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Timing {
    /// Execute N times, each from the same data, and print the device time of each kernel
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_REPEAT))]
    pub repeat: Option<u32>,
    /// Write a Chrome trace, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

/// What `--trace` asks for. It is an output like any other, so until then it is in a file with no name.
pub struct PendingTrace(Option<(Trace, File)>);

impl Timing {
    /// Checks `paths`, and the trace's after them. An array may replace an input, but the trace may
    /// not, and nothing may replace the code.
    pub fn check_outputs<'a>(
        &'a self,
        code: &Path,
        mut inputs: impl Iterator<Item = &'a Path>,
        paths: impl Iterator<Item = &'a Path>,
    ) -> Result<Outputs> {
        let paths = Vec::from_iter(paths.chain(self.trace.as_deref()));
        let spares_code = !paths.iter().any(|path| is_same_file(path, code));
        ensure!(spares_code, "an output would replace the code, {}", code.display());
        let outputs = Outputs::check(paths)?;
        if let Some(trace) = &self.trace {
            // `--trace` taken for a flag swallows the input that follows it.
            let is_array = trace.extension().is_some_and(|it| it.eq_ignore_ascii_case("npy"));
            ensure!(
                !is_array && !inputs.any(|input| is_same_file(input, trace)),
                "--trace takes the JSON file to write, and {} is an array",
                trace.display()
            );
        }
        Ok(outputs)
    }

    pub fn start_trace(&self, executor: &Executor) -> Result<PendingTrace> {
        let start = |_| -> Result<_> {
            let file =
                tempfile::tempfile().context("cannot make a temporary file for the trace")?;
            let trace = Trace::new(file.try_clone()?);
            trace.attach(executor);
            Ok((trace, file))
        };
        self.trace.as_ref().map(start).transpose().map(PendingTrace)
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

impl PendingTrace {
    /// The contents for [`Timing::check_outputs`]. The trace ends once `arrays` have been drawn.
    pub fn after(
        self,
        arrays: impl Iterator<Item = Result<ArrayLiteral>>,
    ) -> impl Iterator<Item = Result<Contents>> {
        let finish =
            |(trace, file): (Trace, _)| Ok(trace.finish().map(|_| Contents::Copy(file))?);
        arrays.map(|array| array.map(Contents::from)).chain(self.0.into_iter().map(finish))
    }
}

/// The device's time for the work that `enqueue` gives to `stream`.
pub fn measure(
    stream: &Stream,
    enqueue: impl FnOnce() -> se_platform::Result<()>,
) -> Result<Duration> {
    let timer = match stream.delayed_timer(HOLD) {
        // Holding a GPU's stream takes a kernel, which an old device or a missing compiler rules out.
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Unavailable) => {
            stream.timer()?
        }
        timer => timer?,
    };
    enqueue()?;
    Ok(timer.stop()?.elapsed)
}

/// The device's time in each kernel that `enqueue` gives to `stream`. A command buffer then runs step
/// by step, so this must not be what is [measured](measure) as a whole.
pub fn profile(
    stream: &Stream,
    enqueue: impl FnOnce() -> se_platform::Result<()>,
) -> Result<Vec<KernelTime>> {
    let trace = Trace::new(std::io::sink());
    trace.attach(stream.executor());
    enqueue()?;
    stream.synchronize()?;
    Ok(trace.finish()?.kernels)
}

/// A kernel's row, if each of `times` is one launch of it.
pub fn with_times(mut kernel: KernelTime, times: &[Duration]) -> KernelTime {
    (kernel.launches, kernel.total) = (times.len() as u64, times.iter().sum());
    kernel.min = times.iter().copied().min().unwrap_or_default();
    kernel.max = times.iter().copied().max().unwrap_or_default();
    kernel
}

/// A line about the `times` of whole executions, which is not empty, and a table of `kernels`.
pub fn report(mut times: Vec<Duration>, kernels: &[KernelTime]) -> String {
    times.sort_unstable();
    let count = times.len();
    let median = (times[(count - 1) / 2] + times[count / 2]) / 2;
    let (min, max, plural) = (times[0], times[count - 1], if count == 1 { "" } else { "s" });
    let mut text = format!(
        "device time of {count} run{plural}: median {median:.2?}, min {min:.2?}, max {max:.2?}"
    );
    if !kernels.is_empty() {
        text += "\n share   launches      total       mean        min        max  kernel";
    }
    let all =
        kernels.iter().map(|kernel| kernel.total).sum::<Duration>().max(Duration::from_nanos(1));
    for KernelTime { name, launches, total, min, max, .. } in kernels {
        let (share, mean) = (100.0 * total.div_duration_f64(all), total.div_f64(*launches as f64));
        text += &format!(
            "\n{share:5.1}% {launches:10} {total:>10.2?} {mean:>10.2?} {min:>10.2?} {max:>10.2?}  {}",
            name.escape_debug()
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_has_the_median_and_each_kernels_share() {
        let times = [9, 1, 4, 2].map(Duration::from_millis);
        let kernel = |name: &str, times| {
            let mut kernel = with_times(KernelTime::default(), times);
            kernel.name = name.into();
            kernel
        };
        assert_eq!(
            report(times.into(), &[kernel("dot", &times[..2]), kernel("add", &times[2..])]),
            "device time of 4 runs: median 3.00ms, min 1.00ms, max 9.00ms
 share   launches      total       mean        min        max  kernel
 62.5%          2    10.00ms     5.00ms     1.00ms     9.00ms  dot
 37.5%          2     6.00ms     3.00ms     2.00ms     4.00ms  add"
        );
    }
}
