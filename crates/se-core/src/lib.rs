//! StreamExecutor's safe handles, and the traits that a back end implements.

mod description;
mod dims;
mod error;

pub use description::{Architecture, DeviceDescription, Limits};
pub use dims::{Dim3, LaunchDims};
pub use error::{Error, ErrorKind, Result};
