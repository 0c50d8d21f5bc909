//! What the GPU rows do, and how their results are checked.

use std::hint::black_box;

use anyhow::{Result, ensure};

use super::{Job, Runtime};
use crate::launch::check_words;
use crate::measure::{Subject, boxed};

pub(super) fn buffer_of<R: Runtime>(runtime: &R, words: &[u32]) -> Result<R::Buffer> {
    let mut buffer = runtime.allocate(words.len())?;
    runtime.upload(words, &mut buffer)?;
    runtime.wait().map(|()| buffer)
}

/// Launches of a kernel that counts them.
#[derive(Clone, Copy)]
pub struct Launches {
    /// 1, 3 or 12, the output included.
    pub buffers: usize,
    pub blocks: u32,
    /// Launches between waits.
    pub batch: usize,
    /// Whether we build an argument list for each launch. The peers always do.
    pub dynamic: bool,
}

impl Launches {
    pub const CHAIN: Self = Self { buffers: 3, blocks: 1, batch: usize::MAX, dynamic: false };

    pub(super) fn symbol(self) -> String {
        format!("count_{}", self.buffers)
    }
}

pub(super) struct Launcher<R: Runtime> {
    launches: Launches,
    pub kernel: R::Kernel,
    pub inputs: Vec<R::Buffer>,
    pub out: R::Buffer,
    pub runtime: R,
}

impl<R: Runtime> Launcher<R> {
    pub fn new(launches: Launches, runtime: R) -> Result<Self> {
        let inputs = (1..launches.buffers as u32).map(|word| buffer_of(&runtime, &[word]));
        let (inputs, out) = (inputs.collect::<Result<_>>()?, buffer_of(&runtime, &[0])?);
        Ok(Self { launches, kernel: runtime.load(launches)?, inputs, out, runtime })
    }

    pub fn enqueue(&mut self, count: usize) -> Result<()> {
        let Self { launches, kernel, inputs, out, runtime } = self;
        // SAFETY: the kernel and the buffers were made from one description.
        (0..count).try_for_each(|_| unsafe { runtime.launch(kernel, launches.blocks, inputs, out) })
    }
}

impl Job for Launches {
    fn subject(self, runtime: impl Runtime) -> Result<Box<dyn Subject>> {
        boxed(Launcher::new(self, runtime)?)
    }
}

impl<R: Runtime> Subject for Launcher<R> {
    fn run(&mut self, count: usize) -> Result<()> {
        let batch = self.launches.batch;
        for done in (0..count).step_by(batch) {
            self.enqueue((count - done).min(batch))?;
            self.runtime.wait()?;
        }
        Ok(())
    }

    fn check(&mut self, total: usize) -> Result<()> {
        let step = 1 + (1..self.launches.buffers).sum::<usize>();
        check_words(&self.runtime.download(&self.out)?, 1, |_| (total * step) as u32)
    }
}

/// Allocating and freeing, with these lengths in turn.
#[derive(Clone, Copy)]
pub struct Allocations(pub &'static [usize]);

struct Allocator<R>(Allocations, R);

impl Job for Allocations {
    fn subject(self, runtime: impl Runtime) -> Result<Box<dyn Subject>> {
        boxed(Allocator(self, runtime))
    }
}

impl<R: Runtime> Subject for Allocator<R> {
    fn run(&mut self, count: usize) -> Result<()> {
        let Self(Allocations(lengths), runtime) = self;
        for &len in lengths.iter().cycle().take(count) {
            drop(black_box(runtime.allocate(len)?));
        }
        runtime.wait()
    }

    /// After the churn, two live buffers of each length must still be whole and distinct.
    fn check(&mut self, _: usize) -> Result<()> {
        let Self(Allocations(lengths), runtime) = self;
        for &len in *lengths {
            let contents = [1, 2].map(|word| vec![word; len]);
            let buffers = [buffer_of(runtime, &contents[0])?, buffer_of(runtime, &contents[1])?];
            for (buffer, words) in buffers.iter().zip(contents) {
                ensure!(runtime.download(buffer)? == words, "a buffer of {len} words was damaged");
            }
        }
        Ok(())
    }
}

/// Uploading this many words from pageable memory, and waiting.
#[derive(Clone, Copy)]
pub struct Uploads(pub usize);

struct Uploader<R: Runtime> {
    words: Vec<u32>,
    buffer: R::Buffer,
    runtime: R,
}

impl Job for Uploads {
    fn subject(self, runtime: impl Runtime) -> Result<Box<dyn Subject>> {
        let buffer = buffer_of(&runtime, &vec![u32::MAX; self.0])?;
        boxed(Uploader { words: (0..self.0 as u32).collect(), buffer, runtime })
    }
}

impl<R: Runtime> Subject for Uploader<R> {
    fn run(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| {
            // The first word counts the uploads.
            self.words[0] += 1;
            self.runtime.upload(&self.words, &mut self.buffer)?;
            self.runtime.wait()
        })
    }

    fn check(&mut self, total: usize) -> Result<()> {
        let expected = |index| if index == 0 { total } else { index } as u32;
        check_words(&self.runtime.download(&self.buffer)?, self.words.len(), expected)
    }
}
