//! StreamExecutor's CPU back end. Programs reach it through `se-platform`, as the platform `host`.
//!
//! # Why a launch is cheap
//!
//! - Commands are written in place into a stream's queue, with no allocation or reference count.
//! - A thread that waits for a stream runs its kernels itself, so a round trip stays on one core.
//! - Otherwise workers do: jobs on a rayon pool that all streams share, which poll every couple of
//!   microseconds and give their threads back to rayon when there has been nothing to do for a while.
//! - A grid is spread over threads only when its measured cost pays for that.
//!
//! Both public items follow semantic versioning.

mod cache;
mod clock;
mod copy;
mod description;
mod device;
mod fork;
mod gate;
mod kernel;
mod lane;
#[cfg(feature = "library")]
mod library;
mod memory;
mod module;
mod op;
mod plan;
mod queue;
mod ring;
mod scheduler;
mod timer;

use se_core::PlatformId;
use se_core::backend::Registration;

pub use queue::launch_on_pool;

/// The entry of the `host` platform in the registry.
pub static REGISTRATION: Registration = Registration::new(PlatformId::HOST, 0, &device::Host);
se_core::register_backend!(REGISTRATION);

// They are in this module so that the linker, which keeps it, keeps them.
macro_rules! providers {
    ($($feature:literal $library:ident)*) => {$(
        #[cfg(feature = $feature)]
        se_core::register_provider!(se_core::library::Provider::$library(
            PlatformId::HOST,
            "native",
            library::$library::open,
        ));
    )*};
}

providers!("blas" blas "fft" fft "rng" rng "dnn" dnn);
