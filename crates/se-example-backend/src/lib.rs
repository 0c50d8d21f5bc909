//! A whole back end that is small enough to copy. `docs/back-ends.md` explains it.
//!
//! Its device is a pretend accelerator: memory comes from the heap, each stream is a thread, and code
//! is a shared library. It does not say that its memory is the host's, so the core treats it as it
//! would a real one.
//!
//! ```
//! let stream = se_example_backend::PLATFORM.executor(0)?.stream()?;
//! let mut buffer = stream.upload(&[1u32, 2, 3])?;
//! stream.fill(buffer.slice_mut(1..)?, 7)?;
//! assert_eq!(stream.download(&buffer)?, [1, 7, 7]);
//! # Ok::<(), se_core::Error>(())
//! ```

mod device;
mod module;
mod stream;
mod timer;

use se_core::backend::Registration;
use se_core::{Platform, PlatformId};

/// The platform, which `se_platform::by_name("example")` also finds.
pub const PLATFORM: Platform = Platform::new(&REGISTRATION);

// It ranks below the host, so `best()` does not pick it.
static REGISTRATION: Registration =
    Registration::new(PlatformId::new("example"), -1, &device::Example);
se_core::register_backend!(REGISTRATION);
