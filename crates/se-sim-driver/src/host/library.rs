//! A built library, loaded.

use std::error::Error;
use std::io::Write;

use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::Entry;
use super::rewrite::DESCRIPTOR;
use crate::image::{Kernel, Param};
use crate::vendor::MAX_THREADS;

/// `se_sim::Kernel` in the prelude.
#[repr(C)]
struct Descriptor {
    entry: Entry,
    params: *const Param,
    count: usize,
    max_threads: u32,
    cluster: [u32; 3],
}

pub(crate) struct Library {
    pub kernels: Vec<(Kernel, Entry)>,
    /// Each variable's name, address and size.
    pub globals: Vec<(String, usize, usize)>,
    _loaded: libloading::Library,
}

impl Library {
    /// Loads a copy of its own, with fresh variables.
    pub fn load(bytes: &[u8]) -> Result<Self, Box<dyn Error>> {
        let elf = object::File::parse(bytes)?;
        let mut copy =
            tempfile::Builder::new().prefix("se-sim-module-").rand_bytes(12).tempfile()?;
        copy.write_all(bytes)?;
        // SAFETY: whoever loads a module vouches for its code, as with a real driver.
        let loaded = unsafe { libloading::Library::new(copy.path()) }?;

        let (mut kernels, mut globals) = (Vec::new(), Vec::new());
        for symbol in elf.dynamic_symbols().filter(|s| s.kind() == SymbolKind::Data && s.size() > 0)
        {
            let Some(section) = symbol.section_index() else { continue };
            let name = symbol.name()?;
            // SAFETY: the symbol is taken as an address, which any symbol is.
            let address = *unsafe { loaded.get::<*const Descriptor>(name) }?;
            if let Some(name) = name.strip_prefix(DESCRIPTOR) {
                // SAFETY: `rewrite` gives this prefix only to descriptors, and each points at
                // `count` parameters.
                let (descriptor, params) = unsafe {
                    (&*address, std::slice::from_raw_parts((*address).params, (*address).count))
                };
                let kernel = Kernel {
                    params: params.to_vec(),
                    max_threads: descriptor.max_threads.min(MAX_THREADS),
                    cluster: Some(descriptor.cluster).filter(|&[x, ..]| x != 0),
                    shared: static_shared(&elf, name),
                    ..Kernel::new(name)
                };
                kernels.push((kernel, descriptor.entry));
            } else if matches!(
                elf.section_by_index(section)?.kind(),
                SectionKind::Data | SectionKind::UninitializedData
            ) {
                globals.push((name.to_owned(), address as usize, symbol.size() as usize));
            }
        }
        kernels.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        Ok(Self { kernels, globals, _loaded: loaded })
    }
}

/// Adds up the shared variables declared in a kernel's body, whose mangled names start with its own.
fn static_shared(elf: &object::File, kernel: &str) -> u32 {
    let prefix = format!("_ZZ{}{kernel}E", kernel.len());
    let is_its = |name: &str| name.starts_with(&prefix);
    let variables =
        elf.symbols().filter(|s| s.kind() == SymbolKind::Tls && s.name().is_ok_and(is_its));
    variables.map(|symbol| symbol.size()).sum::<u64>().try_into().unwrap_or(u32::MAX)
}
