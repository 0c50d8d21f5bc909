//! Random work from many threads on many streams, against a sequential model.
//!
//! Each buffer has a model of its contents under the same lock, so the model changes in the order
//! that work is enqueued, and the runtime must give the result of that order. Work that is meant to
//! fail goes to a stream of its own. The shared streams must therefore never fail, whatever poisoned
//! memory they overwrite or reuse.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, ensure};
use fastrand::Rng;
use parking_lot::{Mutex, RwLock};
use se_core::{Buffer, Event, HostBuffer, Stream};

use crate::rig::{Rig, advanced};
use crate::runner::cases;
use crate::support::*;

const STREAMS: usize = 5;
const BUFFERS: usize = 12;

struct Slot {
    buffer: Buffer<u32>,
    /// `None` is poison.
    model: Option<Vec<u32>>,
}

impl Slot {
    fn check(&self, read: se_core::Result<Vec<u32>>) -> Outcome {
        match (&self.model, read) {
            (Some(model), read) => ensure!(*model == read?, "a buffer differs from its model"),
            (None, Ok(_)) => anyhow::bail!("a poisoned buffer was read"),
            (None, Err(error)) => ensure!(error.to_string().contains(INJECTED), error),
        }
        Ok(())
    }

    /// Notes that `values` replace `range`, which is all of the buffer if that is poisoned.
    fn replace(&mut self, range: Range<usize>, values: &[u32]) {
        self.model.get_or_insert_with(|| values.to_vec())[range].copy_from_slice(values);
    }
}

struct World {
    /// Replaced now and then, which drops kernels and their module while launches are pending.
    rig: Mutex<Option<Arc<Rig>>>,
    streams: Vec<Mutex<Stream>>,
    slots: Vec<RwLock<Slot>>,
    /// A recent event, and a flag that a callback before it sets.
    milestone: Mutex<(Event, Arc<AtomicBool>)>,
    tokens: Tokens,
    steps_done: AtomicUsize,
}

struct Actor<'a> {
    base: &'a Rig,
    world: &'a World,
    random: Rng,
    /// Copies to the host that are in flight, with what they must deliver.
    snapshots: Vec<(HostBuffer<u32>, Vec<u32>)>,
}

impl Actor<'_> {
    fn step(&mut self) -> Outcome {
        let shared = self.world.streams[self.random.usize(..STREAMS)].lock().clone();
        let stream = &if self.random.u8(..10) == 0 { shared.sub_stream()? } else { shared };
        let first = self.random.usize(..BUFFERS);
        let second = (first + self.random.usize(1..BUFFERS)) % BUFFERS;
        let slots = &self.world.slots;
        match self.random.u8(..100) {
            0..35 => {
                let (src, mut dst) =
                    in_order(first < second, || slots[first].read(), || slots[second].write());
                self.combine(stream, &src, &mut dst)
            }
            35..60 => self.write(stream, &mut slots[first].write()),
            60..70 => self.read(stream, &slots[first].read()),
            70..76 => {
                *slots[first].write() = new_slot(stream, &mut self.random)?;
                Ok(())
            }
            76..79 => {
                let (mut whole, mut rest) =
                    in_order(first < second, || slots[first].write(), || slots[second].write());
                self.split(&mut whole, &mut rest)
            }
            79..82 => {
                let slot = &mut *slots[first].write();
                let (range, rig) = (self.range(slot.buffer.len()), self.rig()?);
                slot.model = None;
                self.doomed(stream, true, |doomed| {
                    rig.advance(doomed, 1, slot.buffer.slice_mut(range)?)
                })
            }
            82..87 => self.pause(stream),
            87..96 => self.wait(stream),
            96..98 => {
                let fresh = self.base.executor.stream()?;
                *self.world.streams[self.random.usize(..STREAMS)].lock() = fresh;
                Ok(())
            }
            98 => {
                self.base.executor.trim();
                Ok(())
            }
            _ => {
                drop(self.world.rig.lock().take());
                Ok(())
            }
        }
    }

    fn rig(&self) -> Outcome<Arc<Rig>> {
        Ok(match &mut *self.world.rig.lock() {
            Some(rig) => rig.clone(),
            vacant => vacant.insert(Arc::new(self.base.with_other_module()?)).clone(),
        })
    }

    /// All of `0..len`, or some of it, but never nothing.
    fn range(&mut self, len: usize) -> Range<usize> {
        let start = self.random.usize(..len);
        if self.random.bool() { 0..len } else { start..self.random.usize(start + 1..=len) }
    }

    /// Enqueues `work` on a stream of its own, which is failed first or else by the work itself.
    fn doomed(
        &mut self,
        parent: &Stream,
        inject: bool,
        work: impl FnOnce(&Stream) -> se_core::Result<()>,
    ) -> Outcome {
        let borrowed = self.random.bool();
        let stream = if borrowed { parent.sub_stream()? } else { self.base.executor.stream()? };
        let hold = Hold::on(&stream)?;
        work(&stream)?;
        if inject {
            hold.fail()
        } else {
            hold.release()
        }
        // Returned before its failure is known, a sub-stream could be lent to another thread.
        ensure!(!borrowed || stream.synchronize().is_err(), "failed work reported success");
        Ok(())
    }

    /// A copy or a launch, from one buffer to another.
    fn combine(&mut self, stream: &Stream, src: &Slot, dst: &mut Slot) -> Outcome {
        let mut to = self.range(dst.buffer.len());
        to.end = to.end.min(to.start + src.buffer.len());
        let start = self.random.usize(..=src.buffer.len() - to.len());
        let from = start..start + to.len();
        let (copies, salt, rig) = (self.random.bool(), self.random.u32(..), self.rig()?);
        let cures = copies && to.len() == dst.buffer.len();
        let (x, y) = (src.buffer.slice(from.clone())?, dst.buffer.slice_mut(to.clone())?);
        let work = |on: &Stream| if copies { on.copy(x, y) } else { rig.blend(on, salt, x, y) };

        let Some(input) = src.model.as_ref().filter(|_| cures || dst.model.is_some()) else {
            dst.model = None;
            return self.doomed(stream, false, work);
        };
        work(stream)?;
        match &mut dst.model {
            Some(model) if !copies => {
                for (y, x) in model[to].iter_mut().zip(&input[from]) {
                    *y = advanced(*y, x.wrapping_add(salt));
                }
            }
            _ => dst.replace(to, &input[from]),
        }
        Ok(())
    }

    /// A fill or an upload, which cures any poison.
    fn write(&mut self, stream: &Stream, slot: &mut Slot) -> Outcome {
        let len = slot.buffer.len();
        let range = if slot.model.is_some() { self.range(len) } else { 0..len };
        let (dst, first) = (slot.buffer.slice_mut(range.clone())?, self.random.u32(..));
        let mut values: Vec<_> = (0..dst.len() as u32).map(|index| first ^ index).collect();
        match self.random.u8(..5) {
            0 => stream.upload_into(&values, dst)?,
            1 => stream.copy_to_device(&self.base.executor.host_buffer_from(&values)?, dst)?,
            2 if dst.len().is_multiple_of(2) => {
                values = [first, !first].repeat(dst.len() / 2);
                stream.fill(dst.cast()?, [first, !first])?;
            }
            _ => {
                values.fill(first);
                stream.fill(dst, first)?;
            }
        }
        slot.replace(range, &values);
        Ok(())
    }

    fn read(&mut self, stream: &Stream, slot: &Slot) -> Outcome {
        match (&slot.model, self.random.u8(..5)) {
            (_, 0) => slot.check(self.base.executor.download(&slot.buffer)),
            (None, _) | (_, 1) => slot.check(stream.download(&slot.buffer)),
            (Some(model), _) => {
                let mut out = self.base.executor.host_zeros(model.len())?;
                stream.copy_to_host(&slot.buffer, &mut out)?;
                self.snapshots.push((out, model.clone()));
                if self.snapshots.len() < 16 { Ok(()) } else { self.check_snapshots() }
            }
        }
    }

    fn check_snapshots(&mut self) -> Outcome {
        for (out, expected) in self.snapshots.drain(..) {
            ensure!(out.as_slice()? == expected, "a copy to the host differs from its model");
        }
        Ok(())
    }

    fn split(&mut self, whole: &mut Slot, rest: &mut Slot) -> Outcome {
        if whole.buffer.len() > 1 {
            let at = self.random.usize(1..whole.buffer.len());
            let model = whole.model.as_mut().map(|model| model.split_off(at));
            *rest = Slot { buffer: whole.buffer.split_off(at)?, model };
        }
        Ok(())
    }

    /// Lets work pile up behind a callback, and leaves a milestone after it.
    fn pause(&mut self, stream: &Stream) -> Outcome {
        let pause = Duration::from_micros(self.random.u64(..300));
        let (passed, token) = (Arc::new(AtomicBool::new(false)), self.world.tokens.issue());
        let flag = passed.clone();
        stream.callback(move || {
            std::thread::sleep(pause);
            flag.store(true, SeqCst);
            drop(token);
            Ok(())
        })?;
        *self.world.milestone.lock() = (stream.record(), passed);
        Ok(())
    }

    /// Waits for the milestone, in one of the ways that there are.
    fn wait(&mut self, stream: &Stream) -> Outcome {
        let (event, passed) = self.world.milestone.lock().clone();
        let check = move || {
            ensure!(passed.load(SeqCst), "a wait ended before the work that it covers");
            Ok(())
        };
        match self.random.u8(..8) {
            0 => event.wait()?,
            1 => event.wait_timeout(PATIENCE)?,
            2 => pollster::block_on(event.into_future())?,
            3 => stream.wait_for(&event).and_then(|()| stream.synchronize())?,
            _ => return Ok(stream.wait_for(&event).and_then(|()| stream.callback(check))?),
        }
        check()
    }
}

/// Takes two locks, the one of lower index first.
fn in_order<A, B>(a_first: bool, a: impl FnOnce() -> A, b: impl FnOnce() -> B) -> (A, B) {
    if a_first {
        (a(), b())
    } else {
        let b = b();
        (a(), b)
    }
}

/// Few sizes, so that the pool reuses memory often.
fn new_slot(stream: &Stream, random: &mut Rng) -> Outcome<Slot> {
    let mut model = vec![0; [1, 16, 64, 64, 250, 1100][random.usize(..6)]];
    let method = random.u8(..3);
    if method > 0 {
        model.fill_with(|| random.u32(..));
    }
    let buffer = match method {
        0 => stream.zeros(model.len())?,
        1 => stream.upload(&model)?,
        _ => stream.upload_owned(model.clone())?,
    };
    Ok(Slot { buffer, model: Some(model) })
}

fn setting(name: &str, default: usize) -> Outcome<usize> {
    let Ok(text) = std::env::var(name) else { return Ok(default) };
    text.parse().with_context(|| format!("{name} is `{text}`, which is not a count"))
}

fn simulate(rig: &Rig, world: &World, seed: usize, threads: usize, steps: usize) -> Outcome {
    on_threads(threads, |thread| {
        let random = Rng::with_seed(((seed as u64) << 16) + thread as u64);
        let mut actor = Actor { base: rig, world, random, snapshots: Vec::new() };
        for step in 0..steps {
            actor.step().with_context(|| format!("thread {thread}, step {step}"))?;
            world.steps_done.fetch_add(1, SeqCst);
        }
        actor.check_snapshots()
    })?;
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
    let (rig, mut random) = (rig.sibling(0)?, Rng::with_seed(seed as u64));
    let (executor, streams) = (rig.executor.clone(), rig.streams::<STREAMS>()?);
    let slots = (0..BUFFERS).map(|_| new_slot(&streams[0], &mut random).map(RwLock::new));
    let world = Arc::new(World {
        rig: Mutex::default(),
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
