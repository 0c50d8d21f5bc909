//! A buffer beside its model.

use std::ops::Range;

use anyhow::ensure;
use fastrand::Rng;
use se_core::{Buffer, Stream};

use crate::support::{INJECTED, Outcome};

/// The longest buffer.
pub const LONGEST: usize = 1100;

pub struct Slot {
    pub buffer: Buffer<u32>,
    /// `None` is poison.
    pub model: Option<Vec<u32>>,
}

impl Slot {
    /// Few sizes, so that the pool reuses memory often.
    pub fn new(stream: &Stream, random: &mut Rng) -> Outcome<Self> {
        let mut model = vec![0; [1, 16, 64, 64, 250, LONGEST][random.usize(..6)]];
        let method = random.u8(..3);
        if method > 0 {
            model.fill_with(|| random.u32(..));
        }
        let buffer = match method {
            0 => stream.zeros(model.len())?,
            1 => stream.upload(&model)?,
            _ => stream.upload_owned(model.clone())?,
        };
        Ok(Self { buffer, model: Some(model) })
    }

    pub fn check(&self, read: se_core::Result<Vec<u32>>) -> Outcome {
        match (&self.model, read) {
            (Some(model), read) => ensure!(*model == read?, "a buffer differs from its model"),
            (None, Ok(_)) => anyhow::bail!("a poisoned buffer was read"),
            (None, Err(error)) => ensure!(error.to_string().contains(INJECTED), error),
        }
        Ok(())
    }

    /// Notes that `values` replace `range`, which is all of the buffer if that is poisoned.
    pub fn replace(&mut self, range: Range<usize>, values: &[u32]) {
        self.model.get_or_insert_with(|| values.to_vec())[range].copy_from_slice(values);
    }
}
