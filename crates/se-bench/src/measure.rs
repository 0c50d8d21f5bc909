//! The method: warm-up, interleaved rounds, and the median of the rounds' ratios.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use cpu_time::ProcessTime;

/// The name of our own subject.
pub const OURS: &str = "se";

/// One implementation of a case, set up and ready to run.
pub trait Subject {
    /// Does the operation `count` times, and returns when all of it is done.
    fn run(&mut self, count: usize) -> Result<()>;

    /// Checks the result of all the runs so far, which did `total` operations.
    fn check(&mut self, total: usize) -> Result<()>;

    /// Times [`run`](Self::run). A subject in another process reads its own clock instead.
    fn time(&mut self, count: usize) -> Result<Duration> {
        let start = Instant::now();
        self.run(count)?;
        Ok(start.elapsed())
    }

    /// Times are given for one of this many equal parts of an operation, such as a replay's kernels.
    fn parts(&self) -> usize {
        1
    }
}

/// Why a subject cannot be timed here. Any other error in setting one up fails the run.
#[derive(Clone, Debug)]
pub struct Absent(pub String);

impl fmt::Display for Absent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Absent {}

/// A subject's name, and the attempt to set it up.
pub type Entrant = (&'static str, Result<Box<dyn Subject>>);

pub fn boxed(subject: impl Subject + 'static) -> Result<Box<dyn Subject>> {
    Ok(Box::new(subject))
}

/// A row's headline or one of its variants.
pub struct Case {
    /// `row` or `row/variant`.
    pub name: String,
    /// The ratio to reach. Variants have none.
    pub target: Option<f64>,
    /// The operations in a round, where the row fixes that. Otherwise each subject fills a slice.
    pub count: Option<usize>,
    /// Sets the subjects up.
    pub entrants: Box<dyn Fn() -> Vec<Entrant>>,
}

/// How long to measure.
#[derive(Clone, Copy)]
pub struct Effort {
    pub rounds: usize,
    /// About how long a subject runs in each round.
    pub slice: Duration,
}

impl Effort {
    pub const FULL: Self = Self { rounds: 11, slice: Duration::from_millis(20) };
    pub const QUICK: Self = Self { rounds: 5, slice: Duration::from_millis(10) };
}

/// A subject's nanoseconds per operation in each round.
pub struct Times {
    pub subject: &'static str,
    pub rounds: Vec<f64>,
}

impl Times {
    pub fn median(&self) -> f64 {
        median(self.rounds.iter().copied())
    }
}

#[derive(Default)]
pub struct Comparison {
    pub times: Vec<Times>,
    pub absent: Vec<(&'static str, Absent)>,
}

impl Comparison {
    /// The median of [`ratios`](Self::ratios).
    pub fn ratio(&self) -> Option<f64> {
        self.ratios().map(median)
    }

    /// A peer's time over ours in each round, for the peer with the lowest median.
    pub fn ratios(&self) -> Option<Vec<f64>> {
        let ours = self.times.iter().find(|times| times.subject == OURS)?;
        let peers = self.times.iter().filter(|times| times.subject != OURS);
        let peer = peers.min_by(|a, b| a.median().total_cmp(&b.median()))?;
        Some(peer.rounds.iter().zip(&ours.rounds).map(|(peer, ours)| peer / ours).collect())
    }
}

struct Runner {
    name: &'static str,
    subject: Box<dyn Subject>,
    count: usize,
    total: usize,
    rounds: Vec<f64>,
}

impl Runner {
    fn time(&mut self) -> Result<Duration> {
        self.total += self.count;
        self.subject.time(self.count).context(self.name)
    }

    /// Runs until warm, and finds how many operations fill `slice`.
    fn warm_up(&mut self, fixed: Option<usize>, slice: Duration) -> Result<()> {
        // The first run compiles kernels and faults pages in, so its time says nothing.
        self.time()?;
        if let Some(count) = fixed {
            self.count = count;
            return self.time().map(drop);
        }
        loop {
            // The better of two, so that one stall cannot end the search early.
            let share = self.time()?.min(self.time()?).div_duration_f64(slice);
            if share >= 0.25 {
                self.count = (self.count as f64 / share).ceil() as usize;
                return Ok(());
            }
            self.count *= 4;
        }
    }
}

/// Sets a case's subjects up, times them in turn, and checks their results.
pub fn compare(case: &Case, effort: Effort) -> Result<Comparison> {
    let mut comparison = Comparison::default();
    let mut runners = Vec::new();
    for (name, subject) in (case.entrants)() {
        match subject.map_err(anyhow::Error::downcast) {
            Ok(subject) => {
                runners.push(Runner { name, subject, count: 1, total: 0, rounds: vec![] })
            }
            Err(Ok(absent)) => comparison.absent.push((name, absent)),
            Err(Err(error)) => return Err(error.context(name)),
        }
    }
    for runner in &mut runners {
        runner.warm_up(case.count, effort.slice)?;
    }
    for round in 0..effort.rounds {
        // Rotating the order keeps a subject from always holding the same place in a round.
        for turn in 0..runners.len() {
            let index = (round + turn) % runners.len();
            let runner = &mut runners[index];
            settle()?;
            let elapsed = runner.time()?;
            let parts = runner.count * runner.subject.parts();
            runner.rounds.push(elapsed.as_nanos() as f64 / parts as f64);
        }
    }
    for Runner { name, mut subject, total, rounds, .. } in runners {
        subject.check(total).with_context(|| format!("{name} gave a wrong result"))?;
        comparison.times.push(Times { subject: name, rounds });
    }
    Ok(comparison)
}

/// The share of one core that the whole process uses during `work`.
pub fn cpu_share(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let (wall, cpu) = (Instant::now(), ProcessTime::try_now()?);
    work()?;
    Ok(cpu.try_elapsed()?.div_duration_f64(wall.elapsed()))
}

/// The share of one core that the process uses while this thread sleeps.
pub fn cpu_share_asleep(window: Duration) -> Result<f64> {
    cpu_share(|| {
        std::thread::sleep(window);
        Ok(())
    })
}

/// Waits until no thread of this process spins, so that one subject cannot slow the next.
pub fn settle() -> Result<()> {
    // Longer than a usual scheduler tick, at which a running thread's time is counted.
    const WINDOW: Duration = Duration::from_millis(5);
    const TRIES: u32 = 1000;
    for _ in 0..TRIES {
        if cpu_share_asleep(WINDOW)? < 0.1 {
            return Ok(());
        }
    }
    bail!("a thread is still busy {:?} after the last subject finished", WINDOW * TRIES)
}

/// The median, or NaN of nothing.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        len => values[(len - 1) / 2].midpoint(values[len / 2]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Claims a fixed time per operation, and loses `lost` operations of each run.
    struct Fake {
        nanos: u64,
        lost: usize,
        done: usize,
    }

    fn fake(nanos: u64, lost: usize) -> Result<Box<dyn Subject>> {
        boxed(Fake { nanos, lost, done: 0 })
    }

    impl Subject for Fake {
        fn run(&mut self, count: usize) -> Result<()> {
            self.done += count - self.lost;
            Ok(())
        }

        fn check(&mut self, total: usize) -> Result<()> {
            anyhow::ensure!(self.done == total, "work was lost");
            Ok(())
        }

        fn time(&mut self, count: usize) -> Result<Duration> {
            self.run(count)?;
            Ok(Duration::from_nanos(self.nanos * count as u64))
        }
    }

    fn compared(entrants: fn() -> Vec<Entrant>) -> Result<Comparison> {
        let entrants = Box::new(entrants);
        let case = Case { name: "row".into(), target: None, count: None, entrants };
        // With no rounds, nothing waits for the threads of other tests to settle.
        compare(&case, Effort { rounds: 0, ..Effort::QUICK })
    }

    #[test]
    fn the_ratio_is_the_median_of_the_rounds_against_the_fastest_peer() {
        let times = [(OURS, [1.0, 2.0, 10.0]), ("slow", [50.0; 3]), ("fast", [4.0, 20.0, 10.0])];
        let times = times.map(|(subject, rounds)| Times { subject, rounds: rounds.into() });
        let comparison = Comparison { times: times.into(), absent: vec![] };
        assert_eq!(comparison.ratio(), Some(4.0));
    }

    #[test]
    fn an_absent_peer_is_reported_and_a_broken_one_fails() {
        let absent =
            compared(|| vec![(OURS, fake(5, 0)), ("peer", Err(Absent("no".into()).into()))]);
        let absent = absent.unwrap();
        assert_eq!((absent.absent[0].0, absent.ratio()), ("peer", None));
        assert!(compared(|| vec![("peer", Err(anyhow::anyhow!("broken")))]).is_err());
    }

    #[test]
    fn a_wrong_result_fails_and_names_its_subject() {
        let error = compared(|| vec![(OURS, fake(5, 0)), ("peer", fake(5, 1))]).err().unwrap();
        assert_eq!(error.to_string(), "peer gave a wrong result");
    }
}
