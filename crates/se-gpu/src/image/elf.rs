//! The ELF container of cubins and AMD code objects.

use object::LittleEndian as Le;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use se_core::Result;

use super::{Format, damaged};

/// A file whose tables, segments and sections all lie within it.
pub(super) struct Elf<'a> {
    pub flags: u32,
    pub abi_version: u8,
    /// Each section's name and contents.
    pub sections: Vec<(&'a [u8], &'a [u8])>,
    /// Each note's owner, type and contents.
    pub notes: Vec<(&'a [u8], u32, &'a [u8])>,
}

impl<'a> Elf<'a> {
    pub(super) fn parse(format: Format, bytes: &'a [u8]) -> Result<Self> {
        Self::read(bytes)
            .map_err(|why| damaged(format, format_args!("{why}, in {} bytes", bytes.len())))
    }

    fn read(bytes: &'a [u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let header = FileHeader64::<Le>::parse(bytes)?;
        header.endian()?;
        let (mut sections, mut note_lists) = (Vec::new(), Vec::new());
        let table = header.sections(Le, bytes)?;
        for section in table.iter() {
            sections.push((table.section_name(Le, section)?, section.data(Le, bytes)?));
            note_lists.extend(section.notes(Le, bytes)?);
        }
        for segment in header.program_headers(Le, bytes)? {
            segment.data(Le, bytes).map_err(|()| "a segment lies outside the file")?;
            // Segments cover the same notes as sections, unless the sections were stripped.
            if sections.is_empty() {
                note_lists.extend(segment.notes(Le, bytes)?);
            }
        }
        let mut notes = Vec::new();
        for mut list in note_lists {
            while let Some(note) = list.next()? {
                notes.push((note.name(), note.n_type(Le).0, note.desc()));
            }
        }
        Ok(Self {
            flags: header.e_flags(Le).0,
            abi_version: header.e_ident().abi_version,
            sections,
            notes,
        })
    }
}
