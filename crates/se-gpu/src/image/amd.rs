//! The kernel metadata in an AMD code object, which HIP has no call for.

use se_core::{Dim3, Result};
use serde::Deserialize;

use super::elf::Elf;
use super::{Declaration, Format, Kernels, damaged};

const NT_AMDGPU_METADATA: u32 = 32;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<Kernel>,
}

#[derive(Deserialize)]
struct Kernel {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".args", default)]
    arguments: Vec<Argument>,
    #[serde(rename = ".reqd_workgroup_size")]
    required_block: Option<[usize; 3]>,
    #[serde(rename = ".max_flat_workgroup_size")]
    max_threads: Option<usize>,
}

#[derive(Deserialize)]
struct Argument {
    #[serde(rename = ".size")]
    size: usize,
    #[serde(rename = ".value_kind")]
    kind: String,
}

pub(super) fn kernels(object: &[u8]) -> Result<Kernels> {
    let mut kernels = Kernels::new();
    for (owner, kind, contents) in Elf::parse(Format::AmdCodeObject, object)?.notes {
        if (owner, kind) != (b"AMDGPU", NT_AMDGPU_METADATA) {
            continue;
        }
        let metadata: Metadata = rmp_serde::from_slice(contents)
            .map_err(|why| damaged(Format::AmdCodeObject, format_args!("its metadata: {why}")))?;
        for kernel in metadata.kernels {
            // The runtime fills in the hidden arguments.
            let passed =
                kernel.arguments.iter().filter(|argument| !argument.kind.starts_with("hidden_"));
            let declaration = Declaration {
                parameter_sizes: Some(passed.map(|argument| argument.size).collect()),
                required_block: kernel
                    .required_block
                    .filter(|block| *block != [0; 3])
                    .map(Dim3::from),
                max_threads: kernel.max_threads,
            };
            kernels.insert(kernel.name, declaration);
        }
    }
    Ok(kernels)
}
