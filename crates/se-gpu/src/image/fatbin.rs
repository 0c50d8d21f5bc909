//! NVIDIA's container of PTX and cubins, each of which may be compressed. NVIDIA does not document
//! it: the layout is that which `fatbinary` writes, and the vendor tests check it.

use std::borrow::Cow;
use std::cmp::Reverse;

use se_core::Result;

use super::sm::{self, Target};
use super::{Fields, Format, Kernels, cubin, damaged, expand_zstd, ptx};

pub(super) const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

const PTX: usize = 1;
const CUBIN: usize = 2;
/// As much of an entry's header as every entry must have.
const ENTRY_HEADER: usize = 32;
const LZ4: usize = 0x2000;
const ZSTD: usize = 0x8000;

struct Entry<'a> {
    is_ptx: bool,
    capability: u32,
    header: Fields<'a>,
    code: &'a [u8],
}

impl Entry<'_> {
    fn target(&self) -> Target {
        Target::new(self.capability, self.is_ptx)
    }

    fn expand(&self) -> Option<Cow<'_, [u8]>> {
        let field = |offset, size| self.header.integer(offset, size).ok();
        let method = field(40, 2)? & (LZ4 | ZSTD);
        if method == 0 {
            return Some(self.code.into());
        }
        let (packed, len) = (self.code.get(..field(16, 4)?)?, field(56, 4)?);
        if method == ZSTD {
            return expand_zstd(packed, len).map(Cow::Owned);
        }
        let mut code = bytemuck::try_zeroed_vec(len).ok()?;
        let written = lz4_flex::block::decompress_into(packed, &mut code).ok()?;
        (written == len).then_some(code.into())
    }

    /// `None` leaves an entry that cannot be read to the driver, which may know a newer form.
    fn kernels(&self, device: u32) -> Option<Kernels> {
        let code = self.expand()?;
        match self.is_ptx {
            true => ptx::check(&ptx::clean(&code).ok()?, device).ok(),
            false => cubin::check(&code, device).ok(),
        }
    }
}

/// The kernels of the entry that a driver picks: machine code before PTX, and the newest that runs.
pub(super) fn check(bytes: &[u8], device: u32) -> Result<Kernels> {
    let file = Fields(Format::Fatbin, bytes);
    let (header_len, body_len) = (file.integer(6, 2)?, file.integer(8, 8)?);
    let body = Fields(Format::Fatbin, file.range(header_len, body_len)?);
    let (mut at, mut entries, mut all_known) = (0, Vec::new(), true);
    while at < body_len {
        let kind = body.integer(at, 2)?;
        let (header_len, code_len) = (body.integer(at + 4, 4)?, body.integer(at + 8, 8)?);
        if header_len < ENTRY_HEADER {
            return Err(damaged(
                Format::Fatbin,
                format_args!("an entry's header is {header_len} bytes"),
            ));
        }
        let header = Fields(Format::Fatbin, body.range(at, header_len)?);
        let (capability, code) =
            (header.integer(28, 4)? as u32, body.range(at + header_len, code_len)?);
        match kind {
            PTX | CUBIN => entries.push(Entry { is_ptx: kind == PTX, capability, header, code }),
            _ => all_known = false,
        }
        at += header_len + code_len;
    }
    if all_known {
        sm::require(Format::Fatbin, &Vec::from_iter(entries.iter().map(Entry::target)), device)?;
    }
    entries.retain(|entry| entry.target().runs_on(device));
    let best = entries.iter().min_by_key(|entry| (entry.is_ptx, Reverse(entry.capability)));
    Ok(best.and_then(|entry| entry.kernels(device)).unwrap_or_default())
}
