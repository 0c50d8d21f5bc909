//! Shapes, literals and `.npy` files, and moving them between host and device.
//!
//! A [`Shape`] says what a value is, in XLA's terms. A [`Literal`] is such a value in host memory,
//! and a [`ShapedBuffer`] is one in device memory. A [`TransferManager`] turns each into the other.
//! A device's [`Infeed`] and [`Outfeed`] pass a sequence of them to and from running streams.
//!
//! ```
//! use se_transfer::{ArrayLiteral, TransferManager};
//!
//! let stream = se_platform::best()?.executor(0)?.stream()?;
//! let manager = TransferManager::of(stream.executor())?;
//! let matrix = ArrayLiteral::from_vec(&[2, 3], vec![1u8, 2, 3, 4, 5, 6])?;
//! let buffer = manager.upload_as(&stream, &matrix.into(), &"u8[2,3]{0,1}".parse()?)?;
//! assert_eq!(stream.download(buffer.array::<u8>(0)?)?, [1, 4, 2, 5, 3, 6]);
//! # Ok::<(), se_core::Error>(())
//! ```
//!
//! Calls that move a whole array within host memory take an optional [`Executor`](se_core::Executor),
//! whose idle threads share the work. With `None` the calling thread does it all.
//!
//! All that these pages show follows semantic versioning.

#[cfg(feature = "dlpack")]
pub mod dlpack;
mod element;
mod feed;
mod literal;
mod manager;
pub mod npy;
mod placement;
mod relayout;
mod shape;
mod shaped_buffer;

pub use element::{ElementType, NativeType, Pred, S4, U4};
pub use feed::{Capacity, Feed, Infeed, Outfeed};
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};
#[doc(hidden)]
pub use inventory;
pub use literal::{ArrayLiteral, Literal, TupleLiteral};
pub use manager::{DeviceFormat, PendingLiteral, TransferManager};
pub use num_complex::{Complex32, Complex64};
pub use shape::{ArrayShape, MAX_NESTING, MAX_RANK, Shape, TupleShape};
pub use shaped_buffer::{Blueprint, ShapedBuffer};
