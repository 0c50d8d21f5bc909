//! Who uses what, and until when: the mechanism behind ordering, deferred frees and failure.

pub(crate) mod reclaim;
pub(crate) mod stamp;
pub mod sync;
pub(crate) mod timeline;
pub(crate) mod usage;
