//! Device code: telling its format, and checking it before a driver sees it.
//!
//! Drivers load from a bare pointer and believe the lengths that they find behind it, so a
//! truncated file would be read past its end. These checks catch damage and mistakes. They do not
//! make hostile code safe to load.

mod amd;
mod bundle;
mod cubin;
mod elf;
mod fatbin;
mod format;
mod processor;
mod ptx;
mod sm;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::fmt;
use std::io::Read;

pub use format::Format;
pub(crate) use format::decode_text;
pub use processor::processors;
use ruzstd::decoding::StreamingDecoder;
use se_core::{Architecture, Dim3, Error, ErrorKind, Result, error};

/// What code says about one of its kernels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// The sizes of the parameters that a caller passes. Only AMD's are read here, because the CUDA
    /// driver reports them itself.
    pub parameter_sizes: Option<Vec<usize>>,
    /// The only block size allowed.
    pub required_block: Option<Dim3>,
    /// The most threads in a block. Only AMD's is read here.
    pub max_threads: Option<usize>,
}

type Kernels = BTreeMap<String, Declaration>;

/// Code that is whole, is for a given device, and is laid out as a driver wants it.
///
/// ```
/// use se_core::Architecture;
/// use se_gpu::image::Image;
///
/// let ptx = b".version 8.0\n.target sm_90\n.entry nothing() .reqntid 128 { ret; }";
/// let image = Image::new(ptx, &Architecture::Cuda { major: 9, minor: 0 })?;
/// assert_eq!(image.declaration(c"nothing").unwrap().required_block, Some(128.into()));
///
/// let error = Image::new(ptx, &Architecture::Cuda { major: 8, minor: 6 }).unwrap_err();
/// assert_eq!(error.to_string(), "the PTX is for sm_90, and the device is sm_86");
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct Image {
    /// The code and then a NUL, in words so that an ELF's tables are aligned.
    words: Vec<u64>,
    len: usize,
    kernels: Kernels,
}

impl Image {
    /// Checks and copies `bytes`. Of an offload bundle, only the entry for `device` is kept.
    pub fn new(bytes: &[u8], device: &Architecture) -> Result<Self> {
        let format = Format::of(bytes).ok_or_else(|| {
            error!(
                InvalidArgument,
                "these {} bytes are not PTX, a cubin, a fatbin, an AMD code object or an offload bundle",
                bytes.len()
            )
        })?;
        match (format, device) {
            (Format::Ptx, &Architecture::Cuda { major, minor }) => {
                let text = ptx::clean(bytes)?;
                Self::copy(text.as_bytes(), ptx::check(&text, major * 10 + minor)?)
            }
            (Format::Cubin, &Architecture::Cuda { major, minor }) => {
                Self::copy(bytes, cubin::check(bytes, major * 10 + minor)?)
            }
            (Format::Fatbin, &Architecture::Cuda { major, minor }) => {
                Self::copy(bytes, fatbin::check(bytes, major * 10 + minor)?)
            }
            (
                Format::AmdCodeObject | Format::OffloadBundle,
                Architecture::Rocm { gfx, features },
            ) => {
                let bytes = bundle::expand(bytes)?;
                let objects = if format == Format::OffloadBundle {
                    bundle::objects(&bytes)?
                } else {
                    vec![&*bytes]
                };
                let object = processor::choose(format, &objects, gfx, features)?;
                Self::copy(object, amd::kernels(object)?)
            }
            (Format::Source, _) => Err(error!(
                InvalidArgument,
                "the code is text but not PTX, which starts with `.version`; source must be compiled first"
            )),
            _ => Err(error!(
                InvalidArgument,
                "the {format} is code for the {} platform, and the device is {device}",
                format.platform().unwrap_or("wrong")
            )),
        }
    }

    fn copy(code: &[u8], kernels: Kernels) -> Result<Self> {
        let len = code.len();
        let mut words = bytemuck::try_zeroed_vec::<u64>(len / 8 + 1)
            .map_err(|()| error!(OutOfMemory, "no host memory for {len} bytes of code"))?;
        bytemuck::cast_slice_mut(&mut words)[..len].copy_from_slice(code);
        Ok(Self { words, len, kernels })
    }

    /// The code as the driver gets it, less the NUL at its end.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    /// What to give the driver. Moving the image does not change it.
    pub fn as_ptr(&self) -> *const c_void {
        self.words.as_ptr().cast()
    }

    /// What the code declares about a kernel.
    pub fn declaration(&self, name: &CStr) -> Option<&Declaration> {
        self.kernels.get(name.to_str().ok()?)
    }

    /// Adds to a driver's failure to resolve the kernel `name` what the code has instead.
    pub fn explain_lookup(&self, name: &CStr, error: &Error) -> Error {
        const SHOWN: usize = 8;
        let name = name.to_string_lossy();
        if error.kind() != ErrorKind::NotFound || self.kernels.is_empty() {
            return error.context(format_args!("resolving the kernel `{name}`"));
        }
        let names: Vec<_> = self.kernels.keys().take(SHOWN).map(String::as_str).collect();
        let more = if self.kernels.len() > SHOWN { ", ..." } else { "" };
        let mangled =
            self.kernels.keys().any(|kernel| kernel.starts_with("_Z") && kernel.contains(&*name));
        let hint = if mangled { " (declare it `extern \"C\"` to keep its name)" } else { "" };
        error.context(format_args!(
            "no kernel `{name}` in code that has {}{more}{hint}",
            names.join(", ")
        ))
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image")
            .field("len", &self.len)
            .field("kernels", &self.kernels.keys())
            .finish()
    }
}

/// Expands up to one byte more than the `len` that a header claims.
fn expand_zstd(packed: &[u8], len: usize) -> Option<Vec<u8>> {
    // A producer's window can be as long as the data.
    let window = (2 * len as u64).max(ruzstd::decoding::DEFAULT_MAX_WINDOW_SIZE);
    let decoder = StreamingDecoder::new_with_max_window_size(packed, window).ok()?;
    let mut expanded = Vec::new();
    decoder.take(len as u64 + 1).read_to_end(&mut expanded).ok().map(|_| expanded)
}

fn damaged(format: Format, why: impl fmt::Display) -> Error {
    error!(InvalidArgument, "the {format} is truncated or damaged: {why}")
}

fn mismatch(format: Format, targets: &[impl ToString], device: impl fmt::Display) -> Error {
    let targets: Vec<_> = targets.iter().map(ToString::to_string).collect();
    let targets = if targets.is_empty() { "no GPU".into() } else { targets.join(", ") };
    error!(InvalidArgument, "the {format} is for {targets}, and the device is {device}")
}

/// Bounds-checked reads from the part of a file that has this format.
#[derive(Clone, Copy)]
struct Fields<'a>(Format, &'a [u8]);

impl<'a> Fields<'a> {
    fn range(self, offset: usize, len: usize) -> Result<&'a [u8]> {
        let Self(format, bytes) = self;
        bytes.get(offset..).and_then(|rest| rest.get(..len)).ok_or_else(|| {
            damaged(
                format,
                format_args!(
                    "it needs {len} bytes at offset {offset}, and has {} in all",
                    bytes.len()
                ),
            )
        })
    }

    /// A little-endian integer of `size` bytes.
    fn integer(self, offset: usize, size: usize) -> Result<usize> {
        Ok(self
            .range(offset, size)?
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }
}
