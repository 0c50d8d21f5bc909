//! Literals through the infeed, from a producer's thread to a kernel on a stream.

use std::hint::black_box;

use anyhow::{Result, anyhow, ensure};
use se_platform::transfer::{ArrayLiteral, Infeed, Literal, Shape};
use se_platform::{Buffer, Chunks, HostKernel, In, Stream};

use super::relayout::patterned;
use crate::launch::ours;
use crate::measure::{Case, Entrant, OURS, Subject, boxed};

/// Both subjects go round this many literals, so that a stale batch gives a wrong sum.
const LITERALS: usize = 2;

pub fn cases() -> Vec<Case> {
    let variants = [
        ("64k", ("u8[65536]", 1)),
        ("1m", ("u8[1048576]", 1)),
        ("64m", ("u8[67108864]", 1)),
        ("ragged", ("u8[5000011]", 1)),
        ("4-leaves", ("u8[1048576]", 4)),
        ("1000-leaves", ("u8[256]", 1000)),
    ];
    super::row("infeed", 0.8, entrants, ("f32[1048576]", 1), &variants)
}

/// More than one array makes a tuple.
fn entrants((shape, arrays): (&str, usize)) -> Vec<Entrant> {
    let batches = || {
        let shape = shape.parse()?;
        let literals = (0..LITERALS).map(|seed| patterned(&shape, arrays, seed));
        anyhow::Ok(Batches { literals: literals.collect::<Result<_>>()?, sent: 0 })
    };
    let plain = || {
        let batches = batches()?;
        let to =
            batches.literals[0].arrays().map(|array| vec![0; array.as_bytes().len()]).collect();
        let from = batches.literals.iter().map(|literal| literal.arrays().cloned().collect());
        boxed(Plain { from: from.collect(), to, batches, sum: 0 })
    };
    vec![(OURS, batches().and_then(Ours::open)), ("memcpy", plain())]
}

/// What a consumer reads of a batch's last array.
fn sample(bytes: &[u8]) -> u64 {
    [0, bytes.len() / 2, bytes.len() - 1].iter().fold(1, |sum, &at| sum << 8 | u64::from(bytes[at]))
}

struct Batches {
    literals: Vec<Literal>,
    sent: usize,
}

impl Batches {
    /// The numbers of the next `count` literals.
    fn next(&mut self, count: usize) -> impl Iterator<Item = usize> + use<> {
        self.sent += count;
        (self.sent - count..self.sent).map(|number| number % LITERALS)
    }

    fn check(&self, total: usize, sum: u64) -> Result<()> {
        let last =
            |literal: &Literal| literal.arrays().last().map_or(0, |it| sample(it.as_bytes()));
        let samples = Vec::from_iter(self.literals.iter().map(last));
        let expected: u64 = samples.iter().cycle().take(total).sum();
        ensure!(sum == expected, "the samples add up to {sum}, not {expected}");
        Ok(())
    }
}

struct Ours {
    batches: Batches,
    shape: Shape,
    infeed: Infeed,
    stream: Stream,
    consume: HostKernel<(In<u8>, Chunks<u64>)>,
    sum: Buffer<u64>,
}

impl Ours {
    fn open(batches: Batches) -> Result<Box<dyn Subject>> {
        let executor = ours::executor()?;
        let consume = HostKernel::<(In<u8>, Chunks<u64>)>::new(
            &executor,
            "consume",
            |_, (batch, mut sum)| sum[0] += sample(batch),
        )?;
        let (infeed, stream) = (Infeed::of(&executor)?, executor.stream()?);
        let (shape, sum) = (batches.literals[0].shape(), stream.zeros(1)?);
        boxed(Self { batches, shape, infeed, stream, consume, sum })
    }
}

impl Subject for Ours {
    fn run(&mut self, count: usize) -> Result<()> {
        let Self { batches, shape, infeed, stream, consume, sum } = self;
        let (mut numbers, last) = (batches.next(count), shape.arrays().count() - 1);
        // Either side's failure must wake the other.
        let fail = |error: &_| infeed.fail(error);
        std::thread::scope(|scope| {
            let producer = scope.spawn(|| {
                numbers
                    .try_for_each(|number| infeed.push(&batches.literals[number]))
                    .inspect_err(fail)
            });
            let step = |_| {
                let batch = infeed.receive(stream, shape)?;
                stream.run(consume, 1, (batch.array(last)?, sum.chunks_mut(1)))
            };
            (0..count).try_for_each(step).inspect_err(fail)?;
            producer.join().map_err(|_| anyhow!("the producer panicked"))??;
            Ok(stream.synchronize()?)
        })
    }

    fn check(&mut self, total: usize) -> Result<()> {
        self.batches.check(total, self.stream.download(&self.sum)?[0])
    }
}

/// One copy for each array, always to the same place.
struct Plain {
    batches: Batches,
    from: Vec<Vec<ArrayLiteral>>,
    to: Vec<Vec<u8>>,
    sum: u64,
}

impl Subject for Plain {
    fn run(&mut self, count: usize) -> Result<()> {
        for number in self.batches.next(count) {
            for (to, from) in self.to.iter_mut().zip(&self.from[number]) {
                black_box(to).copy_from_slice(from.as_bytes());
            }
            self.sum += self.to.last().map_or(0, |last| sample(last));
        }
        Ok(())
    }

    fn check(&mut self, total: usize) -> Result<()> {
        self.batches.check(total, self.sum)
    }
}
