//! Runs a program against the simulated driver: `simulate PROGRAM [ARGUMENT...]`.

use std::io;
use std::os::unix::process::CommandExt;

fn main() -> io::Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let usage = || io::Error::other("usage: simulate PROGRAM [ARGUMENT...]");
    Err(se_sim_driver::command(arguments.next().ok_or_else(usage)?)?.args(arguments).exec())
}
