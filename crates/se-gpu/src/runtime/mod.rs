//! The core's back-end traits, implemented once over a vendor's [`driver`](crate::driver).
//!
//! A launch on a stream that nothing holds is two driver calls: bind the context, and launch. Progress
//! is learnt from markers, which are events recorded now and then. The driver never calls us: callbacks
//! run on our own threads, while the commands behind them wait in a queue on the host.

mod backend;
mod background;
mod device;
mod gpu;
mod markers;
mod module;
mod monitor;
mod op;
mod parameters;
mod plan;
mod resource;
pub mod routine;
mod stream;
mod timer;
mod times;

pub use backend::GpuBackend;
