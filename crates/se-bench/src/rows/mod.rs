//! The rows. Each file gives one row's headline case, its target and its untuned variants.

mod alloc;
mod copy;
mod enqueue;
mod event_hop;
mod gpu;
mod grid;
mod hlo;
mod infeed;
mod libraries;
mod operations;
mod relayout;
mod replay;
mod round_trip;
mod saxpy;

use crate::device::Device;
use crate::measure::{Case, Entrant};

const ALL: &[fn() -> Vec<Case>] = &[
    enqueue::cases,
    round_trip::cases,
    event_hop::cases,
    grid::cases,
    saxpy::in_cache,
    saxpy::in_memory,
    alloc::cases,
    copy::cases,
    replay::cases,
    relayout::cases,
    infeed::cases,
    || libraries::cases(Device::Host),
    || hlo::cases(Device::Host),
    operations::cases,
    gpu::cases,
    || libraries::cases(Device::Cuda),
    || hlo::cases(Device::Cuda),
];

/// Every case, in the order of the report. Nothing is set up until one is run.
pub fn cases() -> Vec<Case> {
    ALL.iter().flat_map(|row| row()).collect()
}

/// A row whose cases differ in a parameter, from which `entrants` sets the subjects up.
pub fn row<P: Copy + 'static>(
    name: &str,
    target: f64,
    entrants: impl Fn(P) -> Vec<Entrant> + Copy + 'static,
    headline: P,
    variants: &[(&str, P)],
) -> Vec<Case> {
    let case = |name, target, parameter| Case {
        name,
        target,
        count: None,
        entrants: Box::new(move || entrants(parameter)),
    };
    let variants = variants.iter().map(|&(variant, p)| case(format!("{name}/{variant}"), None, p));
    [case(name.into(), Some(target), headline)].into_iter().chain(variants).collect()
}
