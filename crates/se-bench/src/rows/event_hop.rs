//! Streams that wait for each other in turn. One hop is an event, a wait for it and a launch.

use crate::launch::{Api, Pattern, Work};
use crate::measure::Case;

pub fn cases() -> Vec<Case> {
    let ring = |streams| Work::new(Pattern::Ring(streams));
    let variants = [
        ("args-12", ring(2).buffers(12)),
        ("closure", ring(2).api(Api::Closure)),
        ("streams-8", ring(8)),
        ("streams-64", ring(64)),
    ];
    super::row("event-hop", 3.0, Work::entrants, ring(2), &variants)
}
