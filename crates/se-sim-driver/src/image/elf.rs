//! What cubins and AMD code objects share.

use object::read::ReadCache;
use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader};
use object::write::{self, SectionId, SymbolId};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind, elf};

use super::{Global, Image, Parsed, Source, cubin, hsaco, invalid};
use crate::Vendor;

const HOST_SECTION: &str = ".se_sim.host";
const LE: LittleEndian = LittleEndian;

pub(super) type File<'a> = ElfFile64<'a, LittleEndian, &'a ReadCache<Source>>;

pub(super) fn read(vendor: Vendor, data: &ReadCache<Source>) -> Parsed<Image> {
    let file = File::parse(data)?;
    check_tables(&file)?;
    let kernels = match (vendor, file.elf_header().e_machine.get(LE)) {
        (Vendor::Cuda, elf::EM_CUDA) => cubin::read(&file)?,
        (Vendor::Hip, elf::EM_AMDGPU) => hsaco::read(&file)?,
        _ => return Err(invalid("the ELF file is for another vendor's machine")),
    };
    let host_library = section(&file, HOST_SECTION)?.map(<[u8]>::to_vec);
    Ok(Image { kernels, globals: globals(&file)?, host_library })
}

/// The tables come last in a file, so in a truncated one they are whatever followed its buffer.
fn check_tables(file: &File) -> Parsed<()> {
    if file.sections().next().is_none() {
        return Err(invalid("the ELF file has no sections"));
    }
    for section in file.sections() {
        section.name()?;
        if section.elf_section_header().sh_type(LE) == elf::SHT_NULL {
            return Err(invalid("the section table is damaged"));
        }
        section.data()?;
    }
    for segment in file.elf_program_headers() {
        if segment.p_type(LE) == elf::PT_NULL || segment.data(LE, file.data()).is_err() {
            return Err(invalid("the segment table is damaged"));
        }
    }
    Ok(())
}

pub(super) fn section<'a>(file: &File<'a>, name: &str) -> Parsed<Option<&'a [u8]>> {
    Ok(file.section_by_name(name).map(|section| section.data()).transpose()?)
}

pub(super) fn flags(file: &File) -> u32 {
    file.elf_header().e_flags.get(LE).0
}

fn globals(file: &File) -> Parsed<Vec<Global>> {
    let mut globals = Vec::new();
    for symbol in file.symbols().filter(|s| s.kind() == SymbolKind::Data && s.size() > 0) {
        let Some(index) = symbol.section_index() else { continue };
        let section = file.section_by_index(index)?;
        let initial = section.data_range(symbol.address(), symbol.size())?.unwrap_or_default();
        let (name, len) = (symbol.name()?.to_owned(), symbol.size() as usize);
        globals.push(Global { name, len, initial: initial.to_vec() });
    }
    Ok(globals)
}

/// The fields of the file header that say whose image it is.
pub(super) struct Identity {
    pub os_abi: u8,
    pub abi_version: u8,
    pub file_type: elf::FileType,
    pub machine: elf::Machine,
    pub flags: u32,
}

pub(super) struct Writer(write::Object<'static>);

impl Writer {
    pub fn new() -> Self {
        // `object` knows neither machine, so `finish` puts the header right.
        let (format, machine) = (object::BinaryFormat::Elf, object::Architecture::X86_64);
        Self(write::Object::new(format, machine, object::Endianness::Little))
    }

    pub fn section(&mut self, name: &str, kind: SectionKind, data: &[u8]) -> SectionId {
        let id = self.0.add_section(Vec::new(), name.into(), kind);
        match kind {
            SectionKind::UninitializedData => self.0.append_section_bss(id, data.len() as u64, 4),
            _ => self.0.append_section_data(id, data, 4),
        };
        id
    }

    pub fn symbol(&mut self, name: &str, kind: SymbolKind, section: SectionId) -> SymbolId {
        self.0.add_symbol(write::Symbol {
            name: name.into(),
            value: 0,
            size: 0,
            kind,
            scope: object::SymbolScope::Dynamic,
            weak: false,
            section: write::SymbolSection::Section(section),
            flags: object::SymbolFlags::None,
        })
    }

    pub fn finish(mut self, identity: Identity, host_library: &[u8]) -> Vec<u8> {
        self.section(HOST_SECTION, SectionKind::ReadOnlyData, host_library);
        let mut bytes = self.0.write().expect("a file without relocations can be written");
        let file = ElfFile64::<LittleEndian>::parse(&*bytes).expect("it was just written");
        let mut header = *file.elf_header();
        header.e_ident.os_abi = elf::OsAbi(identity.os_abi);
        header.e_ident.abi_version = identity.abi_version;
        header.e_type.set(LE, identity.file_type);
        header.e_machine.set(LE, identity.machine);
        header.e_flags.set(LE, elf::FileFlags(identity.flags));

        // Loaders look for notes by segment.
        if let Some((offset, len)) = file.section_by_name(".note").and_then(|s| s.file_range()) {
            let segment = [elf::PT_NOTE.0.into(), offset, 0, 0, len, len, 4].map(u64::to_le_bytes);
            header.e_phoff.set(LE, bytes.len() as u64);
            header.e_phentsize.set(LE, size_of_val(&segment) as u16);
            header.e_phnum.set(LE, 1);
            bytes.extend(segment.as_flattened());
        }
        bytes[..size_of_val(&header)].copy_from_slice(object::bytes_of(&header));
        bytes
    }
}
