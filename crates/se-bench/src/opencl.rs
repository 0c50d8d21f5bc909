//! PoCL's two CPU devices, through an OpenCL loader that is opened at run time.

use std::process::Command;
use std::ptr::{null, null_mut};

use anyhow::{Context as _, Result, anyhow, ensure};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_CPU, Device};
use opencl3::error_codes::{CL_SUCCESS, ClError};
use opencl3::event::Event;
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use crate::measure::{Absent, Entrant, Subject};

/// `basic` runs each command on the thread that enqueues it.
pub const BASIC: &str = "pocl-basic";
pub const THREADED: &str = "pocl-threaded";

/// Has PoCL offer both devices, where by default it hides `basic`.
///
/// # Safety
///
/// No other thread is running.
pub unsafe fn expose_both_devices() {
    // SAFETY: the caller's promise.
    unsafe { std::env::set_var("POCL_DEVICES", "basic pthread") };
}

/// Installs PoCL from the system's packages, unless it is there.
pub fn install() -> Result<()> {
    const INSTALL: &str = "install -y ocl-icd-libopencl1 pocl-opencl-icd";
    if find(BASIC).and(find(THREADED)).is_ok() {
        println!("PoCL is already installed");
        return Ok(());
    }
    for arguments in ["update", INSTALL] {
        let status = Command::new("apt-get").args(arguments.split(' ')).status();
        let status =
            status.context("cannot run apt-get: install PoCL with your package manager")?;
        ensure!(status.success(), "`apt-get {arguments}` failed ({status}); it needs root");
    }
    Ok(())
}

fn find(peer: &str) -> Result<Device, Absent> {
    let platforms = opencl3::platform::get_platforms()
        .map_err(|error| Absent(format!("OpenCL has no loader or no platform ({error})")))?;
    let named = |name: &str| {
        // PoCL 4 renamed `basic` to `cpu-minimal`.
        let basic = name.starts_with("basic") || name.starts_with("cpu-minimal");
        basic == (peer == BASIC)
    };
    platforms
        .iter()
        .filter(|platform| platform.name().is_ok_and(|name| name == "Portable Computing Language"))
        .flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_CPU).unwrap_or_default())
        .map(Device::new)
        .find(|device| device.name().is_ok_and(|name| named(&name)))
        .ok_or_else(|| Absent("OpenCL does not list this PoCL device".into()))
}

/// A subject on each of the two devices.
pub fn entrants(subject: impl Fn(Pocl) -> Result<Box<dyn Subject>>) -> [Entrant; 2] {
    [BASIC, THREADED].map(|peer| (peer, Pocl::open(peer).and_then(&subject)))
}

/// A context with one device. Buffers hold 32-bit words.
pub struct Pocl(Context);

impl Pocl {
    pub fn open(peer: &str) -> Result<Self> {
        Ok(Self(Context::from_device(&find(peer)?)?))
    }

    /// An in-order queue with no profiling.
    pub fn queue(&self) -> Result<Queue> {
        Ok(Queue(CommandQueue::create_default(&self.0, 0)?))
    }

    pub fn build(&self, source: &str) -> Result<Program> {
        Program::create_and_build_from_source(&self.0, source, "").map_err(|log| anyhow!(log))
    }

    pub fn uninit(&self, len: usize) -> Result<Buffer<u32>> {
        // SAFETY: there is no host pointer.
        Ok(unsafe { Buffer::create(&self.0, CL_MEM_READ_WRITE, len, null_mut()) }?)
    }

    pub fn upload(&self, words: &[u32]) -> Result<Buffer<u32>> {
        let (flags, data) = (CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, words.as_ptr().cast_mut());
        // SAFETY: the words are only read, and only during the call.
        Ok(unsafe { Buffer::create(&self.0, flags, words.len(), data.cast()) }?)
    }
}

pub struct Queue(pub CommandQueue);

impl Queue {
    pub fn download(&self, buffer: &Buffer<u32>, len: usize) -> Result<Vec<u32>> {
        let mut words = vec![0; len];
        // SAFETY: the read blocks, and OpenCL checks its range.
        unsafe { self.0.enqueue_read_buffer(buffer, CL_BLOCKING, 0, &mut words, &[]) }?;
        Ok(words)
    }

    /// Launches groups of one work item. With a `baton`, the launch waits for the event in it and
    /// leaves its own there. Without one it asks for no event, which `opencl3` always would.
    ///
    /// # Safety
    ///
    /// The kernel's arguments are set, and it stays within them on this grid.
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        grid: [usize; 2],
        baton: Option<&mut Option<Event>>,
    ) -> Result<()> {
        let api = cl3::load_library().as_ref().map_err(|error| anyhow!("{error}"))?;
        let after = baton.as_ref().and_then(|event| event.as_ref()).map(Event::get);
        let mut done = null_mut();
        let status = api.clEnqueueNDRangeKernel(
            self.0.get(),
            kernel.get(),
            2,
            null(),
            grid.as_ptr(),
            [1, 1].as_ptr(),
            after.is_some().into(),
            after.as_ref().map_or(null(), std::ptr::from_ref),
            if baton.is_some() { &raw mut done } else { null_mut() },
        );
        let status = status.context("the OpenCL loader lacks clEnqueueNDRangeKernel")?;
        ensure!(status == CL_SUCCESS, ClError(status));
        if let Some(baton) = baton {
            *baton = Some(Event::new(done));
        }
        Ok(())
    }
}
