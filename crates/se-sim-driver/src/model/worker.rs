//! The thread that runs one stream, as late as it decently can.
//!
//! Commands are released in batches, each after a seeded delay. A thread or a stream that waits
//! releases only what it depends on, so work that nothing orders tends to run in the opposite order
//! to the one in which it was enqueued. The delay is paid by the batch, so a long queue runs at
//! full speed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::MutexGuard;

use super::graph::{Program, Task};
use super::stream::{Command, Stream, Work};
use super::{Driver, Handle};
use crate::error::{Code, Result};
use crate::{Rule, Vendor};

const LONGEST_DELAY_US: u64 = 2000;
/// An idle worker ends after this long. The next command starts another.
const LINGER: Duration = Duration::from_millis(200);

pub(super) fn spawn(vendor: Vendor, stream: Handle) -> io::Result<()> {
    let work = move || {
        let mut worker =
            Worker { driver: Driver::lock(vendor), handle: stream, conditions: BTreeMap::new() };
        while let Some(command) = worker.next() {
            worker.run(&command);
        }
    };
    thread::Builder::new().name("se-sim-stream".into()).spawn(work).map(drop)
}

struct Worker {
    driver: Driver,
    handle: Handle,
    /// What kernels have set in the graph launch that is running.
    conditions: BTreeMap<Handle, u32>,
}

impl Worker {
    fn stream(&mut self) -> &mut Stream {
        self.driver
            .streams
            .get_mut(&self.handle)
            .expect("only its worker removes a stream that has one")
    }

    /// Returns whether the whole time passed.
    fn sleep(&mut self, time: Duration) -> bool {
        let wake = Arc::clone(&self.stream().wake_worker);
        wake.wait_for(&mut self.driver.state, time).timed_out()
    }

    /// Waits until a command is released. `None` ends the worker.
    fn next(&mut self) -> Option<Arc<Command>> {
        let mut lingered = false;
        loop {
            let stream = self.stream();
            match stream.queue.front() {
                Some(command) if stream.released > stream.done => return Some(Arc::clone(command)),
                Some(_) => self.dawdle(),
                None if stream.destroyed => {
                    self.driver.streams.remove(&self.handle);
                    return None;
                }
                None if lingered => {
                    stream.has_worker = false;
                    return None;
                }
                None => lingered = self.sleep(LINGER),
            }
        }
    }

    fn dawdle(&mut self) {
        let rng = &mut self.stream().rng;
        let (is_eager, delay) = (rng.u8(..4) == 0, rng.u64(..LONGEST_DELAY_US));
        if is_eager || self.sleep(Duration::from_micros(delay)) {
            let stream = self.stream();
            let all = stream.tail();
            let count = if stream.rng.bool() { all } else { stream.rng.u64(stream.done + 1..=all) };
            stream.hurry(count);
        }
    }

    fn run(&mut self, command: &Command) {
        let device = self.stream().device;
        if let Err(code) = self.driver.healthy(device).and_then(|()| self.execute(command, device))
            && self.driver.healthy(device).is_ok()
        {
            self.driver.fault(device, code);
        }
        let stream = self.stream();
        stream.queue.pop_front();
        stream.done += 1;
        if stream.done >= stream.awaited {
            stream.awaited = u64::MAX;
            self.driver.progress.notify_all();
        }
    }

    fn execute(&mut self, command: &Command, device: usize) -> Result {
        match &command.work {
            Work::Record(time) => _ = time.set(Instant::now()),
            Work::Wait(point) => self.driver.synchronize(*point, device)?,
            Work::Transfer(transfer) => {
                // SAFETY: the spans were checked when it was enqueued. A release waits for the
                // commands that use the memory, and a pageable copy's caller waits for the copy.
                MutexGuard::unlocked(&mut self.driver.state, || unsafe { transfer.run() });
            }
            Work::Launch(job) => {
                let backwards = self.stream().rng.bool();
                MutexGuard::unlocked(&mut self.driver.state, || {
                    job.run(backwards, &mut self.conditions)
                })?;
            }
            Work::Graph(program) => {
                self.conditions.clear();
                self.run_body(program, 0, device)?;
            }
        }
        Ok(())
    }

    /// Runs a graph's nodes in a seeded order among those that its edges allow.
    fn run_body(&mut self, program: &Program, body: usize, device: usize) -> Result {
        let nodes = &program.bodies[body];
        let mut waits: Vec<_> = nodes.iter().map(|node| node.waits).collect();
        let mut ready: Vec<_> = (0..nodes.len()).filter(|&node| waits[node] == 0).collect();
        while !ready.is_empty() {
            let node = &nodes[ready.swap_remove(self.stream().rng.usize(..ready.len()))];
            self.driver.healthy(device)?;
            match &node.task {
                Task::Command(command) => self.execute(command, device)?,
                Task::Child(child) => self.run_body(child, 0, device)?,
                Task::Conditional { condition, is_loop: true, bodies } => {
                    while self.condition(*condition)? != 0 {
                        self.run_body(program, bodies.start, device)?;
                    }
                }
                Task::Conditional { condition, bodies, .. } => {
                    if let Some(taken) = bodies.clone().nth(self.condition(*condition)? as usize) {
                        self.run_body(program, taken, device)?;
                    }
                }
            }
            for &follower in &node.followers {
                waits[follower] -= 1;
                if waits[follower] == 0 {
                    ready.push(follower);
                }
            }
        }
        Ok(())
    }

    /// A condition with no default is undefined until a kernel of this launch sets it.
    fn condition(&self, condition: Handle) -> Result<u32> {
        let unset =
            || Rule::Trap.refuse(Code::LAUNCH_FAILED, "a conditional node's condition is not set");
        self.conditions.get(&condition).copied().ok_or_else(unset)
    }
}
