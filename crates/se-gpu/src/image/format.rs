//! Telling what a file holds from its contents.

use std::borrow::Cow;
use std::fmt;

use object::elf::{ELFMAG, EM_AMDGPU, EM_CUDA};

use super::{bundle, fatbin, ptx};

/// A kind of file that kernels come in.
///
/// ```
/// use se_gpu::image::Format;
///
/// let format = Format::of(b"// Generated\n.version 8.0\n").unwrap();
/// assert_eq!((format, format.platform()), (Format::Ptx, Some("cuda")));
/// assert_eq!(Format::of(b"__global__ void f() {}"), Some(Format::Source));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// NVIDIA's virtual assembly.
    Ptx,
    /// NVIDIA machine code.
    Cubin,
    /// PTX and cubins for several architectures.
    Fatbin,
    /// AMD machine code (`.hsaco`, `.co`).
    AmdCodeObject,
    /// AMD code objects for several processors, as `hipcc --genco` writes them.
    OffloadBundle,
    /// Any other ELF file.
    HostLibrary,
    /// Any other text. CUDA and HIP source look alike.
    Source,
}

impl Format {
    /// The format that `bytes` start as, or `None` if they are empty or some other binary.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if bytes.starts_with(&ELFMAG) {
            // `e_machine` is read by hand, so that a truncated file is still known for what it was.
            return Some(match u16::from_le_bytes(*bytes.get(18..)?.first_chunk()?) {
                machine if machine == EM_CUDA.0 => Self::Cubin,
                machine if machine == EM_AMDGPU.0 => Self::AmdCodeObject,
                _ => Self::HostLibrary,
            });
        }
        if bytes.starts_with(&fatbin::MAGIC) {
            return Some(Self::Fatbin);
        }
        if bytes.starts_with(bundle::MAGIC) || bytes.starts_with(bundle::COMPRESSED_MAGIC) {
            return Some(Self::OffloadBundle);
        }
        let text = decode_text(bytes);
        if ptx::tokens(&text).next() == Some(".version") {
            return Some(Self::Ptx);
        }
        let text = text.trim_end_matches('\0');
        (!text.is_empty() && !text.contains('\0')).then_some(Self::Source)
    }

    /// The name of the platform that runs this format. Source does not tell.
    pub fn platform(self) -> Option<&'static str> {
        match self {
            Self::Ptx | Self::Cubin | Self::Fatbin => Some("cuda"),
            Self::AmdCodeObject | Self::OffloadBundle => Some("rocm"),
            Self::HostLibrary => Some("host"),
            Self::Source => None,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ptx => "PTX",
            Self::Cubin => "cubin",
            Self::Fatbin => "fatbin",
            Self::AmdCodeObject => "AMD code object",
            Self::OffloadBundle => "offload bundle",
            Self::HostLibrary => "shared library",
            Self::Source => "source",
        })
    }
}

/// The text of a source file: UTF-8, or UTF-16 with a byte order mark. Stray bytes, such as a
/// Latin-1 comment's, become replacement characters, and every kind of line end a line feed.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text }
}
