//! No text makes the compiler panic, or fail its own checks that every index is in bounds. Every pass
//! up to code generation runs.
//!
//! A changed operand or attribute would mostly stop at the check of the declared shape. So that is
//! replaced with the shape in the error, and the later passes see the odd operation.

#![no_main]

use std::sync::LazyLock;

use se_compiler::Executable;
use se_platform::Executor;

static HOST: LazyLock<Executor> =
    LazyLock::new(|| se_platform::by_name("host").unwrap().executor(0).unwrap());

/// From "f:LINE:COLUMN: `y`: it is declared as OLD, but `opcode` gives NEW".
fn redeclare(text: &str, message: &str) -> Option<String> {
    let (_, shape) = message.split_once("it is declared as")?.1.rsplit_once("` gives ")?;
    let mut place = message.split(':').skip(1).map(str::parse::<usize>);
    let (line, column) = (place.next()?.ok()?, place.next()?.ok()?);
    let opcode =
        text.split_inclusive('\n').take(line - 1).map(str::len).sum::<usize>() + column - 1;
    let (before, after) = text.split_at_checked(opcode)?;
    Some(format!("{}= {shape} {after}", before.rsplit_once('=')?.0))
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut text = text.to_owned();
    for _ in 0..8 {
        let Err(error) = Executable::compile(&HOST, "f", &text) else { break };
        let Some(mended) = redeclare(&text, &error.to_string()) else { break };
        text = mended;
    }
});
