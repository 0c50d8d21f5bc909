//! One thread's random steps.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::ensure;
use fastrand::Rng;
use se_core::{ErrorKind, HostBuffer, Stream};

use super::program::Program;
use super::slot::{LONGEST, Slot};
use super::{BUFFERS, HOG, STREAMS, World};
use crate::rig::{Rig, advanced};
use crate::support::*;

pub struct Actor<'a> {
    base: &'a Rig,
    world: &'a World,
    random: Rng,
    /// Copies to the host that are in flight, with what they must deliver.
    snapshots: Vec<(HostBuffer<u32>, Vec<u32>)>,
}

impl<'a> Actor<'a> {
    pub fn new(base: &'a Rig, world: &'a World, seed: u64) -> Self {
        Self { base, world, random: Rng::with_seed(seed), snapshots: Vec::new() }
    }

    fn stream(&mut self) -> Outcome<Stream> {
        let shared = self.world.streams[self.random.usize(..STREAMS)].lock().clone();
        Ok(if self.random.u8(..10) == 0 { shared.sub_stream()? } else { shared })
    }

    pub fn step(&mut self) -> Outcome {
        let stream = &self.stream()?;
        let first = self.random.usize(..BUFFERS);
        let second = (first + self.random.usize(1..BUFFERS)) % BUFFERS;
        let slots = &self.world.slots;
        match self.random.u8(..100) {
            0..38 => {
                let (src, mut dst) =
                    in_order(first < second, || slots[first].read(), || slots[second].write());
                self.combine(stream, &src, &mut dst)
            }
            38..60 => self.write(stream, &mut slots[first].write()),
            60..70 => self.read(stream, &slots[first].read()),
            70..76 => {
                *slots[first].write() = Slot::new(stream, &mut self.random)?;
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
            _ => self.churn(stream),
        }
    }

    /// Drops or disturbs something that pending work may be using.
    fn churn(&mut self, stream: &Stream) -> Outcome {
        match self.random.u8(..4) {
            0 => drop(self.world.rig.lock().take()),
            1 => drop(self.world.programs[self.random.usize(..Program::KINDS)].lock().take()),
            2 => self.base.executor.trim(),
            _ => drop(assert_error(
                stream.zeros::<u8>(self.world.limit + 1),
                ErrorKind::OutOfMemory,
                &[],
            )),
        }
        Ok(())
    }

    fn program(&mut self) -> Outcome<Arc<Program>> {
        let kind = self.random.usize(..Program::KINDS);
        Ok(match &mut *self.world.programs[kind].lock() {
            Some(program) => program.clone(),
            vacant => vacant.insert(Arc::new(Program::record(&*self.rig()?, kind)?)).clone(),
        })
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

    /// A copy, a launch or a replay, from one buffer to another.
    fn combine(&mut self, stream: &Stream, src: &Slot, dst: &mut Slot) -> Outcome {
        let mut to = self.range(dst.buffer.len());
        to.end = to.end.min(to.start + src.buffer.len());
        let replays = to.len() >= Program::LEN && self.random.bool();
        let program = replays.then(|| self.program()).transpose()?;
        if replays {
            to.end = to.start + Program::LEN;
        }
        let start = self.random.usize(..=src.buffer.len() - to.len());
        let from = start..start + to.len();
        let (copies, salt, rig) =
            (!replays && self.random.bool(), self.random.u32(..), self.rig()?);
        let cures = copies && to.len() == dst.buffer.len();
        let (x, y) = (src.buffer.slice(from.clone())?, dst.buffer.slice_mut(to.clone())?);
        let work = |on: &Stream| match &program {
            Some(program) => program.submit(on, salt, x, y),
            None if copies => on.copy(x, y),
            None => rig.blend(on, salt, x, y),
        };

        let Some(input) = src.model.as_ref().filter(|_| cures || dst.model.is_some()) else {
            dst.model = None;
            return self.doomed(stream, false, work);
        };
        work(stream)?;
        match &mut dst.model {
            Some(model) if !copies => {
                for (y, x) in model[to].iter_mut().zip(&input[from]) {
                    *y = match &program {
                        Some(program) => program.model(salt, *x, *y),
                        None => advanced(*y, x.wrapping_add(salt)),
                    };
                }
            }
            _ => dst.replace(to, &input[from]),
        }
        Ok(())
    }

    /// A write that does not read, and so cures any poison.
    fn write(&mut self, stream: &Stream, slot: &mut Slot) -> Outcome {
        let len = slot.buffer.len();
        let range = if slot.model.is_some() { self.range(len) } else { 0..len };
        let (dst, first) = (slot.buffer.slice_mut(range.clone())?, self.random.u32(..));
        let mut values: Vec<_> = (0..dst.len() as u32).map(|index| first ^ index).collect();
        match self.random.u8(..10) {
            0 => stream.upload_into(&values, dst)?,
            1 => stream.copy_to_device(&self.base.executor.host_buffer_from(&values)?, dst)?,
            2 if dst.len().is_multiple_of(2) => {
                values = [first, !first].repeat(dst.len() / 2);
                stream.fill(dst.cast()?, [first, !first])?;
            }
            3 => self.world.feeds.lock().feed_in(stream, &values, dst)?,
            4 | 5 => {
                // Large enough to press on the memory limit and to be spread over threads. It is
                // dropped while two streams use it.
                let len = self.random.usize(LONGEST..=HOG / 4);
                let mut hog = self.stream()?.zeros(len)?;
                self.rig()?.advance(&*self.stream()?, first, &mut hog)?;
                stream.copy(hog.slice(len - dst.len()..)?, dst)?;
                values.fill(first);
            }
            // A library's call is a launch, which cures nothing.
            6 | 7 if slot.model.is_some() => {
                let streams = [&self.stream()?, &self.stream()?, stream];
                values = self.world.libraries.write(&mut self.random, streams, dst)?;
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
            (Some(model), 2) => self.world.feeds.lock().feed_out(stream, &slot.buffer, model),
            (Some(model), _) => {
                let mut out = self.base.executor.host_zeros(model.len())?;
                stream.copy_to_host(&slot.buffer, &mut out)?;
                self.snapshots.push((out, model.clone()));
                if self.snapshots.len() < 16 { Ok(()) } else { self.check_snapshots() }
            }
        }
    }

    pub fn check_snapshots(&mut self) -> Outcome {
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
