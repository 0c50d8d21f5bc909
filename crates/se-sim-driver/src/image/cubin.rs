//! Cubins. NVIDIA does not document them: this follows what the CUDA 13 compiler writes.

use object::{Object, ObjectSection, SectionKind, SymbolKind};

use super::elf::{self, File, Identity, Writer};
use super::{Kernel, Param, Parsed, Refusal, invalid};
use crate::error::Code;
use crate::vendor::{MAX_THREADS, SM};

/// Each kernel has a section of this prefix that holds attribute records.
const INFO: &str = ".nv.info.";
const SHARED: &str = ".nv.shared.";
/// A record of this format has a length and that many bytes. The others have only two bytes.
const SIZED: u8 = 4;
const MAX_BLOCK: u8 = 0x05;
const REQUIRED_BLOCK: u8 = 0x10;
const PARAM: u8 = 0x17;
/// From this ABI version on, the architecture is in the second byte of the flags.
const ABI_VERSION: u8 = 8;

pub(super) fn read(file: &File) -> Parsed<Vec<Kernel>> {
    let shift = if file.elf_header().e_ident.abi_version >= ABI_VERSION { 8 } else { 0 };
    let sm = elf::flags(file) >> shift & 0xff;
    if sm != SM {
        return Err(Refusal(Code::NO_BINARY, format!("the cubin is for sm_{sm}, not sm_{SM}")));
    }
    let mut kernels = Vec::new();
    for section in file.sections() {
        let Some(name) = section.name()?.strip_prefix(INFO) else { continue };
        let mut kernel = read_attributes(name, section.data()?)
            .ok_or_else(|| invalid(format!("the attributes of {name} are damaged")))?;
        kernel.shared =
            file.section_by_name(&format!("{SHARED}{name}")).map_or(0, |s| s.size() as u32);
        kernels.push(kernel);
    }
    Ok(kernels)
}

fn read_attributes(name: &str, mut records: &[u8]) -> Option<Kernel> {
    let mut kernel = Kernel::new(name);
    while let Some((&[format, attribute, low, high], rest)) = records.split_first_chunk() {
        let len = if format == SIZED { u16::from_le_bytes([low, high]) } else { 0 };
        let value;
        (value, records) = rest.split_at_checked(len.into())?;
        let &[x, y, z] = value.as_chunks().0 else { continue };
        let words = [x, y, z].map(u32::from_le_bytes);
        match attribute {
            MAX_BLOCK => kernel.limit_threads(words),
            REQUIRED_BLOCK => {
                kernel.limit_threads(words);
                kernel.block = Some(words);
            }
            PARAM => {
                let (offset, size) = (words[1] as usize >> 16, words[2] as usize >> 18);
                kernel.params.push(Param { offset, size, is_pointer: false });
            }
            _ => {}
        }
    }
    kernel.params.sort_by_key(|param| param.offset);
    Some(kernel)
}

pub(crate) fn write(sm: u32, kernels: &[Kernel], host_library: &[u8]) -> Vec<u8> {
    let mut file = Writer::new();
    for Kernel { name, params, max_threads, shared, .. } in kernels {
        let mut records = Vec::new();
        let mut record = |attribute, words: [u32; 3]| {
            records.extend([SIZED, attribute, 12, 0]);
            records.extend(words.map(u32::to_le_bytes).as_flattened());
        };
        for (index, Param { offset, size, .. }) in params.iter().enumerate().rev() {
            record(PARAM, [0, (offset << 16 | index) as u32, (size << 18) as u32 | 0x1_f000]);
        }
        if *max_threads < MAX_THREADS {
            record(MAX_BLOCK, [*max_threads, 1, 1]);
        }
        file.section(&format!("{INFO}{name}"), SectionKind::Other, &records);
        file.section(
            &format!("{SHARED}{name}"),
            SectionKind::UninitializedData,
            &vec![0; *shared as usize],
        );
        let text = file.section(&format!(".text.{name}"), SectionKind::Text, &[0; 16]);
        file.symbol(name, SymbolKind::Text, text);
    }
    let identity = Identity {
        os_abi: 0x41,
        abi_version: ABI_VERSION,
        file_type: object::elf::ET_EXEC,
        machine: object::elf::EM_CUDA,
        flags: 0x0600_0004 | sm << 8,
    };
    file.finish(identity, host_library)
}
