//! Images that hold one image for each of several architectures.

use super::{Image, MAX_BYTES, Parsed, Refusal, Source, invalid, load};
use crate::Vendor;
use crate::api::Array;
use crate::error::Code;

pub(super) const FATBIN: &[u8; 4] = &0xba55_ed50_u32.to_le_bytes();
/// The start of `__CLANG_OFFLOAD_BUNDLE__`.
pub(super) const BUNDLE: &[u8; 4] = b"__CL";

impl Source {
    /// A little-endian size or offset of `N` bytes.
    fn number<const N: usize>(&self, offset: u64) -> Parsed<u64> {
        let value =
            self.array::<N>(offset)?.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
        if value > MAX_BYTES { Err(invalid("the container's table is damaged")) } else { Ok(value) }
    }
}

pub(super) fn read_fatbin(source: Source, start: Array<u8>) -> Parsed<Image> {
    const COMPRESSED: u16 = 0x2000 | 0x8000;
    const SMALLEST_HEADER: u64 = 48;
    let mut entry = source.number::<2>(6)?;
    let end = entry + source.number::<8>(8)?;
    let (mut members, mut has_compressed) = (Vec::new(), false);
    while entry < end {
        let payload = entry + source.number::<4>(entry + 4)?;
        let next = payload + source.number::<8>(entry + 8)?;
        if payload < entry + SMALLEST_HEADER || next > end {
            return Err(invalid("an entry lies outside the fatbin"));
        }
        if u16::from_le_bytes(source.array(entry + 40)?) & COMPRESSED == 0 {
            members.push(payload);
        } else {
            has_compressed = true;
        }
        entry = next;
    }
    first_that_suits(Vendor::Cuda, start, members).map_err(|refusal| match has_compressed {
        true => Refusal(Code::NOT_SUPPORTED, "the simulator cannot read compressed fatbins".into()),
        false => refusal,
    })
}

pub(super) fn read_bundle(source: Source, start: Array<u8>) -> Parsed<Image> {
    if &source.array(0)? != b"__CLANG_OFFLOAD_BUNDLE__" {
        return Err(invalid("the image is not a code object"));
    }
    let (mut members, mut entry) = (Vec::new(), 32);
    for _ in 0..source.number::<2>(24)? {
        // The host's entry is empty.
        if source.number::<8>(entry + 8)? > 0 {
            members.push(source.number::<8>(entry)?);
        }
        entry += 24 + source.number::<8>(entry + 16)?;
    }
    first_that_suits(Vendor::Hip, start, members)
}

fn first_that_suits(vendor: Vendor, start: Array<u8>, offsets: Vec<u64>) -> Parsed<Image> {
    let mut refusal = Refusal(Code::NO_BINARY, "no member is for this device".into());
    for offset in offsets.into_iter().filter(|&offset| offset > 0) {
        match load(vendor, start.skip(offset as usize)) {
            Ok(image) => return Ok(image),
            Err(damage @ Refusal(Code::INVALID_IMAGE, _)) => refusal = damage,
            Err(_) => {}
        }
    }
    Err(refusal)
}
