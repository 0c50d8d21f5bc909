//! Finding and opening vendor libraries at run time.

use std::error::Error as _;
use std::ffi::{CStr, OsStr, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use libloading::os::unix;
use se_core::{Result, error};

pub use crate::search::Places;
use crate::search::matches;

/// The address of a function in a library.
pub type Symbol = NonNull<c_void>;

/// An open shared library. It is never closed: vendor libraries leave threads and exit handlers.
///
/// ```
/// use se_gpu::library::{Library, Places};
///
/// match Library::find(&["libnvrtc.so.13", "libnvrtc.so.12"], &Places::CUDA) {
///     Ok(nvrtc) => assert!(nvrtc.symbol("nvrtcVersion").is_ok()),
///     Err(error) => assert!(error.to_string().contains("libnvrtc.so")),
/// }
/// ```
#[derive(Debug)]
pub struct Library {
    handle: ManuallyDrop<unix::Library>,
    name: PathBuf,
}

impl Library {
    /// Opens a vendor's library by the first of `names` on the loader's path, or else in `places`.
    pub fn find(names: &[&'static str], places: &Places) -> Result<Self> {
        let installed = (places.folders())
            .flat_map(|folder| names.iter().map(move |name| folder.join(name)))
            .filter(|path| path.exists());
        let mut broken = None;
        for path in names.iter().map(PathBuf::from).chain(installed) {
            match Self::open(&path) {
                Ok(library) => return Ok(library),
                // The loader starts with the name of what it lacks: a bare name is plain absence,
                // and anything else a library that is there but does not load.
                Err(why) if names.iter().any(|name| why.starts_with(&format!("{name}:"))) => {}
                Err(why) => drop(broken.get_or_insert((path, why))),
            }
        }
        Err(match broken {
            Some((path, why)) => {
                let path = path.display();
                error!(
                    Unavailable,
                    "{path} does not load: {}",
                    why.trim_start_matches(&format!("{path}: "))
                )
            }
            None => error!(Unavailable, "found no {} on {}", names.join(" or "), places.summary()),
        })
    }

    /// The running program, with the libraries that it was linked to.
    pub fn process() -> Self {
        Self { handle: ManuallyDrop::new(unix::Library::this()), name: "this program".into() }
    }

    fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: this runs the library's initialisers. The user installed it under a vendor's
        // name, and it is trusted as a linked one would be.
        match unsafe { unix::Library::open(Some(path), unix::RTLD_NOW | unix::RTLD_LOCAL) } {
            Ok(handle) => Ok(Self { handle: ManuallyDrop::new(handle), name: path.into() }),
            Err(error) => {
                Err(error.source().map_or_else(|| error.to_string(), |why| why.to_string()))
            }
        }
    }

    /// The address of the function `name`.
    pub fn symbol(&self, name: &str) -> Result<Symbol> {
        // SAFETY: the symbol is taken as a bare address, and not used.
        let address = unsafe { self.handle.get::<*mut c_void>(name) };
        address.ok().and_then(|address| NonNull::new(*address)).ok_or_else(|| {
            error!(
                Unavailable,
                "{} lacks `{name}`: it is too old or incomplete",
                self.name.display()
            )
        })
    }

    /// Opens a companion: the file that matches `pattern` beside the one that defines `symbol`.
    /// Once it is open, the vendor's own `dlopen` of its bare name finds it too.
    pub fn beside(&self, symbol: &str, pattern: &str) -> Option<Self> {
        matches(self.folder(symbol)?, &[pattern])
            .iter()
            .rev()
            .find_map(|path| Self::open(path).ok())
    }

    /// The folder of the file that defines `symbol`.
    pub fn folder(&self, symbol: &str) -> Option<&Path> {
        let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: `dladdr` takes any address. It leaves the name null or sets it to a C string that
        // lives as long as the library.
        let file = unsafe {
            libc::dladdr(self.symbol(symbol).ok()?.as_ptr(), info.as_mut_ptr());
            CStr::from_ptr(NonNull::new(info.assume_init().dli_fname.cast_mut())?.as_ptr())
        };
        Path::new(OsStr::from_bytes(file.to_bytes())).parent()
    }
}
