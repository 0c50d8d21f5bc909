//! Programs on the host, and on the simulated CUDA and ROCm drivers. None of this runs on a GPU.

mod accuracy;
mod costs;
mod feeds;
mod random;
mod refusals;
mod tables;

use anyhow::Result;
use se_compiler::Executable;
use se_core::Executor;
use se_transfer::{ArrayLiteral, TransferManager};

/// Makes tests of functions that take an executor.
macro_rules! on_each_device {
    ($($test:ident),* $(,)?) => {
        mod host {$(
            #[test]
            fn $test() {
                super::$test(&crate::open("host")).unwrap();
            }
        )*}
        crate::on_each_device!(@simulated_cuda "cuda" $($test)*);
        crate::on_each_device!(@simulated_rocm "rocm" $($test)*);
    };
    (@$module:ident $platform:literal $($test:ident)*) => {
        mod $module {$(
            #[test]
            fn $test() {
                se_sim_driver::isolated(|_| super::$test(&crate::open($platform)).unwrap());
            }
        )*}
    };
}
use on_each_device;

fn open(platform: &str) -> Executor {
    se_platform::by_name(platform).unwrap().executor(0).unwrap()
}

fn module(computations: &str, entry: &str) -> String {
    format!("HloModule test\n{computations}\nENTRY main {{\n{entry}\n}}\n")
}

/// The line that makes a tuple of these names and shapes the result.
fn root<'a>(results: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let (names, shapes): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    format!("ROOT results = ({}) tuple({})", shapes.join(", "), names.join(", "))
}

/// Gives the results of a second execution, which finds what the first left in scratch memory.
fn run(executor: &Executor, text: &str, inputs: &[ArrayLiteral]) -> Result<Vec<ArrayLiteral>> {
    let executable = Executable::compile(executor, "test.hlo", text)?;
    let (stream, manager) = (executor.stream()?, TransferManager::of(executor)?);
    let buffers = inputs.iter().map(|input| manager.upload(&stream, &input.clone().into()));
    let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    let download = |buffer| Ok(manager.download_blocking(buffer)?.as_array()?.clone());
    let mut results = executable.run(&stream, &buffers)?;
    results.iter_mut().try_for_each(|result| stream.fill(result.array_mut::<u8>(0)?, 0xa5))?;
    executable.run_into(&stream, &buffers, &mut results)?;
    assert_eq!(buffers.iter().map(download).collect::<Result<Vec<_>>>()?, inputs);
    results.iter().map(download).collect()
}
