//! AMD code objects, version 5, with their MessagePack metadata.

use object::read::elf::SectionHeader;
use object::{LittleEndian, SectionKind, SymbolKind};
use serde::{Deserialize, Serialize};

use super::elf::{self, File, Identity, Writer};
use super::{Kernel, Param, Parsed, Refusal, invalid};
use crate::error::Code;
use crate::vendor::GFX_TARGET;

const NOTE_OWNER: &[u8] = b"AMDGPU";
const NT_AMDGPU_METADATA: u32 = 32;

const PROCESSOR: u32 = 0xff;
/// Two-bit fields of the flags: 0 is unsupported, 1 any, 2 off and 3 on.
const FEATURES: [(&str, u32); 2] = [("xnack", 8), ("sramecc", 10)];
/// The flags that hiprtc 6.3 writes for each processor.
const PROCESSORS: [(&str, u32); 13] = [
    ("gfx900", 0x12c),
    ("gfx906", 0x52f),
    ("gfx908", 0x530),
    ("gfx90a", 0x53f),
    ("gfx942", 0x54c),
    ("gfx1030", 0x36),
    ("gfx1100", 0x41),
    ("gfx1101", 0x46),
    ("gfx1102", 0x47),
    ("gfx1150", 0x43),
    ("gfx1151", 0x4a),
    ("gfx1200", 0x48),
    ("gfx1201", 0x4e),
];

/// The ELF flags of a target such as `gfx942:xnack-`.
pub(crate) fn target_flags(target: &str) -> Option<u32> {
    let mut parts = target.split(':');
    let processor = parts.next()?;
    let (_, flags) = PROCESSORS.into_iter().find(|(name, _)| *name == processor)?;
    parts.try_fold(flags, |flags, feature| {
        let name = feature.strip_suffix(['+', '-'])?;
        let (_, shift) = FEATURES.into_iter().find(|(known, _)| *known == name)?;
        let setting = if feature.ends_with('+') { 3 } else { 2 };
        (flags >> shift & 3 == 1).then_some(flags & !(3 << shift) | setting << shift)
    })
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<KernelMetadata>,
    #[serde(rename = "amdhsa.target", default)]
    target: String,
    #[serde(rename = "amdhsa.version")]
    version: [u32; 2],
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct KernelMetadata {
    #[serde(rename = ".args")]
    args: Vec<Argument>,
    #[serde(rename = ".group_segment_fixed_size")]
    shared: u32,
    #[serde(rename = ".kernarg_segment_align")]
    args_alignment: usize,
    #[serde(rename = ".kernarg_segment_size")]
    args_size: usize,
    #[serde(rename = ".max_flat_workgroup_size")]
    max_threads: u32,
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".private_segment_fixed_size")]
    private: u32,
    #[serde(rename = ".reqd_workgroup_size", skip_serializing_if = "Option::is_none")]
    block: Option<[u32; 3]>,
    #[serde(rename = ".sgpr_count")]
    scalar_registers: u32,
    #[serde(rename = ".symbol")]
    symbol: String,
    #[serde(rename = ".vgpr_count")]
    registers: u32,
    #[serde(rename = ".wavefront_size")]
    warp: u32,
}

#[derive(Serialize, Deserialize)]
struct Argument {
    #[serde(rename = ".offset")]
    offset: usize,
    #[serde(rename = ".size")]
    size: usize,
    #[serde(rename = ".value_kind")]
    kind: String,
}

const POINTER: &str = "global_buffer";

pub(super) fn read(file: &File) -> Parsed<Vec<Kernel>> {
    let (flags, device) = (elf::flags(file), target_flags(GFX_TARGET).unwrap_or_default());
    let suits =
        |(_, shift): (&str, u32)| flags >> shift & 3 < 2 || (flags ^ device) >> shift & 3 == 0;
    if (flags ^ device) & PROCESSOR != 0 || !FEATURES.into_iter().all(suits) {
        return Err(Refusal(Code::NO_BINARY, format!("the code object is not for {GFX_TARGET}")));
    }
    for section in file.elf_section_table().iter() {
        for note in section.notes(LittleEndian, file.data())?.into_iter().flatten() {
            let note = note?;
            if note.name() == NOTE_OWNER && note.n_type(LittleEndian).0 == NT_AMDGPU_METADATA {
                let metadata: Metadata = rmp_serde::from_slice(note.desc()).map_err(invalid)?;
                return Ok(metadata.kernels.into_iter().map(Kernel::from).collect());
            }
        }
    }
    Err(invalid("the code object has no metadata"))
}

impl From<KernelMetadata> for Kernel {
    fn from(metadata: KernelMetadata) -> Self {
        let KernelMetadata { args, shared, max_threads, name, block, registers, .. } = metadata;
        let params = args
            .iter()
            .filter(|arg| !arg.kind.starts_with("hidden_"))
            .map(|arg| Param {
                offset: arg.offset,
                size: arg.size,
                is_pointer: arg.kind == POINTER,
            })
            .collect();
        Self { name, params, max_threads, block, cluster: None, shared, registers }
    }
}

pub(crate) fn write(target: &str, flags: u32, kernels: &[Kernel], host_library: &[u8]) -> Vec<u8> {
    let warp = if target.starts_with("gfx9") { 64 } else { 32 };
    let metadata = Metadata {
        kernels: kernels.iter().map(|kernel| describe(kernel, warp)).collect(),
        target: format!("amdgcn-amd-amdhsa--{target}"),
        version: [1, 2],
    };
    let description = rmp_serde::to_vec_named(&metadata).expect("plain data can be encoded");
    let header = [NOTE_OWNER.len() as u32 + 1, description.len() as u32, NT_AMDGPU_METADATA];
    let mut note =
        [header.map(u32::to_le_bytes).as_flattened(), NOTE_OWNER, b"\0\0", &description].concat();
    note.resize(note.len().next_multiple_of(4), 0);

    let mut file = Writer::new();
    file.section(".note", SectionKind::Note, &note);
    let descriptors = file.section(".rodata", SectionKind::ReadOnlyData, &[0; 64]);
    let text = file.section(".text", SectionKind::Text, &[0; 16]);
    for kernel in &metadata.kernels {
        file.symbol(&kernel.name, SymbolKind::Text, text);
        file.symbol(&kernel.symbol, SymbolKind::Data, descriptors);
    }
    let (file_type, machine) = (object::elf::ET_DYN, object::elf::EM_AMDGPU);
    file.finish(Identity { os_abi: 0x40, abi_version: 3, file_type, machine, flags }, host_library)
}

fn describe(kernel: &Kernel, warp: u32) -> KernelMetadata {
    let visible = kernel.params.iter().map(|&Param { offset, size, is_pointer }| Argument {
        offset,
        size,
        kind: if is_pointer { POINTER } else { "by_value" }.into(),
    });
    // Real kernels have hidden arguments after their own, which a reader must skip.
    let end = kernel.params.last().map_or(0, |last| last.offset + last.size).next_multiple_of(8);
    let hidden = ["x", "y", "z"].into_iter().zip((end..).step_by(4)).map(|(axis, offset)| {
        Argument { offset, size: 4, kind: format!("hidden_block_count_{axis}") }
    });
    KernelMetadata {
        args: visible.chain(hidden).collect(),
        shared: kernel.shared,
        args_alignment: 8,
        args_size: end + 256,
        max_threads: kernel.max_threads,
        name: kernel.name.clone(),
        symbol: format!("{}.kd", kernel.name),
        registers: kernel.registers,
        warp,
        ..KernelMetadata::default()
    }
}
