//! Clang's offload bundle: a count, and then each entry's offset, size and name. It may be compressed
//! as a whole.

use std::borrow::Cow;

use se_core::{Result, ensure, error};

use super::{Fields, Format, damaged, expand_zstd};

pub(super) const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub(super) const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// The most that a compressed bundle may expand to.
const MAX_BYTES: usize = u32::MAX as usize;
const HASH_BYTES: usize = 8;
const ZLIB: usize = 0;
const ZSTD: usize = 1;

/// The bundle itself, or what it expands to.
pub(super) fn expand(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    if !bytes.starts_with(COMPRESSED_MAGIC) {
        return Ok(bytes.into());
    }
    let file = Fields(Format::OffloadBundle, bytes);
    let unknown = |what, value| {
        error!(InvalidArgument, "the compressed offload bundle has the unknown {what} {value}")
    };
    // The widths of the file's own size, which the first version lacks, and of the expanded size.
    let (total_width, len_width) = match file.integer(4, 2)? {
        1 => (0, 4),
        2 => (4, 4),
        3 => (8, 8),
        version => return Err(unknown("version", version)),
    };
    let total = if total_width == 0 { bytes.len() } else { file.integer(8, total_width)? };
    let len = file.integer(8 + total_width, len_width)?;
    ensure!(
        len <= MAX_BYTES,
        InvalidArgument,
        "the offload bundle expands to {len} bytes, and the limit is {MAX_BYTES}"
    );
    let start = 8 + total_width + len_width + HASH_BYTES;
    let packed = file.range(start, total.saturating_sub(start))?;
    // Memory grows with what comes out, not with what the header claims.
    let expanded = match file.integer(6, 2)? {
        ZLIB => miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(packed, len).ok(),
        ZSTD => expand_zstd(packed, len),
        method => return Err(unknown("compression method", method)),
    };
    let whole = expanded.filter(|bundle| bundle.len() == len && bundle.starts_with(MAGIC));
    whole.map(Cow::Owned).ok_or_else(|| {
        damaged(
            Format::OffloadBundle,
            format_args!("it does not expand to a bundle of {len} bytes"),
        )
    })
}

/// The AMD code objects in a bundle that is not compressed.
pub(super) fn objects(bytes: &[u8]) -> Result<Vec<&[u8]>> {
    let file = Fields(Format::OffloadBundle, bytes);
    let (mut at, mut objects) = (MAGIC.len() + 8, Vec::new());
    for _ in 0..file.integer(MAGIC.len(), 8)? {
        let entry = file.range(file.integer(at, 8)?, file.integer(at + 8, 8)?)?;
        let name = file.range(at + 24, file.integer(at + 16, 8)?)?;
        at += 24 + name.len();
        if entry.starts_with(&object::elf::ELFMAG)
            && Format::of(entry) == Some(Format::AmdCodeObject)
        {
            objects.push(entry);
        }
    }
    Ok(objects)
}
