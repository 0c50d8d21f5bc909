//! The simulator, through the C calls that a back end makes. Every test has a process of its own.

#![cfg(target_os = "linux")]

#[macro_use]
mod gpu;

mod control;
mod images;
mod kernels;
mod memory;
mod streams;
