//! Shared libraries of kernels.

use std::collections::HashMap;
use std::ffi::c_void;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use object::{Object, ObjectKind, ObjectSegment, ObjectSymbol, SymbolKind};
use se_core::backend::{Function, Image, KernelOptions, LoadedModule};
use se_core::host::{HostFunction, KernelFn};
use se_core::{DeviceAddress, Error, ErrorKind, Result, ensure, error};

use crate::kernel::Kernel;

#[cfg(target_arch = "x86_64")]
const NATIVE: object::Architecture = object::Architecture::X86_64;
#[cfg(target_arch = "aarch64")]
const NATIVE: object::Architecture = object::Architecture::Aarch64;

pub struct SharedLibrary {
    library: Arc<Library>,
    /// What the library itself defines. The system's lookup would also find what it links to.
    symbols: HashMap<String, (SymbolKind, usize)>,
}

impl SharedLibrary {
    /// # Safety
    ///
    /// The image is trusted: its initialisers run.
    pub unsafe fn load(image: &Image<'_>) -> Result<Self> {
        ensure!(
            image.compile.is_none(),
            Unsupported,
            "the host compiles no source: build a shared library"
        );
        let file = parse(image.bytes)?;
        let symbols = file.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        let symbols = symbols
            .filter_map(|s| Some((s.name().ok()?.to_owned(), (s.kind(), s.size() as usize))));

        // The loader maps a file and knows it by name. With a private copy, a rebuilt file is loaded
        // anew, and overwriting it cannot crash kernels that are running. A library that finds others
        // relative to itself needs that copy beside it, or if the folder is read-only, to be the file.
        let names = file
            .section_by_name(".dynstr")
            .and_then(|section| object::ObjectSection::data(&section).ok());
        let is_relative =
            names.is_some_and(|names| names.windows(7).any(|w| w == b"$ORIGIN" || w == b"{ORIGIN"));
        let home = image.path.filter(|_| is_relative);
        let copy = private_copy(image.bytes, home.and_then(Path::parent));
        let path = match (&copy, home) {
            (Ok(copy), _) => copy.path(),
            (Err(_), Some(original)) => original,
            (Err(error), None) => return Err(error.clone()),
        };
        // SAFETY: the caller's promise.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
        let library = library.map_err(|error| {
            Error::with_source(ErrorKind::InvalidArgument, "the loader refused it", error)
        })?;
        Ok(Self { library: Arc::new(library), symbols: symbols.collect() })
    }

    fn find(&self, symbol: &str, kind: SymbolKind, what: &str) -> Result<(*mut c_void, usize)> {
        let &(found, bytes) = self.symbols.get(symbol).ok_or_else(|| {
            let mangled = format!("_Z{}{symbol}", symbol.len());
            let name = self.symbols.keys().filter(|name| name.starts_with(&mangled)).min();
            let advice = name.map_or_else(String::new, |name| {
                format!(", but there is the C++ name `{name}`: declare it `extern \"C\"`")
            });
            error!(NotFound, "there is no symbol `{symbol}`{advice}")
        })?;
        // Hand-written assembly often leaves a symbol's kind unknown.
        ensure!(
            found == kind || found == SymbolKind::Unknown,
            InvalidArgument,
            "the symbol `{symbol}` is not {what}"
        );
        // SAFETY: the symbol is taken only as an address.
        let address =
            unsafe { self.library.get::<*mut c_void>(symbol) }.map(|symbol| symbol.into_raw());
        let address = address.ok().filter(|address| !address.is_null());
        Ok((
            address.ok_or_else(|| error!(NotFound, "the symbol `{symbol}` is not exported"))?,
            bytes,
        ))
    }
}

/// Checks what the loader would not: it maps a truncated file, and the process dies on touching it.
fn parse(bytes: &[u8]) -> Result<object::File<'_>> {
    ensure!(
        bytes.starts_with(&object::elf::ELFMAG),
        InvalidArgument,
        "it is not a shared library for the host (it may be code for another platform)"
    );
    let damaged =
        |error| Error::with_source(ErrorKind::InvalidArgument, "it is truncated or damaged", error);
    let file = object::File::parse(bytes).map_err(damaged)?;
    let (architecture, kind) = (file.architecture(), file.kind());
    ensure!(
        architecture == NATIVE,
        InvalidArgument,
        "it is code for another platform: its architecture is {architecture:?}, and the host's is {NATIVE:?}"
    );
    ensure!(
        kind == ObjectKind::Dynamic,
        InvalidArgument,
        "it is not a shared library but {kind:?}: link with `-shared`"
    );
    file.segments().try_for_each(|segment| segment.data().map(drop)).map_err(damaged)?;
    Ok(file)
}

fn private_copy(bytes: &[u8], folder: Option<&Path>) -> Result<tempfile::NamedTempFile> {
    let folder = folder.map_or_else(std::env::temp_dir, Path::to_owned);
    // A name that the loader has seen before would give the library that it had then.
    let copy =
        tempfile::Builder::new().prefix(".se-").rand_bytes(16).suffix(".so").tempfile_in(&folder);
    copy.and_then(|mut copy| copy.write_all(bytes).map(|()| copy))
        .map_err(|error| Error::io(format_args!("cannot copy it to {}", folder.display()), error))
}

impl LoadedModule for SharedLibrary {
    fn function(&self, symbol: &str, options: &KernelOptions) -> Result<Box<dyn Function>> {
        let (address, _) = self.find(symbol, SymbolKind::Text, "a function")?;
        // SAFETY: the address is not null. Whoever launches it vouches for its signature.
        let entry = unsafe { std::mem::transmute::<*mut c_void, KernelFn>(address) };
        let function = HostFunction::with_owner(symbol, entry, self.library.clone());
        Ok(Box::new(Kernel::new(function.configured(options))))
    }

    fn global(&self, symbol: &str) -> Result<DeviceAddress> {
        let (address, bytes) = self.find(symbol, SymbolKind::Data, "a variable")?;
        Ok(DeviceAddress::new(address.expose_provenance(), bytes))
    }
}
