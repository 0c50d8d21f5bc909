//! `se launch`.

mod arguments;
mod array;
mod code;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use se_platform::{Args, Dim3, Kernel, KernelSpec, LaunchDims, Stream};

use self::arguments::{Argument, Arguments};
use self::array::DeviceArray;
pub use self::array::ensure_free;
use self::code::Code;
use crate::signals;
use crate::timing::{self, Timing};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  se launch add.so add --grid 4 \
                        --in a.npy --in b.npy --out 'f32[3,4]=c.npy' --scalar s32=12")]
pub struct Launch {
    /// A shared library, PTX, a cubin, a fatbin, an AMD code object, or CUDA or HIP source
    code: PathBuf,
    /// The kernel's symbol
    symbol: String,
    /// Groups along each axis
    #[arg(long, value_name = "X[,Y[,Z]]", default_value = "1", value_parser = parse_extents)]
    #[arg(allow_negative_numbers = true)]
    grid: Dim3,
    /// Threads of a group along each axis (GPU)
    #[arg(long, value_name = "X[,Y[,Z]]", default_value = "1", value_parser = parse_extents)]
    #[arg(allow_negative_numbers = true)]
    block: Dim3,
    /// Dynamic shared memory of a group (GPU)
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    shared: usize,
    /// Flush denormals to zero, as XLA's kernels expect (host)
    #[arg(long)]
    flush_denormals: bool,
    /// host, cuda or rocm [default: by the code's format]
    #[arg(long, value_name = "NAME")]
    platform: Option<String>,
    /// The device's number in `se devices`
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,
    /// Do not check the first execution for writes outside its arrays or into an --in
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    arguments: Arguments,
}

impl Launch {
    pub fn run(self) -> Result<()> {
        let Arguments(arguments) = &self.arguments;
        let inputs = arguments.iter().filter_map(Argument::input);
        let paths = arguments.iter().filter_map(Argument::output);
        let outputs = self.timing.check_outputs(&self.code, inputs, paths)?;

        let code = Code::inspect(&self.code)?;
        let platform = self.platform.as_deref().map_or_else(|| code.platform(), Ok)?;
        let executor = se_platform::by_name(platform)?.executor(self.device)?;
        let spec = KernelSpec::new(code.module(), &self.symbol)
            .arity(arguments.len())
            .flush_denormals(self.flush_denormals);
        // SAFETY: running this code is what the user asked for.
        let kernel = unsafe { executor.load_dynamic_kernel(&spec)? };

        let checks_all = executor.is_checked() && !self.no_check;
        executor.set_checked(!self.no_check);
        let trace = self.timing.start_trace(&executor)?;
        let stream = executor.stream()?;
        stream.set_name("launch");
        array::check_room(&executor, arguments)?;
        let repeats = self.timing.repeat.is_some_and(|count| count > 1);
        let arrays = arguments.iter().map(|it| DeviceArray::for_argument(&stream, it, repeats));
        let mut arrays = arrays.collect::<Result<Vec<_>>>()?;

        signals::reporting_crashes(|| self.execute(&stream, &kernel, &mut arrays, checks_all))?;

        let written = arguments.iter().zip(arrays).filter(|(it, _)| it.output().is_some());
        let literals = written.filter_map(|(_, array)| Some(array?.into_literal(&stream)));
        outputs.write(trace.after(literals))
    }

    /// `arrays` has an entry for each argument, which is `None` for a scalar.
    fn execute(
        &self,
        stream: &Stream,
        kernel: &Kernel,
        arrays: &mut [Option<DeviceArray>],
        checks_all: bool,
    ) -> Result<()> {
        let dims = LaunchDims::new(self.grid).block(self.block).shared_bytes(self.shared);
        let launch = |arrays: &mut [Option<DeviceArray>]| {
            let mut args = Args::new();
            for (argument, array) in self.arguments.0.iter().zip(arrays) {
                match (argument, array) {
                    (Argument::Scalar(value), _) => args.scalar_bytes(value.as_bytes()),
                    (Argument::In(_), Some(array)) => args.read(&array.buffer),
                    (_, Some(array)) => args.write(&mut array.buffer),
                    (_, None) => unreachable!("only a scalar has no array"),
                };
            }
            // SAFETY: the user vouches that the arguments and grid suit the kernel.
            unsafe { stream.launch_dynamic(kernel, dims, &args) }
        };

        let Some(count) = self.timing.repeat else {
            launch(arrays)?;
            return Ok(stream.synchronize()?);
        };
        // A timer would count the check too.
        let first = timing::profile(stream, || launch(arrays))?;
        stream.executor().set_checked(checks_all);
        let mut times = vec![first.iter().map(|kernel| kernel.total).sum()];
        for _ in 1..count {
            arrays.iter_mut().flatten().try_for_each(|array| array.reset(stream))?;
            times.push(timing::measure(stream, || launch(arrays))?);
        }
        let kernels: Vec<_> =
            first.into_iter().map(|kernel| timing::with_times(kernel, &times)).collect();
        crate::print(&timing::report(times, &kernels))
    }
}

fn parse_extents(text: &str) -> Result<Dim3> {
    let mut extents = [1; 3];
    ensure!(text.split(',').count() <= extents.len(), "there are at most three axes");
    for (extent, part) in extents.iter_mut().zip(text.split(',')) {
        let expected = || format!("`{part}` is not a whole number from 0 to {}", usize::MAX);
        *extent = part.trim().parse().with_context(expected)?;
    }
    let extents = Dim3::from(extents);
    ensure!(extents.groups().is_ok(), "the product overflows {}", isize::MAX);
    Ok(extents)
}
