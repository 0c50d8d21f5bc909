//! Who uses what, and until when: the mechanism behind ordering, deferred frees and failure.

#[cfg(all(test, se_loom))]
mod loom_tests;
pub(crate) mod reclaim;
mod slots;
pub(crate) mod stamp;
pub mod sync;
pub(crate) mod timeline;
pub(crate) mod usage;
