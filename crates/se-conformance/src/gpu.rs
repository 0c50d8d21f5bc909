//! The harness of a back end that is built on `se-gpu`.

use std::ffi::c_void;

use se_core::{DeviceAddress, DeviceDescription, Executor, NativeHandles, Platform, Result};
use se_gpu::driver::{Context, Direction, Driver, StreamHandle};

use crate::{Ability, Harness, NativeStreams};

/// A vendor's run-time compiler, which takes source, an architecture and options.
pub type Compile = fn(&str, &str, &[&str]) -> Result<Vec<u8>>;

/// Tests a [`GpuBackend`](se_gpu::GpuBackend). It lacks only what its devices do.
///
/// ```
/// use se_conformance::gpu::{Compile, GpuHarness};
/// use se_core::{Platform, Result};
///
/// fn test(platform: Platform, driver: &dyn se_gpu::driver::Driver, compile: Compile) -> Result<()> {
///     se_conformance::run([GpuHarness::new(platform, driver, compile)?]);
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct GpuHarness {
    platform: Platform,
    compile: Compile,
    /// Device 0 as another library in the process would hold it.
    context: Box<dyn Context>,
    second_device: bool,
    peer_access: bool,
    /// The name of a second DNN provider, if only that is tested.
    dnn: Option<&'static str>,
}

impl GpuHarness {
    /// Opens device 0 of `driver`, which is that of `platform`.
    pub fn new(platform: Platform, driver: &dyn Driver, compile: Compile) -> Result<Self> {
        let context = driver.open(0)?;
        let second_device = driver.device_count() > 1
            && driver.describe(1)?.architecture == context.description().architecture;
        let peer_access = second_device && context.can_access_peer(1)?;
        Ok(Self { platform, compile, context, second_device, peer_access, dnn: None })
    }

    /// Tests only the DNN layers, with this provider of them.
    #[cfg(feature = "dnn")]
    #[must_use]
    pub fn only_dnn(self, provider: &'static str) -> Self {
        Self { dnn: Some(provider), ..self }
    }
}

impl Harness for GpuHarness {
    fn platform(&self) -> Platform {
        self.platform
    }

    fn label(&self) -> String {
        self.dnn.unwrap_or(self.platform.name()).into()
    }

    #[cfg(feature = "dnn")]
    fn options(&self) -> se_core::ExecutorOptions {
        let (options, library) = (se_core::ExecutorOptions::new(), se_core::library::Library::Dnn);
        self.dnn.into_iter().fold(options, |options, name| options.provider(library, name))
    }

    fn covers(&self, topic: &str) -> bool {
        self.dnn.is_none() || topic == "libraries::dnn"
    }

    fn lacks(&self, ability: Ability) -> bool {
        let limits = &self.context.description().limits;
        match ability {
            Ability::HostKernels => true,
            Ability::Source
            | Ability::DeviceTimes
            | Ability::Libraries
            | Ability::DeclaredParameters
            | Ability::Blocks
            | Ability::NativeStreams => false,
            Ability::LargeSharedMemory => {
                limits.shared_bytes_per_block <= se_gpu::driver::DEFAULT_SHARED_BYTES
            }
            Ability::Clusters => limits.blocks_per_cluster == 0,
            Ability::SecondDevice => !self.second_device,
            Ability::PeerAccess => !self.peer_access,
        }
    }

    fn compile(&self, source: &str, device: &DeviceDescription) -> anyhow::Result<Vec<u8>> {
        Ok((self.compile)(source, &device.architecture.to_string(), &[])?)
    }

    unsafe fn foreign_copy(
        &self,
        native: NativeHandles,
        src: DeviceAddress,
        dst: DeviceAddress,
    ) -> anyhow::Result<()> {
        let (stream, direction) = (StreamHandle(native.stream), Direction::DeviceToDevice);
        // SAFETY: the caller's promise. Not binding here tests that the runtime has.
        Ok(unsafe { self.context.copy(stream, direction, dst.start, src.start, src.bytes) }?)
    }

    fn native_streams(&self) -> Option<&dyn NativeStreams> {
        Some(self)
    }
}

impl NativeStreams for GpuHarness {
    fn create(&self, _: &Executor) -> anyhow::Result<*mut c_void> {
        self.context.bind()?;
        // SAFETY: the context is bound.
        Ok(unsafe { self.context.create_stream(0) }?.0)
    }

    unsafe fn destroy(&self, _: &Executor, stream: *mut c_void) -> anyhow::Result<()> {
        self.context.bind()?;
        // SAFETY: the context is bound, and the caller gives up the stream.
        unsafe {
            self.context.synchronize_stream(StreamHandle(stream))?;
            Ok(self.context.destroy_stream(StreamHandle(stream))?)
        }
    }
}
