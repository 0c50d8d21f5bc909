//! What a back end supplies to be tested.

use std::ffi::c_void;

use se_core::{
    DeviceAddress, DeviceDescription, Executor, ExecutorOptions, NativeHandles, Platform,
};

/// Something that a back end may lack. Tests that need it are then reported as ignored.
///
/// ```
/// use se_conformance::Ability;
///
/// let lacks = |ability| matches!(ability, Ability::Clusters | Ability::SecondDevice);
/// assert!(!lacks(Ability::Source));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ability {
    /// Rust closures run as kernels.
    HostKernels,
    /// Source text is compiled when it is loaded.
    Source,
    /// Code declares its kernels' parameters.
    DeclaredParameters,
    /// A group has many threads, with registers and shared memory.
    Blocks,
    /// A group can have more than 48 KiB of shared memory.
    LargeSharedMemory,
    /// Groups can be launched in clusters.
    Clusters,
    /// Streams are a vendor's objects. See [`Harness::native_streams`].
    NativeStreams,
    /// Queues tell when their commands ran, for traces.
    DeviceTimes,
    /// It provides the math libraries whose features are on in this crate.
    Libraries,
    /// There is a device 1, of the same architecture as device 0, and each can copy from the other.
    SecondDevice,
    /// Kernels on device 0 can be given the memory of device 1.
    PeerAccess,
}

/// A back end under test. The [crate's page](crate) has an example.
pub trait Harness: Send + Sync + 'static {
    /// The platform, whose device 0 is tested.
    fn platform(&self) -> Platform;

    /// What the names of its tests start with. Harnesses that are [run](crate::run) together differ.
    fn label(&self) -> String {
        self.platform().name().into()
    }

    /// The options of each test's executor.
    fn options(&self) -> ExecutorOptions {
        ExecutorOptions::new()
    }

    /// Whether a topic is listed for it. One that only varies another harness can leave most out.
    fn covers(&self, _topic: &str) -> bool {
        true
    }

    /// Whether it lacks `ability`. A test checks this against what the device says of itself.
    fn lacks(&self, ability: Ability) -> bool;

    /// Compiles `source`, which is [`KERNELS`](crate::KERNELS) after a definition of `VERSION`, to the
    /// contents of a file that `device` can load.
    fn compile(&self, source: &str, device: &DeviceDescription) -> anyhow::Result<Vec<u8>>;

    /// Copies device memory as a library inside [`Stream::external`](se_core::Stream::external) would:
    /// by enqueueing on the native stream, or at once where there is none.
    ///
    /// # Safety
    ///
    /// The ranges are valid, disjoint and of one size, and the context is bound.
    unsafe fn foreign_copy(
        &self,
        native: NativeHandles,
        src: DeviceAddress,
        dst: DeviceAddress,
    ) -> anyhow::Result<()>;

    /// Present unless it lacks [`Ability::NativeStreams`].
    fn native_streams(&self) -> Option<&dyn NativeStreams> {
        None
    }
}

/// Streams made with the vendor's API, behind the runtime's back. No context is bound for these calls.
pub trait NativeStreams {
    /// Makes a stream on the device of `executor`.
    fn create(&self, executor: &Executor) -> anyhow::Result<*mut c_void>;

    /// Waits for a stream and destroys it. If the runtime has destroyed it, that is an error.
    ///
    /// # Safety
    ///
    /// `stream` came from [`create`](Self::create) with this executor, and is not used again.
    unsafe fn destroy(&self, executor: &Executor, stream: *mut c_void) -> anyhow::Result<()>;
}
