//! NVIDIA's container of PTX and cubins. Entries may be compressed, so only their headers are read.

use se_core::Result;

use super::sm::{self, Target};
use super::{Fields, Format, damaged};

pub(super) const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

const PTX: usize = 1;
const CUBIN: usize = 2;
/// As much of an entry's header as is read here.
const ENTRY_HEADER: usize = 32;

pub(super) fn check(bytes: &[u8], device: u32) -> Result<()> {
    let file = Fields(Format::Fatbin, bytes);
    let (header_len, body_len) = (file.integer(6, 2)?, file.integer(8, 8)?);
    let body = Fields(Format::Fatbin, file.range(header_len, body_len)?);
    let (mut at, mut targets, mut all_known) = (0, Vec::new(), true);
    while at < body_len {
        let kind = body.integer(at, 2)?;
        let (header_len, code_len) = (body.integer(at + 4, 4)?, body.integer(at + 8, 8)?);
        if header_len < ENTRY_HEADER {
            return Err(damaged(
                Format::Fatbin,
                format_args!("an entry's header is {header_len} bytes"),
            ));
        }
        body.range(at + header_len, code_len)?;
        match kind {
            PTX | CUBIN => targets.push(Target::new(body.integer(at + 28, 4)? as u32, kind == PTX)),
            _ => all_known = false,
        }
        at += header_len + code_len;
    }
    if all_known { sm::require(Format::Fatbin, &targets, device) } else { Ok(()) }
}
