//! Peers that are Python libraries. Each runs in a child process, and reads that process's clock.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::device::Device;
use crate::measure::{Absent, Subject, boxed};

/// What the scripts import, as pip takes it. JAX is pinned, because its rows name XLA's passes.
const PACKAGES: &[&str] = &["numpy", "jax==0.10.2"];

/// Where [`install`] makes its virtual environment: beside this program.
fn environment() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("python-peers"))
}

fn python() -> Result<Command> {
    let own = environment()?.join("bin/python");
    Ok(Command::new(if own.exists() { own } else { "python3".into() }))
}

/// Installs the packages in a virtual environment, unless Python has them all.
pub fn install() -> Result<()> {
    let names = PACKAGES.join(", ");
    let satisfied = ["-m", "pip", "install", "--dry-run", "--no-index"];
    let probe = python()?.args(satisfied).args(PACKAGES).output();
    if probe.is_ok_and(|output| output.status.success()) {
        println!("Python already has {names}");
        return Ok(());
    }
    let run = |command: &mut Command| {
        let status = command.status().context("cannot run python3")?;
        ensure!(status.success(), "{command:?} failed ({status})");
        Ok(())
    };
    run(Command::new("python3").args(["-m", "venv"]).arg(environment()?))?;
    run(python()?.args(["-m", "pip", "install"]).args(PACKAGES))
}

/// Starts `script`, which defines a class `Peer` as `serve.py` describes. It is absent if Python or
/// something that the script imports is missing.
pub fn peer(device: Device, script: &str, arguments: &[&str]) -> Result<Box<dyn Subject>> {
    let mut command = python()?;
    // JAX would take the best device that it finds, and most of a GPU's memory.
    command.env("JAX_PLATFORMS", device.jax_name()).env("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
    // On a GPU it would also multiply `f32` as TF32, which we do only when asked.
    command.env("JAX_DEFAULT_MATMUL_PRECISION", "highest");
    command.args(["-c", include_str!("serve.py"), script]).args(arguments);
    let mut child = match command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(Absent("there is no python3".into()).into());
        }
        child => child.context("cannot run python3")?,
    };
    let commands = child.stdin.take().context("the child has no input")?;
    let replies = BufReader::new(child.stdout.take().context("the child has no output")?);
    let mut peer = Peer { child, commands, replies, parts: 1 };
    let reply = peer.reply()?;
    match reply.strip_prefix("absent ") {
        Some(module) => Err(Absent(format!("Python has no module `{module}`")).into()),
        None => {
            peer.parts = reply.parse()?;
            boxed(peer)
        }
    }
}

struct Peer {
    child: Child,
    commands: ChildStdin,
    replies: BufReader<ChildStdout>,
    parts: usize,
}

impl Peer {
    fn reply(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.replies.read_line(&mut line)? > 0, "Python ended; its error is above");
        Ok(line.trim_end().into())
    }

    fn call(&mut self, method: &str, number: usize) -> Result<Duration> {
        writeln!(self.commands, "{method} {number}")?;
        Ok(Duration::from_nanos(self.reply()?.parse()?))
    }
}

impl Subject for Peer {
    fn run(&mut self, count: usize) -> Result<()> {
        self.time(count).map(drop)
    }

    fn check(&mut self, total: usize) -> Result<()> {
        self.call("check", total).map(drop)
    }

    fn time(&mut self, count: usize) -> Result<Duration> {
        self.call("run", count)
    }

    fn parts(&self) -> usize {
        self.parts
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNTER: &str = "
class Peer:
    def __init__(self, start): self.done = int(start)
    def run(self, count): self.done += count; print()
    def check(self, total):
        if self.done != total: raise SystemExit
";

    #[test]
    fn a_peer_runs_and_its_failed_check_is_an_error() {
        let mut peer = peer(Device::Host, COUNTER, &["1"]).unwrap();
        peer.run(2).unwrap();
        peer.check(3).unwrap();
        assert!(peer.check(4).is_err());
    }

    #[test]
    fn a_missing_module_makes_a_peer_absent() {
        let error = peer(Device::Host, "import no_such_module", &[]).err().unwrap();
        assert!(error.downcast::<Absent>().unwrap().0.contains("no_such_module"));
    }
}
