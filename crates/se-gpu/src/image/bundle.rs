//! Clang's offload bundle: a count, and then each entry's offset, size and name.

use se_core::{Result, ensure};

use super::{Fields, Format};

pub(super) const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub(super) const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// The AMD code objects in a bundle.
pub(super) fn objects(bytes: &[u8]) -> Result<Vec<&[u8]>> {
    ensure!(
        !bytes.starts_with(COMPRESSED_MAGIC),
        Unsupported,
        "the offload bundle is compressed, so its kernels cannot be checked; build it with --no-offload-compress"
    );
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
