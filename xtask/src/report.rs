//! Counting tests from their runners' output, and the table of results.

use std::fmt;
use std::process::Command;

use anyhow::Result;

use crate::process::tee;

/// The results of one command, or of several.
#[derive(Default)]
pub struct Row {
    pub name: String,
    /// `hardware NAME` or `simulated NAME`, from a conformance run's `device:` line.
    pub ran_on: String,
    /// Passed, failed and skipped.
    counts: [usize; 3],
}

impl Row {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Runs tests, and adds their results.
    pub fn run_tests(&mut self, command: &mut Command) -> Result<()> {
        let before = self.counts;
        let succeeded = tee(command, |line| self.note(line))?;
        self.close_run(before, succeeded);
        Ok(())
    }

    /// Runs a command that is itself one test.
    pub fn run_check(&mut self, command: &mut Command) -> Result<()> {
        let succeeded = tee(command, |_| {})?;
        self.counts[usize::from(!succeeded)] += 1;
        Ok(())
    }

    /// Adds the outcome of one check, and shows its error.
    pub fn with_check(mut self, outcome: Result<()>) -> Self {
        if let Err(error) = &outcome {
            eprintln!("{} failed: {error:#}", self.name);
        }
        self.counts[usize::from(outcome.is_err())] += 1;
        self
    }

    pub fn passed(&self) -> usize {
        self.counts[0]
    }

    pub fn has_failed(&self) -> bool {
        self.counts[1] > 0
    }

    fn note(&mut self, line: &str) {
        if let Some(device) = line.strip_prefix("device: ") {
            self.ran_on = device.into();
        } else if let Some(result) = line.strip_prefix("test result: ") {
            for (count, word) in self.counts.iter_mut().zip([" passed;", " failed;", " ignored;"]) {
                let number = result.split_once(word).and_then(|(text, _)| text.rsplit(' ').next());
                *count += number.and_then(|number| number.parse().ok()).unwrap_or(0);
            }
        }
    }

    /// A run that did not build, crashed, or passed no test counts as one failure.
    fn close_run(&mut self, [passed, failed, _]: [usize; 3], succeeded: bool) {
        if self.counts[1] == failed && (!succeeded || self.counts[0] == passed) {
            self.counts[1] += 1;
        }
    }
}

/// Prints the table with the totals as the very last line, and exits with the verdict.
pub fn conclude(rows: &[Row]) -> ! {
    println!("\n{}", Table(rows));
    std::process::exit(rows.iter().any(Row::has_failed).into())
}

struct Table<'a>(&'a [Row]);

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading =
            ("back end or suite", "ran on", ["passed", "failed", "skipped"].map(From::from));
        let rows =
            self.0.iter().map(|row| (&*row.name, &*row.ran_on, row.counts.map(|n| n.to_string())));
        let lines: Vec<_> = [heading].into_iter().chain(rows).collect();
        let names = lines.iter().map(|line| line.0.len()).max().unwrap_or(0);
        let devices = lines.iter().map(|line| line.1.len()).max().unwrap_or(0);
        for (name, ran_on, [passed, failed, skipped]) in lines {
            writeln!(
                f,
                "{name:names$}  {ran_on:devices$}  {passed:>6}  {failed:>6}  {skipped:>7}"
            )?;
        }
        let [passed, failed, skipped] =
            [0, 1, 2].map(|column| self.0.iter().map(|row| row.counts[column]).sum::<usize>());
        write!(f, "\n{passed} passed, {failed} failed, {skipped} skipped")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row_of(output: &str, succeeded: bool) -> Row {
        let mut row = Row::new("cuda");
        output.lines().for_each(|line| row.note(line));
        row.close_run([0; 3], succeeded);
        row
    }

    #[test]
    fn results_of_several_runners_add_up_in_the_table() {
        let output = "device: simulated H100\n\
            test result: ok. 12 passed; 0 failed; 3 ignored; 0 measured; 7 filtered out\n\
            test result: FAILED. 1 passed; 2 failed; 0 ignored; 0 measured; 0 filtered out";
        assert_eq!(
            Table(&[row_of(output, false)]).to_string(),
            "back end or suite  ran on          passed  failed  skipped\n\
             cuda               simulated H100      13       2        3\n\n\
             13 passed, 2 failed, 3 skipped"
        );
    }

    #[test]
    fn a_crash_or_a_run_of_no_tests_is_a_failure() {
        let result = |passed| format!("test result: ok. {passed} passed; 0 failed; 1 ignored;");
        assert_eq!(row_of(&result(5), true).counts, [5, 0, 1]);
        assert_eq!(row_of(&result(5), false).counts, [5, 1, 1]);
        assert_eq!(row_of(&result(0), true).counts, [0, 1, 1]);
        assert!(row_of("", true).has_failed());
    }
}
