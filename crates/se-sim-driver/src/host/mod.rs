//! Building kernel source with the host's C++ compiler, and running it on the host.

mod build;
mod grid;
mod library;
mod rewrite;

pub(crate) use build::{Built, Source, build};
pub(crate) use grid::{Entry, Geometry, run_grid};
pub(crate) use library::Library;

/// Fills new memory. As a float of any width it is a NaN, and as a pointer it is invalid.
pub(crate) const POISON: u8 = 0xff;
