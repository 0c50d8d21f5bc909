//! Kernels that run on the CPU: the C ABI, and functions that can be called with no stream.
//!
//! The ABI is XLA:CPU's, so the kernels that it compiles run unchanged. In C:
//!
//! ```c
//! struct dim3 { uint64_t x, y, z; };
//! struct arg { void *data; size_t bytes; };
//! struct frame { const struct dim3 *groups, *id; size_t arg_count; const struct arg *args; };
//!
//! /* Called once for each group. Returns null, or anything else for failure. */
//! const void *kernel(const struct frame *frame);
//! ```
//!
//! A scalar is an argument that points at its bytes.

mod abi;
pub(crate) mod call_list;
pub(crate) mod float_mode;
mod function;
pub(crate) mod kernel;
pub(crate) mod parts;

pub use abi::{CallFrame, KernelArg, KernelFn, KernelStatus};
pub use function::HostFunction;
pub use kernel::{HostParam, HostSignature};
