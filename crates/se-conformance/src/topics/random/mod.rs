//! Random work from many threads on many streams, against a sequential model.
//!
//! Each buffer has a model of its contents under the same lock, so the model changes in the order
//! that work is enqueued, and the runtime must give the result of that order. Work that is meant to
//! fail goes to a stream of its own. The shared streams must therefore never fail, whatever poisoned
//! memory they overwrite or reuse.

mod actor;
mod feeds;
mod libraries;
mod program;
mod slot;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{RecvTimeoutError, channel};

use anyhow::{Context, ensure};
use fastrand::Rng;
use parking_lot::{Mutex, RwLock};
use se_core::{Event, Stream};

use self::actor::Actor;
use self::feeds::Feeds;
use self::libraries::Libraries;
use self::program::Program;
use self::slot::Slot;
use crate::rig::Rig;
use crate::runner::cases;
use crate::support::*;

const STREAMS: usize = 5;
const BUFFERS: usize = 12;
/// The bytes of the largest buffer that a thread holds for one step.
const HOG: usize = 96 << 10;
/// More than all other buffers can need at once, though less than the pool would like to cache.
const REST: usize = 320 << 10;

struct World {
    /// Replaced now and then, which drops kernels and their module while launches are pending.
    rig: Mutex<Option<Arc<Rig>>>,
    /// Likewise for command buffers, while submissions are pending.
    programs: [Mutex<Option<Arc<Program>>>; Program::KINDS],
    feeds: Mutex<Feeds>,
    libraries: Libraries,
    /// The executor's memory limit.
    limit: usize,
    streams: Vec<Mutex<Stream>>,
    slots: Vec<RwLock<Slot>>,
    /// A recent event, and a flag that a callback before it sets.
    milestone: Mutex<(Event, Arc<AtomicBool>)>,
    tokens: Tokens,
    steps_done: AtomicUsize,
}

fn simulate(rig: &Rig, world: &World, seed: usize, threads: usize, steps: usize) -> Outcome {
    on_threads(threads, |thread| {
        let mut actor = Actor::new(rig, world, ((seed as u64) << 16) + thread as u64);
        for step in 0..steps {
            actor.step().with_context(|| format!("thread {thread}, step {step}"))?;
            world.steps_done.fetch_add(1, SeqCst);
        }
        actor.check_snapshots()
    })?;
    world.feeds.lock().drain()?;
    for slot in world.slots.iter().map(RwLock::read) {
        slot.check(rig.executor.download(&slot.buffer))?;
    }
    world.streams.iter().try_for_each(|stream| stream.lock().synchronize())?;
    // Each call reports one of the streams that were failed on purpose.
    while let Err(error) = rig.executor.synchronize() {
        ensure!(error.to_string().contains(INJECTED), error);
    }
    ensure!(world.tokens.live() == 0, "a callback was never dropped");
    Ok(())
}

/// Simulates on another thread, so that this one can report a run that has stopped making steps.
fn run(rig: &Rig, threads: usize) -> Outcome {
    let (seed, steps) = (setting("SE_RANDOM_SEED", 1)?, setting("SE_RANDOM_STEPS", 1500)?);
    let (limit, mut random) = (REST + threads * HOG, Rng::with_seed(seed as u64));
    let rig = rig.open(0, &rig.harness().options().memory_limit(limit))?;
    let (executor, streams) = (rig.executor.clone(), rig.streams::<STREAMS>()?);
    let slots = (0..BUFFERS).map(|_| Slot::new(&streams[0], &mut random).map(RwLock::new));
    let world = Arc::new(World {
        rig: Mutex::default(),
        programs: Default::default(),
        feeds: Mutex::new(Feeds::of(&executor)?),
        libraries: Libraries::of(&executor)?,
        limit,
        slots: slots.collect::<Outcome<_>>()?,
        streams: streams.into_iter().map(Mutex::new).collect(),
        milestone: Mutex::new((Event::new(), Arc::new(AtomicBool::new(true)))),
        tokens: Tokens::default(),
        steps_done: AtomicUsize::new(0),
    });
    let ((report, outcome), theirs) = (channel(), world.clone());
    let thread =
        std::thread::spawn(move || report.send(simulate(&rig, &theirs, seed, threads, steps)));
    let mut done = 0;
    let outcome = loop {
        match outcome.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) if done < world.steps_done.load(SeqCst) => {
                done = world.steps_done.load(SeqCst);
            }
            other => break other.context("it hangs or has panicked"),
        }
    };
    outcome.flatten().with_context(|| format!("with SE_RANDOM_SEED={seed}"))?;
    drop((thread.join(), world));
    executor.trim();
    let stats = executor.pool_stats();
    ensure!((stats.in_use, stats.cached) == (0, 0), "memory is left over: {stats:?}");
    Ok(())
}

cases!(
    fn one_thread_on_many_streams_matches_the_model(rig: &Rig) {
        run(rig, 1)?;
    }

    fn many_threads_on_many_streams_match_the_model(rig: &Rig) {
        run(rig, setting("SE_RANDOM_THREADS", 4)?)?;
    }
);
