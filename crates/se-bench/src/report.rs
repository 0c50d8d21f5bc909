//! Prints results as they come, and keeps the medians for `--json`.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::costs::{Cost, Finding};
use crate::measure::{Case, Comparison, OURS};

/// A variant with a lower ratio than this is pointed out.
const BEHIND: f64 = 0.9;

#[derive(Serialize)]
struct Record {
    row: String,
    subject: &'static str,
    median_ns: f64,
}

#[derive(Default)]
pub struct Report {
    /// The ratio of each row that has a target.
    pub headlines: Vec<(String, f64)>,
    records: Vec<Record>,
    absent: BTreeMap<&'static str, String>,
    met: usize,
    unmeasured: usize,
    missed: Vec<String>,
    printed_case: bool,
    printed_cost: bool,
}

impl Report {
    pub fn case(&mut self, case: &Case, comparison: &Comparison) {
        if !std::mem::replace(&mut self.printed_case, true) {
            println!(
                "{:<26} {:>8}  {:<14} {:<13} median time per operation",
                "row", "ratio", "rounds", "target"
            );
        }
        if let Some((_, reason)) = comparison.absent.iter().find(|(name, _)| *name == OURS) {
            self.unmeasured += usize::from(case.target.is_some());
            return println!("{:<26} not measured: {reason}", case.name);
        }
        let ratio = comparison.ratio();
        self.headlines.extend(case.target.and(ratio).map(|ratio| (case.name.clone(), ratio)));
        let verdict = match (case.target, ratio) {
            (Some(target), ratio) => {
                format!("{target}x {}", self.judge(&case.name, ratio.map(|ratio| ratio >= target)))
            }
            (None, Some(ratio)) if ratio < BEHIND => "behind".into(),
            (None, _) => String::new(),
        };
        let ratio = ratio.map_or("-".into(), |ratio| format!("{ratio:.2}x"));
        let subjects = self.subjects(&case.name, comparison);
        let range = comparison.ratios().map_or(String::new(), |ratios| {
            let end = |pick: fn(f64, f64) -> f64| ratios.iter().copied().fold(f64::NAN, pick);
            format!("{:.2}-{:.2}", end(f64::min), end(f64::max))
        });
        println!("{:<26} {ratio:>8}  {range:<14} {verdict:<13} {subjects}", case.name);
    }

    pub fn cost(&mut self, cost: &Cost, finding: &Finding) {
        if !std::mem::replace(&mut self.printed_cost, true) {
            println!("\n{:<26} {:>10}  limit", "cost", "measured");
        }
        let verdict = format!("{} {}", finding.limit, self.judge(cost.name, finding.met));
        let subjects = self.subjects(cost.name, &finding.times) + &finding.note;
        let details = if subjects.is_empty() { subjects } else { format!(": {subjects}") };
        println!("{:<26} {:>10}  {verdict:<22} {}{details}", cost.name, finding.value, cost.what);
    }

    pub fn summary(&self) {
        println!("\n{} of {} targets met", self.met, self.met + self.missed.len());
        if !self.missed.is_empty() {
            println!("missed: {}", self.missed.join(", "));
        }
        if self.unmeasured > 0 {
            println!("{} more were not measured", self.unmeasured);
        }
        for (peer, reason) in &self.absent {
            println!("{peer} is absent, and no ratio counts it: {reason} (see --install-peers)");
        }
    }

    pub fn write_json(&self, mut file: impl Write) -> Result<()> {
        Ok(writeln!(file, "{}", serde_json::to_string_pretty(&self.records)?)?)
    }

    fn judge(&mut self, name: &str, met: Option<bool>) -> &'static str {
        match met {
            Some(true) => {
                self.met += 1;
                "met"
            }
            Some(false) => {
                self.missed.push(name.into());
                "MISSED"
            }
            None => "no peer",
        }
    }

    /// Records each subject's median, and lists them.
    fn subjects(&mut self, row: &str, comparison: &Comparison) -> String {
        let mut parts = Vec::new();
        for times in &comparison.times {
            let (subject, median_ns) = (times.subject, times.median());
            parts.push(format!("{subject} {}", nanos(median_ns)));
            self.records.push(Record { row: row.into(), subject, median_ns });
        }
        for (peer, reason) in &comparison.absent {
            parts.push(format!("{peer} absent"));
            self.absent.insert(peer, reason.to_string());
        }
        parts.join(", ")
    }
}

/// Nanoseconds in the unit that suits them.
pub fn nanos(value: f64) -> String {
    if value < 1e3 {
        return format!("{value:.1}ns");
    }
    format!("{:.2?}", Duration::from_nanos(value as u64))
}
