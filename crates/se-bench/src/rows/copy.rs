//! A copy from one device buffer to another.

use std::hint::black_box;

use anyhow::Result;
use se_platform::{Buffer, Stream};

use crate::launch::{check_words, ours};
use crate::measure::{Case, Entrant, OURS, Subject, boxed};
use crate::opencl::{self, Queue};

pub fn cases() -> Vec<Case> {
    let variants = [("4k", 1 << 10), ("1m", 1 << 18), ("16m", 1 << 22), ("ragged", 12_500_003)];
    super::row("copy-256m", 1.4, entrants, 1 << 26, &variants)
}

/// `len` is in 32-bit words.
fn entrants(len: usize) -> Vec<Entrant> {
    let source: Vec<_> = (0..len).map(word).collect();
    let se = || {
        let stream = ours::executor()?.stream()?;
        boxed(Ours { from: stream.upload(&source)?, to: stream.zeros(len)?, stream })
    };
    let se = se();
    let pocl = opencl::entrants(|pocl| {
        let (from, to) = (pocl.upload(&source)?, pocl.upload(&vec![0; len])?);
        boxed(OpenCl { len, queue: pocl.queue()?, from, to })
    });
    let plain = boxed(Plain { from: source, to: vec![0; len] });
    [(OURS, se), ("memcpy", plain)].into_iter().chain(pocl).collect()
}

/// Differs at each index, and is never the zero that a destination starts with.
fn word(index: usize) -> u32 {
    index as u32 + 1
}

struct Ours {
    stream: Stream,
    from: Buffer<u32>,
    to: Buffer<u32>,
}

impl Subject for Ours {
    fn run(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.stream.copy(&self.from, &mut self.to))?;
        Ok(self.stream.synchronize()?)
    }

    fn check(&mut self, _: usize) -> Result<()> {
        check_words(&self.stream.download(&self.to)?, self.from.len(), word)
    }
}

struct Plain {
    from: Vec<u32>,
    to: Vec<u32>,
}

impl Subject for Plain {
    fn run(&mut self, count: usize) -> Result<()> {
        (0..count).for_each(|_| black_box(&mut self.to).copy_from_slice(black_box(&self.from)));
        Ok(())
    }

    fn check(&mut self, _: usize) -> Result<()> {
        check_words(&self.to, self.from.len(), word)
    }
}

struct OpenCl {
    len: usize,
    queue: Queue,
    from: opencl3::memory::Buffer<u32>,
    to: opencl3::memory::Buffer<u32>,
}

impl Subject for OpenCl {
    fn run(&mut self, count: usize) -> Result<()> {
        let (queue, bytes) = (&self.queue.0, self.len * size_of::<u32>());
        for _ in 0..count {
            // SAFETY: the buffers are distinct, and of this size.
            unsafe { queue.enqueue_copy_buffer(&self.from, &mut self.to, 0, 0, bytes, &[]) }?;
        }
        Ok(queue.finish()?)
    }

    fn check(&mut self, _: usize) -> Result<()> {
        check_words(&self.queue.download(&self.to, self.len)?, self.len, word)
    }
}
