//! Streams. Each is a thread that takes commands from a channel.

use std::any::Any;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use se_core::Result;
use se_core::backend::{
    Callback, Command, Fill, NewStream, Queue, Stamp, Timeline, Transfer, WaitKind, spawn_blocking,
};

use crate::module::Kernel;
use crate::timer::Timer;

/// A command that owns what it needs.
enum Op {
    Work(Box<dyn FnOnce() -> Result<()> + Send>),
    Wait(Stamp, WaitKind),
    Callback(Callback),
}

fn infallible(work: impl FnOnce() + Send + 'static) -> Op {
    Op::Work(Box::new(|| {
        work();
        Ok(())
    }))
}

pub fn start(timeline: Arc<Timeline>) -> NewStream {
    let (sender, ops) = channel();
    let progress = timeline.clone();
    // The loop ends once the queue is dropped and all of its work is done.
    spawn_blocking(move || ops.iter().for_each(|(number, op)| run(&timeline, number, op)));
    NewStream { queue: Box::new(Channel(sender)), progress, depth: 256 }
}

fn run(timeline: &Timeline, number: u64, op: Op) {
    let outcome = match op {
        Op::Work(work) => timeline.outcome(number).and_then(|()| work()),
        // Even a failed stream waits, or what is ordered after it could race with the awaited work.
        Op::Wait(stamp, kind) => {
            stamp.sleep(None);
            if kind.passes_failure() { stamp.outcome() } else { Ok(()) }
        }
        Op::Callback(callback) => {
            callback.run(number);
            Ok(())
        }
    };
    if let Err(error) = outcome {
        timeline.fail(number, &error);
    }
    timeline.complete(number);
}

struct Channel(Sender<(u64, Op)>);

impl Queue for Channel {
    unsafe fn submit(&mut self, number: u64, command: Command<'_>) -> Result<()> {
        const OURS: &str = "the core passes only what this device made";
        let op = match command {
            Command::Launch(launch) => {
                let kernel: &Kernel = (launch.function as &dyn Any).downcast_ref().expect(OURS);
                // SAFETY: the caller's promise, and the stream runs it in its turn.
                Op::Work(Box::new(unsafe { kernel.bind(launch) }))
            }
            Command::Copy(&Transfer { src, dst, width, rows, src_pitch, dst_pitch, .. }) => {
                infallible(move || {
                    for row in 0..rows {
                        let (src, dst) = (src + row * src_pitch, dst + row * dst_pitch);
                        // SAFETY: the caller's promise, and all addresses are the heap's.
                        unsafe { (dst as *mut u8).copy_from_nonoverlapping(src as _, width) };
                    }
                })
            }
            Command::Fill(Fill { dst, bytes, pattern, .. }) => infallible(move || {
                // SAFETY: as for a copy.
                (0..bytes).for_each(|at| unsafe { ((dst + at) as *mut u8).write(pattern[at % 4]) });
            }),
            Command::StartTimer(stopwatch) | Command::StopTimer(stopwatch) => {
                let timer = Arc::downcast::<Timer>(stopwatch.clone()).expect(OURS);
                infallible(move || timer.note_time())
            }
            Command::Wait(stamp, kind) => Op::Wait(stamp.clone(), kind),
            Command::Callback(callback) => Op::Callback(callback),
            Command::Marker => infallible(|| ()),
            _ => unreachable!("the other commands are for abilities that this device lacks"),
        };
        self.0.send((number, op)).expect("the thread outlives the queue");
        Ok(())
    }
}
