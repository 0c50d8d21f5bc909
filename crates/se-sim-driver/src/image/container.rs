//! Images that hold one image for each of several architectures.

use ruzstd::decoding::FrameDecoder;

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
    const SMALLEST_HEADER: u64 = 64;
    let mut entry = source.number::<2>(6)?;
    let end = entry + source.number::<8>(8)?;
    let mut members = Vec::new();
    while entry < end {
        let payload = entry + source.number::<4>(entry + 4)?;
        let next = payload + source.number::<8>(entry + 8)?;
        if payload < entry + SMALLEST_HEADER || next > end {
            return Err(invalid("an entry lies outside the fatbin"));
        }
        members.push((payload, expand(source, entry, payload)?));
        entry = next;
    }
    let images = members.iter().map(|(payload, expanded)| match expanded {
        Some(bytes) => Array::of(bytes),
        None => start.skip(*payload as usize),
    });
    first_that_suits(Vendor::Cuda, images)
}

/// What a fatbin's entry expands to, with a NUL at its end, if it is compressed.
fn expand(source: Source, entry: u64, payload: u64) -> Parsed<Option<Vec<u8>>> {
    const LZ4: u64 = 0x2000;
    const ZSTD: u64 = 0x8000;
    let method = source.number::<2>(entry + 40)? & (LZ4 | ZSTD);
    if method == 0 {
        return Ok(None);
    }
    let mut packed = vec![0; source.number::<4>(entry + 16)? as usize];
    source.fill(payload, &mut packed)?;
    let mut expanded = vec![0; source.number::<8>(entry + 56)? as usize];
    match method {
        LZ4 => lz4_flex::block::decompress_into(&packed, &mut expanded).map_err(invalid)?,
        _ => FrameDecoder::new().decode_all(&packed, &mut expanded).map_err(invalid)?,
    };
    expanded.push(0);
    Ok(Some(expanded))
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
    let members = members.into_iter().filter(|&offset| offset > 0);
    first_that_suits(Vendor::Hip, members.map(|offset| start.skip(offset as usize)))
}

fn first_that_suits(vendor: Vendor, images: impl Iterator<Item = Array<u8>>) -> Parsed<Image> {
    let mut refusal = Refusal(Code::NO_BINARY, "no member is for this device".into());
    for image in images {
        match load(vendor, image) {
            Ok(image) => return Ok(image),
            Err(damage @ Refusal(Code::INVALID_IMAGE, _)) => refusal = damage,
            Err(_) => {}
        }
    }
    Err(refusal)
}
