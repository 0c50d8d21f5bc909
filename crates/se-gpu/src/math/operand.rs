//! Passing operands to a vendor's library.

use se_core::library::{DataType, Input};
use se_core::{Args, Element, Result, View};

#[derive(Clone, Copy)]
pub enum Use {
    Read,
    /// The caller has the operand as an output.
    Write,
}

/// Adds an operand to `args`. The vendors align a complex number as a whole, and a device faults on one
/// that is not: the cast refuses that, and tells a recording to.
pub fn pass<'a>(args: &mut Args<'a>, operand: Input<'a>, how: Use) -> Result<()> {
    fn add<'a, T: Element>(args: &mut Args<'a>, view: View<'a, T>, how: Use) {
        match how {
            Use::Read => args.read(view),
            Use::Write => args.write_shared(view),
        };
    }
    match operand.data_type() {
        DataType::C64 => add::<u64>(args, operand.bytes().cast()?, how),
        DataType::C128 => add::<u128>(args, operand.bytes().cast()?, how),
        _ => add(args, operand.bytes(), how),
    }
    Ok(())
}
