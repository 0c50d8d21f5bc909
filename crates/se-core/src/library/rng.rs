//! Random numbers from Philox4x32-10, the same on every back end.
//!
//! Block `i` of a [`Philox`] is the four words that the generator gives for the key `seed` and the
//! counter (`offset + i`, `sequence`), each 64-bit number with its low word first. A call uses as many
//! blocks as its output has 16 bytes, rounded up. [`Distribution`] says what it makes of them.
//!
//! ```
//! use se_core::rng::Philox;
//!
//! # let stream = se_platform::by_name("host")?.executor(0)?.stream()?;
//! let (mut all, mut rest) = (stream.zeros::<f32>(12)?, stream.zeros::<f32>(4)?);
//! stream.random_normal(Philox::new(7), &mut all)?;
//! stream.random_normal(Philox::new(7).after::<f32>(8), &mut rest)?;
//! assert_eq!(stream.download(all.slice(8..)?)?, stream.download(&rest)?);
//! # Ok::<(), se_core::Error>(())
//! ```

use bytemuck::{Pod, Zeroable};

use super::{DataType, Output, checking};
use crate::{Arg, Argument, Param, Result, Sink, ViewMut, ensure};

/// A place in the generator's output. Calls do not change it: move on with [`after`](Self::after).
///
/// A recorded call can take a [`ScalarSlot`](crate::ScalarSlot) of one, so that replays differ.
///
/// ```
/// assert_eq!(se_core::rng::Philox::new(1).after::<f64>(5).offset, 3);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Philox {
    /// The key.
    pub seed: u64,
    /// The first block. It wraps around, and never carries into `sequence`.
    pub offset: u64,
    /// Which of the seed's independent sequences.
    pub sequence: u64,
}

impl Philox {
    /// The start of the seed's first sequence.
    pub const fn new(seed: u64) -> Self {
        Self { seed, offset: 0, sequence: 0 }
    }

    /// The first place that a call for `len` elements of `T` leaves unused.
    #[must_use]
    pub const fn after<T>(self, len: usize) -> Self {
        let blocks = (len as u128 * size_of::<T>() as u128).div_ceil(16);
        Self { offset: self.offset.wrapping_add(blocks as u64), ..self }
    }
}

/// What is made of the generator's words. A 64-bit `w` is two words, the low one first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Distribution {
    /// Each word, as a `u32`.
    Bits,
    /// `(w >> 8) / 2^24` of each word.
    UniformF32,
    /// `(w >> 11) / 2^53` of each 64 bits.
    UniformF64,
    /// `r cos t` and `r sin t` from each two uniform `f32`s `u` and `v`, where `r = sqrt(-2 ln(1 - u))`
    /// and `t = 2 pi v`.
    NormalF32,
    /// The same from each two uniform `f64`s.
    NormalF64,
}

/// What a provider of random numbers implements.
pub trait Rng: Send + Sync {
    /// Launches a kernel on `sink` that fills the call's output.
    fn generate(&self, sink: &Sink, call: RngCall<'_>) -> Result<()>;
}

/// A valid request for random numbers.
#[derive(Debug)]
#[non_exhaustive]
pub struct RngCall<'a> {
    /// A scalar argument that holds a [`Philox`]. While recording, its value may not be known yet.
    pub state: Argument<'a>,
    /// What to make.
    pub distribution: Distribution,
    /// Whole, aligned elements of the distribution's type: at least one.
    pub output: ViewMut<'a, u8>,
}

impl Sink {
    /// Fills `output` with the generator's words.
    pub fn random_bits<'a>(
        &self,
        state: impl Arg<'a, Philox>,
        output: impl Into<ViewMut<'a, u32>>,
    ) -> Result<()> {
        let words = Output::from(output.into().cast::<f32>()?);
        self.random("random_bits", state, [Distribution::Bits; 2], words)
    }

    /// Fills `output`, of `f32` or `f64`, with numbers that are uniform from 0 up to but without 1.
    pub fn random_uniform<'a>(
        &self,
        state: impl Arg<'a, Philox>,
        output: impl Into<Output<'a>>,
    ) -> Result<()> {
        let distributions = [Distribution::UniformF32, Distribution::UniformF64];
        self.random("random_uniform", state, distributions, output.into())
    }

    /// Fills `output`, of `f32` or `f64`, with normal numbers of mean 0 and variance 1.
    pub fn random_normal<'a>(
        &self,
        state: impl Arg<'a, Philox>,
        output: impl Into<Output<'a>>,
    ) -> Result<()> {
        let distributions = [Distribution::NormalF32, Distribution::NormalF64];
        self.random("random_normal", state, distributions, output.into())
    }

    fn random<'a>(
        &self,
        operation: &str,
        state: impl Arg<'a, Philox>,
        [single, double]: [Distribution; 2],
        output: Output<'_>,
    ) -> Result<()> {
        let (held, data_type) = (state.hold(), output.data_type());
        let state = Philox::argument(&held);
        checking(operation, || {
            ensure!(
                matches!(data_type, DataType::F32 | DataType::F64),
                InvalidArgument,
                "the output is of {data_type}, and must be of f32 or f64"
            );
            self.check_owns(state.usage(), "the state")?;
            output.0.check(self, "the output", data_type)
        })?;
        if output.0.is_empty() {
            return self.nothing();
        }
        let distribution = if data_type == DataType::F32 { single } else { double };
        let call = RngCall { state, distribution, output: output.bytes() };
        self.executor().rng()?.provider.generate(self, call)
    }
}
