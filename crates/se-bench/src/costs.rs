//! The costs that could be traded for the rows' speed, each with its limit.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use se_platform::HostKernel;

use crate::allocations;
use crate::gpu::calls;
use crate::launch::ours::{self, Ours, Program};
use crate::launch::{Driver, Pattern, Work, pocl};
use crate::measure::{
    Case, Comparison, Effort, OURS, Subject, Times, boxed, compare, cpu_share, cpu_share_asleep,
    settle,
};
use crate::opencl::{Pocl, THREADED};
use crate::report::nanos;

pub struct Cost {
    pub name: &'static str,
    pub what: &'static str,
    pub measure: fn(Effort) -> Result<Finding>,
}

pub const ALL: [Cost; 8] = [
    Cost { name: "costs/idle-cpu", what: "share of a core, idle", measure: idle_cpu },
    Cost { name: "costs/trickle-cpu", what: "at one launch per millisecond", measure: trickle_cpu },
    Cost { name: "costs/start", what: "enqueue to start, nobody waiting", measure: start_latency },
    Cost { name: "costs/cold-round-trip", what: "after 2 ms idle", measure: cold_round_trip },
    Cost { name: "costs/allocations", what: "per warm launch", measure: heap_allocations },
    Cost { name: "costs/sharing", what: "two threads, one kernel and inputs", measure: sharing },
    Cost { name: "costs/memory", what: "growth over ten million launches", measure: memory_growth },
    Cost { name: "costs/driver-calls", what: "per CUDA launch, simulated", measure: calls::cost },
];

pub struct Finding {
    pub value: String,
    pub limit: String,
    /// `None` where the limit is an absent peer's time.
    pub met: Option<bool>,
    /// The times behind the value, if it comes from times.
    pub times: Comparison,
    /// The peers' values, if it does not.
    pub note: String,
}

impl Finding {
    pub fn at_most(limit: f64, value: f64, show: fn(f64) -> String) -> Self {
        let met = Some(value <= limit);
        Self {
            value: show(value),
            limit: show(limit),
            met,
            times: Comparison::default(),
            note: String::new(),
        }
    }
}

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

fn program(pattern: Pattern) -> Result<Arc<Program>> {
    let work = Work::new(pattern);
    Program::new(work, &work.kernel.inputs())
}

/// Gives `measure` a warm stream, on which it must make `launches` launches, and checks them.
fn on_warm_stream<T>(
    pattern: Pattern,
    launches: usize,
    measure: impl FnOnce(&mut Driver<Ours>) -> Result<T>,
) -> Result<T> {
    const WARM_UP: usize = 100_000;
    let mut driver = program(pattern)?.driver()?;
    settle()?;
    driver.run(WARM_UP)?;
    let value = measure(&mut driver)?;
    driver.check(WARM_UP + launches)?;
    Ok(value)
}

/// How long a cost that is a rate is watched: half a second, or about two in a full run.
fn window(effort: Effort) -> Duration {
    effort.slice * 10 * effort.rounds as u32
}

fn idle_cpu(effort: Effort) -> Result<Finding> {
    let share = on_warm_stream(Pattern::Chain, 0, |_| cpu_share_asleep(window(effort)))?;
    Ok(Finding::at_most(0.01, share, percent))
}

/// The share includes this thread's own sleeping and waking.
fn trickle_cpu(effort: Effort) -> Result<Finding> {
    let launches = window(effort).as_millis() as u64;
    let share = on_warm_stream(Pattern::Chain, launches as usize, |driver| {
        let start = Instant::now();
        cpu_share(|| {
            (1..=launches).try_for_each(|tick| {
                thread::sleep(Duration::from_millis(tick).saturating_sub(start.elapsed()));
                driver.launch()
            })
        })
    })?;
    Ok(Finding::at_most(0.25, share, percent))
}

/// Each launch comes from 0 to 49 us after the last one ran. This thread only watches memory, so a
/// worker has to find the launch.
fn start_latency(effort: Effort) -> Result<Finding> {
    const PATIENCE_NS: u64 = 5_000_000_000;
    let (executor, epoch, started) =
        (ours::executor()?, Instant::now(), Arc::new(AtomicU64::new(0)));
    let now = move || epoch.elapsed().as_nanos() as u64;
    let stamp = started.clone();
    let kernel =
        HostKernel::<()>::new(&executor, "stamp", move |_, ()| stamp.store(now(), Relaxed))?;
    let stream = executor.stream()?;
    settle()?;
    let sample = |index: u64| {
        let last = started.swap(0, Relaxed);
        while now() < last + index % 50 * 1000 {
            std::hint::spin_loop();
        }
        let enqueued = now();
        stream.run(&kernel, 1, ())?;
        while started.load(Relaxed) == 0 {
            ensure!(now() - enqueued < PATIENCE_NS, "a launch that nobody waits for never started");
            std::hint::spin_loop();
        }
        Ok(started.load(Relaxed).saturating_sub(enqueued) as f64)
    };
    let rounds = (0..200 * effort.rounds as u64).map(sample).collect::<Result<_>>()?;
    stream.synchronize()?;
    let times = Times { subject: OURS, rounds };
    let finding = Finding::at_most(10_000.0, times.median(), nanos);
    Ok(Finding { times: Comparison { times: vec![times], absent: vec![] }, ..finding })
}

/// Times each operation of a subject alone, after a pause.
struct Cold(Box<dyn Subject>);

impl Subject for Cold {
    fn run(&mut self, count: usize) -> Result<()> {
        self.0.run(count)
    }

    fn check(&mut self, total: usize) -> Result<()> {
        self.0.check(total)
    }

    fn time(&mut self, count: usize) -> Result<Duration> {
        let one = |_| {
            thread::sleep(Duration::from_millis(2));
            self.0.time(1)
        };
        (0..count).map(one).sum()
    }
}

/// Our time over that of the one peer, which may be absent.
fn against_peer(limit: f64, case: &Case, effort: Effort) -> Result<Finding> {
    // These times depend on where threads wake, so they vary more than a row's.
    let times = compare(case, Effort { rounds: 3 * effort.rounds, ..effort })?;
    let ratio = times.ratio().map(|ratio| 1.0 / ratio);
    let value = ratio.map_or("-".into(), |ratio| format!("{ratio:.2}x"));
    Ok(Finding {
        value,
        limit: format!("{limit}x"),
        met: ratio.map(|ratio| ratio <= limit),
        times,
        note: String::new(),
    })
}

fn cold_round_trip(effort: Effort) -> Result<Finding> {
    let entrants = Box::new(|| {
        let work = Work::new(Pattern::Batches(1));
        let inputs = work.kernel.inputs();
        let peer = Pocl::open(THREADED).and_then(|pocl| pocl::subject(&pocl, work, &inputs));
        [(OURS, ours::subject(work, &inputs)), (THREADED, peer)]
            .map(|(name, subject)| (name, subject.and_then(|subject| boxed(Cold(subject)))))
            .into()
    });
    let case = Case { name: String::new(), target: None, count: Some(5), entrants };
    against_peer(1.0, &case, effort)
}

/// The worst of a chain, round trips and event hops.
fn heap_allocations(_: Effort) -> Result<Finding> {
    const LAUNCHES: usize = 100_000;
    let mut most = 0;
    for pattern in [Pattern::Chain, Pattern::Batches(1), Pattern::Ring(2)] {
        let count = |driver: &mut Driver<Ours>| allocations::during(|| driver.run(LAUNCHES));
        most = most.max(on_warm_stream(pattern, LAUNCHES, count)?);
    }
    Ok(Finding::at_most(0.01, most as f64 / LAUNCHES as f64, |value| format!("{value:.5}")))
}

/// Two threads that each launch on a stream of their own.
struct Pair([Driver<Ours>; 2]);

impl Pair {
    fn subject(shared: bool) -> Result<Box<dyn Subject>> {
        let first = program(Pattern::Chain)?;
        let second = if shared { first.clone() } else { program(Pattern::Chain)? };
        boxed(Self([first.driver()?, second.driver()?]))
    }
}

impl Subject for Pair {
    fn run(&mut self, count: usize) -> Result<()> {
        let ([first, second], barrier) = (&mut self.0, Barrier::new(2));
        let run = |driver: &mut Driver<Ours>| {
            barrier.wait();
            driver.run(count)
        };
        thread::scope(|scope| {
            let other = scope.spawn(|| run(second));
            run(first).and(other.join().map_err(|_| anyhow!("the second thread panicked"))?)
        })
    }

    fn check(&mut self, total: usize) -> Result<()> {
        self.0.iter_mut().try_for_each(|driver| driver.check(total))
    }
}

fn sharing(effort: Effort) -> Result<Finding> {
    let entrants =
        Box::new(|| vec![(OURS, Pair::subject(true)), ("se-unshared", Pair::subject(false))]);
    let case = Case { name: String::new(), target: None, count: Some(200_000), entrants };
    against_peer(1.3, &case, effort)
}

/// Nothing waits until the end, so a queue that grew without bound would show. "Flat" is taken as
/// 1 MiB, a tenth of a byte for each launch.
fn memory_growth(_: Effort) -> Result<Finding> {
    const STEPS: usize = 100;
    const STEP: usize = 100_000;
    let resident = || {
        let stats = memory_stats::memory_stats().context("resident memory cannot be read here")?;
        anyhow::Ok(stats.physical_mem)
    };
    let growth = on_warm_stream(Pattern::Chain, STEPS * STEP, |driver| {
        let before = resident()?;
        let mut peak = before;
        for _ in 0..STEPS {
            (0..STEP).try_for_each(|_| driver.launch())?;
            peak = peak.max(resident()?);
        }
        Ok(peak - before)
    })?;
    Ok(Finding::at_most(1024.0, growth as f64 / 1024.0, |kib| format!("{kib:.0} KiB")))
}
