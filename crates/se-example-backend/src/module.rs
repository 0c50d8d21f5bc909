//! Code: shared libraries whose kernels have the host's C ABI.

use std::collections::HashMap;
use std::sync::Arc;

use libloading::Library;
use object::{Object, ObjectSymbol, SymbolKind};
use se_core::backend::{Function, Image, KernelOptions, Launch, LoadedModule};
use se_core::host::{HostFunction, KernelArg, KernelFn};
use se_core::{ArgumentValue, DeviceAddress, Error, KernelInfo, Result, ensure, error};

pub struct Module {
    library: Arc<Library>,
    /// The kind and size of each symbol that it defines.
    symbols: HashMap<String, (SymbolKind, usize)>,
}

impl Module {
    /// # Safety
    ///
    /// The image is trusted: its initialisers run.
    pub unsafe fn load(image: &Image<'_>) -> Result<Self> {
        ensure!(image.compile.is_none(), Unsupported, "this device compiles no source");
        // This reads the table at the end of the file, so the loader never maps one that is cut short.
        let file = object::File::parse(image.bytes)
            .map_err(|error| error!(InvalidArgument, "it is truncated or not ELF: {error}"))?;
        let symbols = file.dynamic_symbols().filter(ObjectSymbol::is_definition);
        let symbols =
            symbols.filter_map(|s| Some((s.name().ok()?.into(), (s.kind(), s.size() as usize))));

        // The loader knows a library by its path, so each gets a new one.
        let copy = tempfile::Builder::new().rand_bytes(16).tempfile();
        let copy = copy.and_then(|copy| std::fs::write(&copy, image.bytes).map(|()| copy));
        let copy = copy.map_err(|error| Error::io("cannot copy it", error))?;
        // SAFETY: the caller's promise.
        let library = unsafe { Library::new(copy.path()) }
            .map_err(|error| error!(InvalidArgument, "the loader refused it: {error}"))?;
        Ok(Self { library: Arc::new(library), symbols: symbols.collect() })
    }

    /// The symbol's address as a `P`, and its size.
    fn find<P: Copy>(&self, symbol: &str, kind: SymbolKind) -> Result<(P, usize)> {
        let missing = || error!(NotFound, "there is no {kind:?} symbol `{symbol}`");
        let found = self.symbols.get(symbol).filter(|found| found.0 == kind).ok_or_else(missing)?;
        // SAFETY: `P` is a pointer, and using it takes a promise of its own.
        Ok((*unsafe { self.library.get(symbol) }.map_err(|_| missing())?, found.1))
    }
}

impl LoadedModule for Module {
    fn function(&self, symbol: &str, options: &KernelOptions) -> Result<Box<dyn Function>> {
        let (entry, _) = self.find::<KernelFn>(symbol, SymbolKind::Text)?;
        let function = HostFunction::with_owner(symbol, entry, self.library.clone());
        Ok(Box::new(Kernel(function.configured(options))))
    }

    fn global(&self, symbol: &str) -> Result<DeviceAddress> {
        let (start, bytes) = self.find::<*mut u8>(symbol, SymbolKind::Data)?;
        Ok(DeviceAddress::new(start.expose_provenance(), bytes))
    }
}

pub struct Kernel(HostFunction);

impl Kernel {
    /// A launch that can run later. It has its own copy of the scalars, which are only borrowed.
    ///
    /// # Safety
    ///
    /// The result is called only while the launch's memory is valid and nothing conflicts with it.
    pub unsafe fn bind(&self, launch: &Launch<'_>) -> impl FnOnce() -> Result<()> + use<> {
        let (alignment, mut scalars) = (launch.alignment.max(64), Vec::new());
        let args = launch.args.iter().map(|arg| match arg.value() {
            ArgumentValue::Memory(range) => KernelArg::from(range),
            ArgumentValue::Scalar(value) => {
                let block: &mut Vec<u8> = scalars.push_mut(vec![0; alignment + value.len()]);
                let start = block.as_ptr().align_offset(alignment);
                let copy = &mut block[start..][..value.len()];
                copy.copy_from_slice(value);
                KernelArg::from(copy)
            }
        });
        let (args, function, grid) = (Vec::from_iter(args), self.0.clone(), launch.grid);
        move || {
            let _scalars = scalars;
            // SAFETY: the caller's promise, and whoever launched it vouched for the arguments.
            unsafe { function.call(grid, &args) }
        }
    }
}

impl Function for Kernel {
    fn info(&self) -> KernelInfo {
        KernelInfo::default()
    }

    fn occupancy(&self, _threads: usize, _shared_bytes: usize) -> Result<usize> {
        Ok(1)
    }
}
