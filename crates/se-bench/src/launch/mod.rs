//! Rows that launch a kernel again and again: one description of the work, and a subject for each
//! runtime.

pub mod kernels;
pub mod ours;
pub mod pocl;
mod pool;

use anyhow::{Result, ensure};

use self::kernels::Kernel;
use crate::measure::{Entrant, OURS, Subject};
use crate::opencl;

/// How launches, each of which is one operation, are spread over streams and waited for.
#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    /// All on one stream, with one wait at the end.
    Chain,
    /// On one stream, with a wait after each batch of this many.
    Batches(usize),
    /// On this many independent streams in turn, each with its own output.
    Spread(usize),
    /// On this many streams in turn, each waiting for the one before. They share one output.
    Ring(usize),
}

impl Pattern {
    fn streams(self) -> usize {
        match self {
            Self::Chain | Self::Batches(_) => 1,
            Self::Spread(streams) | Self::Ring(streams) => streams,
        }
    }

    fn outputs(self) -> usize {
        if let Self::Spread(streams) = self { streams } else { 1 }
    }
}

/// Which of our ways to launch is measured. The peers have only one.
#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Typed,
    /// An argument list that is built for each launch.
    Dynamic,
    /// A safe Rust closure.
    Closure,
}

#[derive(Clone, Copy)]
pub struct Work {
    pub kernel: Kernel,
    pub pattern: Pattern,
    pub api: Api,
}

impl Work {
    /// Typed launches of one group with three buffers.
    pub const fn new(pattern: Pattern) -> Self {
        Self { kernel: Kernel::Count { buffers: 3, grid: [1, 1] }, pattern, api: Api::Typed }
    }

    pub const fn kernel(self, kernel: Kernel) -> Self {
        Self { kernel, ..self }
    }

    pub const fn buffers(self, buffers: usize) -> Self {
        self.kernel(Kernel::Count { buffers, grid: self.kernel.grid() })
    }

    pub const fn grid(self, x: usize, y: usize) -> Self {
        self.kernel(Kernel::Count { buffers: self.kernel.buffers(), grid: [x, y] })
    }

    pub const fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    /// Our subject and its peers.
    pub fn entrants(self) -> Vec<Entrant> {
        let inputs = self.kernel.inputs();
        let mut entrants = vec![(OURS, ours::subject(self, &inputs)), pool::entrant(self, &inputs)];
        entrants.extend(opencl::entrants(|pocl| pocl::subject(&pocl, self, &inputs)));
        entrants
    }
}

/// A runtime's streams, with the kernel and its buffers at hand.
pub trait Streams {
    fn launch(&mut self, stream: usize, output: usize) -> Result<()>;

    /// Launches on `stream` after the last launch on `previous`, with output 0.
    fn launch_after(&mut self, stream: usize, previous: usize) -> Result<()>;

    /// Waits for every stream.
    fn wait(&mut self) -> Result<()>;

    fn read(&mut self, output: usize) -> Result<Vec<u32>>;
}

/// Runs a pattern. It is generic so that no subject pays for a virtual call on each launch.
pub struct Driver<S> {
    work: Work,
    streams: S,
    /// The stream of the next launch. It carries over between runs.
    next: usize,
}

impl<S: Streams> Driver<S> {
    fn new(work: Work, streams: S) -> Self {
        Self { work, streams, next: 0 }
    }

    /// Enqueues one launch on the first stream, and does not wait.
    pub fn launch(&mut self) -> Result<()> {
        self.streams.launch(0, 0)
    }

    fn advance(&mut self, streams: usize) -> usize {
        let stream = self.next;
        self.next = if stream + 1 == streams { 0 } else { stream + 1 };
        stream
    }
}

impl<S: Streams> Subject for Driver<S> {
    fn run(&mut self, count: usize) -> Result<()> {
        match self.work.pattern {
            Pattern::Chain => (0..count).try_for_each(|_| self.launch())?,
            Pattern::Batches(size) => {
                return (0..count).step_by(size).try_for_each(|done| {
                    (0..size.min(count - done)).try_for_each(|_| self.launch())?;
                    self.streams.wait()
                });
            }
            Pattern::Spread(streams) => (0..count).try_for_each(|_| {
                let stream = self.advance(streams);
                self.streams.launch(stream, stream)
            })?,
            Pattern::Ring(streams) => (0..count).try_for_each(|_| {
                let previous = self.advance(streams);
                self.streams.launch_after(self.next, previous)
            })?,
        }
        self.streams.wait()
    }

    fn check(&mut self, total: usize) -> Result<()> {
        let outputs = self.work.pattern.outputs();
        (0..outputs).try_for_each(|output| {
            let launches = total / outputs + usize::from(output < total % outputs);
            self.work.kernel.check(&self.streams.read(output)?, launches)
        })
    }
}

/// Checks that there are `len` words, each as `expected` gives it from its index.
pub fn check_words(words: &[u32], len: usize, expected: impl Fn(usize) -> u32) -> Result<()> {
    ensure!(words.len() == len, "there are {} words, not {len}", words.len());
    for (index, &word) in words.iter().enumerate() {
        ensure!(word == expected(index), "word {index} is {word}, not {}", expected(index));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_passes_for_the_launches_made_and_for_no_other_number() {
        let chain = Work::new(Pattern::Chain);
        let ragged = chain.kernel(Kernel::Saxpy { len: 10_001 });
        for work in [
            chain.buffers(0),
            chain.buffers(40).api(Api::Dynamic),
            chain.grid(3, 5).api(Api::Closure),
            Work::new(Pattern::Batches(4)).grid(3, 5),
            Work::new(Pattern::Spread(3)).buffers(12),
            Work::new(Pattern::Ring(3)),
            ragged,
            ragged.api(Api::Closure),
        ] {
            let inputs = work.kernel.inputs();
            for subject in [ours::subject(work, &inputs), pool::entrant(work, &inputs).1] {
                let mut subject = subject.unwrap();
                subject.run(7).unwrap();
                subject.run(10).unwrap();
                subject.check(17).unwrap();
                assert!(subject.check(16).is_err() && subject.check(18).is_err());
            }
        }
    }
}
