//! NVIDIA machine code.

use se_core::{Dim3, Result};

use super::elf::Elf;
use super::sm::{self, Target};
use super::{Declaration, Fields, Format, Kernels};

pub(super) fn check(bytes: &[u8], device: u32) -> Result<Kernels> {
    let elf = Elf::parse(Format::Cubin, bytes)?;
    // ABI version 8 moved the capability from the first byte of the flags to the second.
    let capability = elf.flags.to_le_bytes()[usize::from(elf.abi_version >= 8)];
    sm::require(Format::Cubin, &[Target::new(capability.into(), false)], device)?;
    let kernels = elf.sections.iter().filter_map(|(section, attributes)| {
        let name = String::from_utf8_lossy(section.strip_prefix(b".nv.info.")?).into_owned();
        Some((
            name,
            Declaration { required_block: required_block(attributes), ..Declaration::default() },
        ))
    });
    Ok(kernels.collect())
}

/// Finds `.reqntid` among a kernel's attributes, which no driver call reports.
///
/// An attribute is a byte for its form, a byte for its kind and a 16-bit value. In the sized form,
/// that value counts the bytes that follow. NVIDIA does not document this, so anything unexpected
/// reads as "not declared".
fn required_block(attributes: &[u8]) -> Option<Dim3> {
    const SIZED: usize = 4;
    const REQNTID: usize = 0x10;
    let field = |offset, size| Fields(Format::Cubin, attributes).integer(offset, size).ok();
    let mut at = 0;
    loop {
        at += match (field(at, 1)?, field(at + 1, 1)?, field(at + 2, 2)?) {
            (SIZED, REQNTID, 12) => {
                return Some(Dim3::new(field(at + 4, 4)?, field(at + 8, 4)?, field(at + 12, 4)?));
            }
            (SIZED, _, len) => 4 + len,
            _ => 4,
        };
    }
}
