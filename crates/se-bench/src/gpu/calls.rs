//! Driver calls per launch. Only the simulator can count them, so a child process runs on it.

use std::collections::BTreeMap;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use se_sim_driver::Simulator;

use super::Contender;
use super::jobs::Launches;
use crate::costs::Finding;
use crate::measure::{Effort, OURS};

const LAUNCHES: usize = 20_000;
const LIMIT: f64 = 2.05;

pub fn cost(_: Effort) -> Result<Finding> {
    let mut child = se_sim_driver::command(std::env::current_exe()?)?;
    let output = child.arg("--count-driver-calls").stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the run on the simulator ended with {}", output.status);
    let mut counts: BTreeMap<String, f64> = serde_json::from_slice(&output.stdout)?;
    let ours = counts.remove(OURS).context("our calls were not counted")?;
    let peers: Vec<_> = counts.iter().map(|(name, calls)| format!("{name} {calls:.2}")).collect();
    let finding = Finding::at_most(LIMIT, ours, |calls| format!("{calls:.2}"));
    Ok(Finding { note: peers.join(", "), ..finding })
}

/// The child's part: prints each subject's calls per launch, from all threads, as JSON.
pub fn count() -> Result<()> {
    let sim = Simulator::loaded().context("the simulator is not on the loader's path")?;
    let mut counts = BTreeMap::new();
    for contender in Contender::ALL {
        let mut subject = contender.subject(Launches::CHAIN)?;
        subject.run(LAUNCHES / 10)?;
        let before = sim.calls();
        subject.run(LAUNCHES)?;
        counts.insert(contender.name(), (sim.calls() - before) as f64 / LAUNCHES as f64);
        subject.check(LAUNCHES / 10 + LAUNCHES).context(contender.name())?;
    }
    println!("{}", serde_json::to_string(&counts)?);
    Ok(())
}
