//! Checks that inlining will end, and soon, before any is done.

use super::{Instruction, Module};
use crate::fault::{Result, refuse, require};

/// How deep calls, loops, branches and reducers may nest.
const MAX_NESTING: usize = 64;

/// How many bytes of text inlining may add to a program: about two million instructions.
const MAX_EXPANSION: usize = 128 << 20;

/// A computation with everything inlined.
#[derive(Clone, Copy, Default)]
struct Extent {
    bytes: usize,
    depth: usize,
}

#[derive(Clone, Copy)]
enum Visit {
    Unseen,
    Open,
    Done(Extent),
}

struct Walk<'a> {
    module: &'a Module<'a>,
    visits: Vec<Visit>,
    max_bytes: usize,
    /// Callers and callees. The calls that a computation makes come before any call of it.
    calls: Vec<(usize, usize)>,
}

/// Also counts the copies of each computation.
pub fn check(module: &mut Module<'_>, text_len: usize) -> Result<()> {
    let visits = vec![Visit::Unseen; module.computations.len()];
    let mut walk = Walk { module, visits, max_bytes: text_len + MAX_EXPANSION, calls: Vec::new() };
    walk.measure(module.entry, 0)?;
    let calls = walk.calls;
    module.computations[module.entry].copies = 1;
    for (caller, callee) in calls.into_iter().rev() {
        module.computations[callee].copies += module.computations[caller].copies;
    }
    Ok(())
}

/// A loop's condition counts twice, because it is inlined before the loop and at the end of its body.
fn callees<'a>(instruction: &Instruction<'a>) -> Result<Vec<&'a str>> {
    let keys: &[_] = match instruction.opcode {
        "call" | "reduce" | "reduce-window" => &["to_apply"],
        "while" => &["condition", "condition", "body"],
        "conditional" => return instruction.attributes.branches(),
        _ => &[],
    };
    keys.iter().map(|key| instruction.attributes.callee(key)).collect()
}

impl Walk<'_> {
    fn measure(&mut self, place: usize, depth: usize) -> Result<Extent> {
        self.visits[place] = Visit::Open;
        let mut total = Extent::default();
        for instruction in &self.module.computations[place].instructions {
            self.add(place, instruction, depth, &mut total)
                .map_err(|fault| fault.at(instruction.name))?;
        }
        self.visits[place] = Visit::Done(total);
        Ok(total)
    }

    fn add(
        &mut self,
        within: usize,
        caller: &Instruction<'_>,
        depth: usize,
        total: &mut Extent,
    ) -> Result<()> {
        total.bytes += caller.weight;
        for name in callees(caller)? {
            let place = self.module.find(name)?;
            let callee = match self.visits[place] {
                Visit::Open => refuse!(InvalidArgument, "computation `{name:.80}` is recursive"),
                Visit::Done(extent) => extent,
                Visit::Unseen if depth < MAX_NESTING => self.measure(place, depth + 1)?,
                Visit::Unseen => Extent::default(),
            };
            self.calls.push((within, place));
            total.bytes += callee.bytes;
            total.depth = total.depth.max(callee.depth + 1);
            require!(
                depth + total.depth <= MAX_NESTING,
                "computations nest more than {MAX_NESTING} deep"
            );
            require!(
                total.bytes <= self.max_bytes,
                "inlining would add more than {} MiB of text to the program",
                MAX_EXPANSION >> 20
            );
        }
        Ok(())
    }
}
