//! Running other programs.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A command in the workspace's root. `line` is split at white space.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().expect("a command line names a program"));
    command.args(words).current_dir(crate::workspace::root());
    // Cargo set these for xtask. A build script that watches one would be run again, and all above it
    // rebuilt, whenever one changes between `cargo xtask` and plain `cargo`.
    for (name, _) in std::env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_"];
        if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
    command
}

/// The command as a shell would show it.
fn show(command: &Command) -> String {
    let variables = command.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let variables = variables.map(|(name, value)| format!("{}={value:?}", name.display()));
    let words = [command.get_program()].into_iter().chain(command.get_args());
    variables.chain(words.map(|word| word.display().to_string())).collect::<Vec<_>>().join(" ")
}

fn spawn(command: &mut Command) -> Result<Child> {
    eprintln!("$ {}", show(command));
    command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// Runs a command, which must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    let status = spawn(command)?.wait()?;
    ensure!(status.success(), "`{}` ended with {status}", show(command));
    Ok(())
}

/// The standard output of a command, which must succeed.
pub fn read(command: &mut Command) -> Result<String> {
    let output = spawn(command.stdout(Stdio::piped()))?.wait_with_output()?;
    ensure!(output.status.success(), "`{}` ended with {}", show(command), output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs a command, showing each line of its output and giving it to `watch`. Says if it succeeded.
pub fn tee(command: &mut Command, mut watch: impl FnMut(&str)) -> Result<bool> {
    let (reader, writer) = io::pipe()?;
    let mut child = spawn(command.stdout(writer.try_clone()?).stderr(writer))?;
    // The pipe ends only when our own copies of its writing end are gone too.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    for line in BufReader::new(reader).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        writeln!(io::stdout(), "{line}")?;
        watch(&line);
    }
    Ok(child.wait()?.success())
}
