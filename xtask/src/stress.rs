//! `cargo xtask stress`.

use anyhow::Result;

use crate::report::{Row, conclude};
use crate::test::{SIMULATOR_SEED, suite};

/// Runs the random test on each back end in turn, with a new seed and number of threads each round,
/// until one fails or they have made enough operations.
pub fn run(short: bool) -> Result<()> {
    let (goal, steps) = if short { (200_000, 2_000) } else { (10_000_000, 10_000) };
    let test = |back_end: &str| {
        let mut command = suite(back_end);
        command.args((!short).then_some("--release"));
        command
    };
    let mut rows = Vec::from(["host", "cuda", "rocm"].map(Row::new));
    let (mut operations, mut seed) = (0, 0);
    while operations < goal && !rows.iter().any(Row::has_failed) {
        seed += 1;
        let threads = [4, 8, 2][seed % 3];
        for row in &mut rows {
            let (mut round, before) = (test(&row.name), row.passed());
            round.arg("random::many_threads").env("SE_RANDOM_SEED", seed.to_string());
            round.env("SE_RANDOM_THREADS", threads.to_string());
            round.env("SE_RANDOM_STEPS", steps.to_string());
            // With no device, the simulator's schedule changes too.
            if row.ran_on.starts_with("simulated") {
                round.env(SIMULATOR_SEED, seed.to_string());
            }
            row.run_tests(&mut round)?;
            operations += (row.passed() - before) * threads * steps;
        }
    }
    if !short {
        let mut large = Row::new("host, large feeds");
        large.run_tests(test("host").args(["large_feeds", "--", "--ignored"]))?;
        rows.push(large);
    }
    println!("\n{operations} random operations matched the model");
    conclude(&rows)
}
