//! A simulated CUDA and HIP driver, for testing GPU code on a machine with no GPU.
//!
//! The crate builds two things. `libse_sim_driver.so` exports the vendors' C calls, and a program
//! finds it through a [folder of links](link_folder) that carry the vendors' file names. The Rust
//! API on this page is a remote control for that library: it holds no state of its own, so a test
//! always sees the instance that the code under test is calling.
//!
//! ```no_run
//! // In a `#[test]`: runs the closure in a child process that has the simulator as its driver.
//! se_sim_driver::isolated(|sim| {
//!     sim.fail(se_sim_driver::Failure::of("cuMemAlloc"));
//!     // ... use the CUDA back end, and expect an error ...
//!     assert_eq!(sim.live_objects(), []);
//! });
//! ```
//!
//! A broken rule is a [`Violation`]. It is printed at once, and a process that ends with one that
//! no test [took](Simulator::take_violations) exits with [`VIOLATION_EXIT_STATUS`].
//! `docs/simulator.md` lists the rules, and what a simulated pass cannot prove.

#![cfg(target_os = "linux")]

mod api;
mod control;
mod error;
mod host;
mod image;
mod ledger;
mod lex;
mod math;
mod model;
mod rtc;
mod settings;
mod vendor;

pub use control::{Simulator, built_library, choose_device, command, isolated, link_folder, rerun};
pub use ledger::{Failure, Rule, VIOLATION_EXIT_STATUS, Violation};
pub use model::{LiveObject, ObjectKind};
pub use vendor::Vendor;
