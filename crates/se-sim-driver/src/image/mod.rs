//! Kernel images in the vendors' formats. Each format is both read, as a driver would, and written,
//! for the run-time compiler: a written image describes its kernels as a real one does, and carries
//! a host library in place of device code.

mod container;
pub(crate) mod cubin;
mod elf;
pub(crate) mod hsaco;
pub(crate) mod ptx;
mod twin;

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::read::{ReadCache, ReadCacheOps};

use crate::api::Array;
use crate::error::{Code, Result};
use crate::vendor::MAX_THREADS;
use crate::{Rule, Vendor};

/// The largest image that can be loaded.
const MAX_BYTES: u64 = 256 << 20;
/// The most bytes of parameters that a kernel can have.
const MAX_PARAM_BYTES: usize = 32_764;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub(crate) struct Param {
    pub offset: usize,
    pub size: usize,
    pub is_pointer: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Kernel {
    pub name: String,
    pub params: Vec<Param>,
    pub max_threads: u32,
    /// The only block shape that it accepts.
    pub block: Option<[u32; 3]>,
    /// The only cluster shape that it accepts.
    pub cluster: Option<[u32; 3]>,
    /// Bytes of static shared memory.
    pub shared: u32,
    pub registers: u32,
}

impl Kernel {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            params: Vec::new(),
            max_threads: MAX_THREADS,
            block: None,
            cluster: None,
            shared: 0,
            // Only a device's compiler knows. This count does not limit occupancy.
            registers: 32,
        }
    }

    fn limit_threads(&mut self, block: [u32; 3]) {
        self.max_threads = block.into_iter().fold(1, u32::saturating_mul).min(MAX_THREADS);
    }
}

/// A variable of real device code.
pub(crate) struct Global {
    pub name: String,
    pub len: usize,
    /// Its first bytes. The others are zero.
    pub initial: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Image {
    pub kernels: Vec<Kernel>,
    pub globals: Vec<Global>,
    /// A shared library, in an image from the simulated compiler.
    pub host_library: Option<Vec<u8>>,
}

/// Why an image is refused. The text goes to the caller's error log.
pub(crate) struct Refusal(pub Code, pub String);

type Parsed<T> = Result<T, Refusal>;

fn invalid(reason: impl ToString) -> Refusal {
    Refusal(Code::INVALID_IMAGE, reason.to_string())
}

impl From<object::Error> for Refusal {
    fn from(error: object::Error) -> Self {
        invalid(error)
    }
}

/// Reads the image at `start`, and checks that it suits the vendor's device.
pub(crate) fn load(vendor: Vendor, start: Array<u8>) -> Parsed<Image> {
    if start.address() == 0 {
        return Err(Refusal(Code::INVALID_VALUE, "the image is null".into()));
    }
    let source = Source { start: start.address() as u64, position: 0 };
    let image = match (vendor, &source.array(0)?) {
        (_, b"\x7fELF") => elf::read(vendor, &ReadCache::new(source))?,
        (Vendor::Cuda, container::FATBIN) => container::read_fatbin(source, start)?,
        (Vendor::Hip, container::BUNDLE) => container::read_bundle(source, start)?,
        (Vendor::Cuda, _) => ptx::read(&start.text().map_err(|_| invalid("the image is null"))?)?,
        (Vendor::Hip, _) => return Err(invalid("the image is not a code object")),
    };
    let mut params = image.kernels.iter().flat_map(|kernel| &kernel.params);
    if params.any(|param| param.offset.saturating_add(param.size) > MAX_PARAM_BYTES) {
        return Err(invalid(format!("a kernel has over {MAX_PARAM_BYTES} bytes of parameters")));
    }
    Ok(image)
}

/// The caller's memory from an image's first byte on. Loading takes no length, so a truncated
/// image's tables point past its buffer: reading through the kernel makes that no crash.
#[derive(Clone, Copy)]
struct Source {
    start: u64,
    position: u64,
}

impl Source {
    fn fill(&self, offset: u64, bytes: &mut [u8]) -> Parsed<()> {
        let memory = File::open("/proc/self/mem").map_err(invalid)?;
        memory.read_exact_at(bytes, self.start.saturating_add(offset)).map_err(|_| {
            let reason = format!("the image refers to byte {offset}, which is not mapped");
            Rule::OutOfBounds.report(&reason);
            invalid(reason)
        })
    }

    fn array<const N: usize>(&self, offset: u64) -> Parsed<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(offset, &mut bytes).map(|()| bytes)
    }
}

impl ReadCacheOps for Source {
    fn len(&mut self) -> Result<u64, ()> {
        Ok(MAX_BYTES)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    /// Reads one byte, because the caller looks for a string's end and must not pass it.
    fn read(&mut self, bytes: &mut [u8]) -> Result<usize, ()> {
        self.read_exact(bytes.get_mut(..1).ok_or(())?).map(|()| 1)
    }

    fn read_exact(&mut self, bytes: &mut [u8]) -> Result<(), ()> {
        self.fill(self.position, bytes).map_err(drop)?;
        self.position += bytes.len() as u64;
        Ok(())
    }
}
