//! What this project's other crates and exported macros need, and nobody else. It can change in any
//! release, which is why they require exactly their own version of this crate.

pub use inventory;

pub use crate::command_buffer::dependencies::dependencies;
pub use crate::host::call_list::CallList;
pub use crate::host::float_mode::float_mode_is_default;
pub use crate::track::sync::atomic;
