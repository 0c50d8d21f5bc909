//! The model of both feeds.

use std::collections::VecDeque;

use anyhow::ensure;
use se_core::{Buffer, Event, Executor, Stream, ViewMut};
use se_transfer::{ArrayLiteral, Infeed, Literal, Outfeed};

use crate::support::Outcome;

/// Streams take turns at a feed as they get to it, so events put them in the order of the calls.
pub struct Feeds {
    infeed: Infeed,
    outfeed: Outfeed,
    taken: Event,
    sent: Event,
    expected: VecDeque<Literal>,
}

fn literal(values: &[u32]) -> Outcome<Literal> {
    Ok(ArrayLiteral::from_slice(&[values.len()], values)?.into())
}

impl Feeds {
    pub fn of(executor: &Executor) -> Outcome<Self> {
        let (infeed, outfeed) = (Infeed::of(executor)?, Outfeed::of(executor)?);
        // Waiting items count against the executor's memory limit.
        infeed.set_capacity(se_transfer::Capacity { items: 4, ..Default::default() });
        let (taken, sent) = (Event::new(), Event::new());
        Ok(Self { infeed, outfeed, taken, sent, expected: VecDeque::new() })
    }

    pub fn feed_in(&mut self, stream: &Stream, values: &[u32], dst: ViewMut<'_, u32>) -> Outcome {
        let item = literal(values)?;
        self.infeed.push(&item)?;
        stream.wait_for(&self.taken)?;
        self.infeed.receive_into_arrays(stream, &item.shape(), &mut [dst.cast()?])?;
        self.taken = stream.record();
        Ok(())
    }

    pub fn feed_out(&mut self, stream: &Stream, src: &Buffer<u32>, model: &[u32]) -> Outcome {
        let item = literal(model)?;
        stream.wait_for(&self.sent)?;
        self.outfeed.send_arrays(stream, &item.shape(), &[src.view().cast()?])?;
        self.sent = stream.record();
        self.expected.push_back(item);
        if self.expected.len() < 8 { Ok(()) } else { self.drain() }
    }

    pub fn drain(&mut self) -> Outcome {
        for item in self.expected.drain(..) {
            ensure!(self.outfeed.receive()? == item, "an outfeed item differs from its model");
        }
        Ok(())
    }
}
