//! Modules: loaded code, cached by its contents.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::backend::{Image, LoadedModule};
use crate::{Buffer, Element, Error, Executor, Result, ensure};

/// Larger files are refused before they are read.
const MAX_FILE_BYTES: u64 = 4 << 30;

/// Where code comes from: a shared library on the host; PTX, a cubin, a fatbin, an AMD code object or
/// source text on a GPU.
///
/// ```
/// use se_core::ModuleSpec;
///
/// let generic = ModuleSpec::file("kernels.ptx");
/// let spec = generic.or_for("sm_90", ModuleSpec::file("hopper/kernels.cubin"));
/// ```
#[derive(Clone)]
pub struct ModuleSpec {
    contents: Contents,
    /// The compiler's options, for source text.
    compile: Option<Vec<String>>,
    variants: Vec<(String, ModuleSpec)>,
}

#[derive(Clone)]
enum Contents {
    File(PathBuf),
    Bytes(Arc<[u8]>),
}

impl ModuleSpec {
    /// Compiled code in a file of at most 4 GiB, which is read at each load. If there is a file named
    /// for the device's architecture beside it, such as `add.sm_90.ptx` for `add.ptx`, that is used.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { contents: Contents::File(path.into()), compile: None, variants: Vec::new() }
    }

    /// Compiled code in memory.
    pub fn bytes(bytes: impl Into<Arc<[u8]>>) -> Self {
        Self { contents: Contents::Bytes(bytes.into()), compile: None, variants: Vec::new() }
    }

    /// CUDA or HIP source, compiled for the device when it is loaded.
    pub fn source(text: &str) -> Self {
        Self::bytes(text.as_bytes()).compile_with::<&str>([])
    }

    /// Takes the contents as source text, to be compiled with these options, such as `-DN=4`.
    #[must_use]
    pub fn compile_with<S: Into<String>>(self, options: impl IntoIterator<Item = S>) -> Self {
        Self { compile: Some(options.into_iter().map(Into::into).collect()), ..self }
    }

    /// Uses `variant` instead on devices whose [architecture](crate::Architecture) prints as
    /// `architecture`.
    #[must_use]
    pub fn or_for(mut self, architecture: impl Into<String>, variant: Self) -> Self {
        self.variants.push((architecture.into(), variant));
        self
    }

    /// The file, if there is one, and the contents for `architecture`.
    fn read(&self, architecture: &str) -> Result<Key> {
        if let Some((_, variant)) = self.variants.iter().find(|(name, _)| name == architecture) {
            return variant.read(architecture);
        }
        let (path, bytes) = match &self.contents {
            Contents::Bytes(bytes) => (None, bytes.clone()),
            Contents::File(generic) => {
                let specific = generic
                    .with_extension(architecture)
                    .with_added_extension(generic.extension().unwrap_or_default());
                let path = if specific.is_file() { &specific } else { generic };
                let bytes = read_file(path)?;
                (Some(std::path::absolute(path).unwrap_or_else(|_| path.clone())), bytes)
            }
        };
        Ok(Key { path, bytes, compile: self.compile.clone() })
    }
}

fn read_file(path: &Path) -> Result<Arc<[u8]>> {
    let failed = |error| Error::io(format_args!("cannot read {}", path.display()), error);
    let metadata = path.metadata().map_err(failed)?;
    let (name, len) = (path.display(), metadata.len());
    ensure!(metadata.is_file(), InvalidArgument, "{name} is not a regular file");
    ensure!(
        len <= MAX_FILE_BYTES,
        InvalidArgument,
        "{name} has {len} bytes; the limit is {MAX_FILE_BYTES}"
    );
    Ok(std::fs::read(path).map_err(failed)?.into())
}

impl fmt::Debug for ModuleSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.contents {
            Contents::File(path) => write!(f, "ModuleSpec({})", path.display()),
            Contents::Bytes(bytes) => write!(f, "ModuleSpec({} bytes)", bytes.len()),
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// Part of the key because a library can find others relative to itself.
    path: Option<PathBuf>,
    bytes: Arc<[u8]>,
    compile: Option<Vec<String>>,
}

/// A module's place in the cache. Loading holds only this lock, so different modules load at once.
type Entry = Mutex<Option<Arc<dyn LoadedModule>>>;

/// Keeps a module loaded, and in the cache.
pub(crate) struct Loaded {
    key: Arc<Key>,
    cache: Weak<Mutex<Entries>>,
    entry: Entry,
}

type Entries = HashMap<Arc<Key>, Weak<Loaded>>;

#[derive(Default)]
pub(crate) struct ModuleCache(Arc<Mutex<Entries>>);

impl ModuleCache {
    fn entry(&self, key: Key) -> Arc<Loaded> {
        let mut entries = self.0.lock();
        entries.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (key, cache) = (Arc::new(key), Arc::downgrade(&self.0));
            let loaded = Arc::new(Loaded { key: key.clone(), cache, entry: Entry::default() });
            entries.insert(key, Arc::downgrade(&loaded));
            loaded
        })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let Some(cache) = self.cache.upgrade() else { return };
        let mut entries = cache.lock();
        // A new load of the same contents may already have taken the place.
        if entries.get(&self.key).is_some_and(|entry| entry.strong_count() == 0) {
            entries.remove(&self.key);
        }
    }
}

/// Loaded code. It stays loaded while any handle, kernel or unfinished launch uses it, and loading
/// the same contents meanwhile gives the same module.
///
/// ```no_run
/// use se_core::{KernelSpec, ModuleSpec};
///
/// # let executor = se_platform::best()?.executor(0)?;
/// // SAFETY: the library is ours.
/// let module = unsafe { executor.load_module(&ModuleSpec::file("kernels.so"))? };
/// let add = unsafe { executor.load_dynamic_kernel(&KernelSpec::in_module(&module, "add").arity(3))? };
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Module {
    pub(crate) code: Arc<dyn LoadedModule>,
    pub(crate) loaded: Arc<Loaded>,
    executor: Executor,
}

impl Executor {
    /// Loads code, or finds it loaded. A file whose contents changed is loaded anew.
    ///
    /// # Safety
    ///
    /// The code is trusted: loading and unloading it may run it.
    pub unsafe fn load_module(&self, spec: &ModuleSpec) -> Result<Module> {
        let loaded = self.0.modules.entry(spec.read(&self.description().architecture.to_string())?);
        let code = match &mut *loaded.entry.lock() {
            Some(code) => code.clone(),
            vacant => {
                let Key { path, bytes, compile } = &*loaded.key;
                let image = Image { bytes, path: path.as_deref(), compile: compile.as_deref() };
                // SAFETY: the caller's promise.
                let code = unsafe { self.device().load_module(&image) };
                let code = code.map_err(|error| {
                    error.context(format_args!("cannot load {loaded} on {self}"))
                })?;
                tracing::debug!("loaded {loaded} on {self}");
                vacant.insert(code.into()).clone()
            }
        };
        Ok(Module { code, loaded, executor: self.clone() })
    }
}

impl Module {
    /// The executor that it belongs to.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// A global variable of the module as a buffer, which keeps the module loaded.
    ///
    /// # Safety
    ///
    /// Kernels use a global without being given it, so nothing tracks those uses: the caller orders
    /// them with the buffer's, as by using one stream, and likewise those of two buffers of one
    /// global. A constant must not be written.
    pub unsafe fn global<T: Element>(&self, symbol: &str) -> Result<Buffer<T>> {
        let range = self.code.global(symbol).map_err(|error| error.context(&self.loaded))?;
        // SAFETY: the module initialised the range and keeps it valid; the rest is the caller's promise.
        unsafe { self.executor.import(range, self.loaded.clone()) }
    }
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.loaded, &other.loaded)
    }
}

impl Eq for Module {}

impl fmt::Display for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.key {
            Key { path: Some(path), .. } => path.display().fmt(f),
            Key { compile: Some(_), .. } => f.write_str("the source text"),
            _ => f.write_str("the module in memory"),
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({} on {})", self.loaded, self.executor)
    }
}
