//! The `se` command. `docs/cli.md` is its manual.

mod devices;
mod launch;
mod outputs;
mod run;
mod signals;
mod timing;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

/// Runs compiled kernels and JAX programs on the CPU, CUDA and ROCm.
#[derive(Parser)]
#[command(name = "se", version)]
enum Command {
    /// List the platforms and their devices
    Devices(devices::Devices),
    /// Launch one kernel on arrays in .npy files
    Launch(Box<launch::Launch>),
    /// Compile and run an HLO program, as JAX exports it
    Run(run::Run),
}

fn main() -> ExitCode {
    signals::survive_file_size_limit();
    let result = match Command::parse() {
        Command::Devices(command) => command.run(),
        Command::Launch(command) => command.run(),
        Command::Run(command) => command.run(),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // If standard error is closed too, the status is all that is left.
    let _ = writeln!(io::stderr(), "error: {}", describe(&error));
    ExitCode::FAILURE
}

/// The error and its causes. The runtime's errors already end with their own causes.
fn describe(error: &anyhow::Error) -> String {
    let ours = error.chain().position(|cause| cause.is::<se_platform::Error>());
    let causes = error.chain().take(ours.map_or(usize::MAX, |position| position + 1));
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Prints a line. A reader that has left, as `head` does, is no failure.
fn print(line: &str) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}
