//! A small compiler that runs JAX programs on any back end, through the runtime's public API alone.
//!
//! It takes HLO text, as
//! `jax.jit(f, keep_unused=True).lower(*args).compiler_ir("hlo").as_hlo_text(True)` gives it.
//! `docs/compiler.md` lists what it covers. [`Executable`] follows semantic versioning; the passes, and
//! the kernels that they make, are private.
//!
//! ```
//! use se_compiler::Executable;
//! use se_transfer::{ArrayLiteral, TransferManager};
//!
//! let executor = se_platform::best()?.executor(0)?;
//! let text = "HloModule square ENTRY main { x = f32[3] parameter(0) ROOT y = f32[3] multiply(x, x) }";
//! let square = Executable::compile(&executor, "square.hlo", text)?;
//!
//! let (stream, manager) = (executor.stream()?, TransferManager::of(&executor)?);
//! let x = manager.upload(&stream, &ArrayLiteral::from_vec(&[3], vec![1f32, 2.0, 3.0])?.into())?;
//! let results = square.run(&stream, &[x])?;
//! assert_eq!(stream.download(results[0].array::<f32>(0)?)?, [1.0, 4.0, 9.0]);
//! # Ok::<(), se_core::Error>(())
//! ```
//!
//! # The passes, in order
//!
//! | Module | Makes |
//! |---|---|
//! | `hlo` | A module, from text |
//! | `lower` | A `graph` of a dozen kinds of operation on flat arrays, with shapes checked and calls inlined |
//! | `simplify` | Fewer transposes. The `builder` has already shared and folded what it could |
//! | `fuse` | The choice of which kernel computes each node |
//! | `loops` | A `nest`, the IR of one kernel |
//! | `schedule` | Steps, the distinct nests, and each node's lifetime |
//! | `emit` | Loaded kernels, by Cranelift or from C++ source |
//! | `record` | One command buffer, with its scratch memory |

mod approximate;
mod builder;
mod emit;
mod executable;
mod fault;
mod fuse;
mod graph;
mod hlo;
mod index;
mod layout;
mod library;
mod loops;
mod lower;
mod nest;
mod record;
mod scalar;
mod schedule;
mod simplify;

pub use executable::Executable;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/compiler.md")]
mod manual {}

/// How to get the text that this compiler takes.
const EXPORT: &str =
    r#"`jax.jit(f, keep_unused=True).lower(*args).compiler_ir("hlo").as_hlo_text(True)`"#;
