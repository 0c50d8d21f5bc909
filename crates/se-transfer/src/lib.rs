//! Shapes, literals and `.npy` files, and their form in device memory.
//!
//! A [`Shape`] says what a value is, in XLA's terms. A [`Literal`] is such a value in host memory.
//! An [`ArrayLiteral`] writes itself straight into a caller's bytes in any layout, and reads itself
//! back.
//!
//! ```
//! use se_transfer::{ArrayLiteral, ArrayShape};
//!
//! let matrix = ArrayLiteral::from_vec(&[2, 3], vec![1u8, 2, 3, 4, 5, 6])?;
//! let column_major: ArrayShape = "u8[2,3]{0,1}".parse()?;
//! let mut bytes = vec![0; column_major.device_size()];
//! matrix.encode(&column_major, &mut bytes, None)?;
//! assert_eq!(bytes, [1, 4, 2, 5, 3, 6]);
//! # Ok::<(), se_core::Error>(())
//! ```
//!
//! Calls that move a whole array take an optional [`ThreadPool`]. Large arrays are divided between
//! it and the calling thread; with `None` the calling thread does it all.

mod element;
mod literal;
pub mod npy;
mod relayout;
mod shape;

pub use element::{ElementType, NativeType, Pred, S4, U4};
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};
pub use literal::{ArrayLiteral, Literal, TupleLiteral};
pub use num_complex::{Complex32, Complex64};
pub use rayon_core::ThreadPool;
pub use shape::{ArrayShape, MAX_NESTING, MAX_RANK, Shape, TupleShape};
