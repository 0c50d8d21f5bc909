//! A chain of launches of many empty groups.

use crate::launch::{Api, Pattern, Work};
use crate::measure::Case;

pub fn cases() -> Vec<Case> {
    let grid = |x, y| Work::new(Pattern::Chain).grid(x, y);
    let variants = [
        ("7", grid(7, 1)),
        ("1000", grid(1000, 1)),
        ("100003", grid(100_003, 1)),
        ("8x8", grid(8, 8)),
        ("3x341", grid(3, 341)),
        ("closure", grid(64, 1).api(Api::Closure)),
    ];
    super::row("grid-64", 2.5, Work::entrants, grid(64, 1), &variants)
}
