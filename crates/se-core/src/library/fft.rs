//! Fourier transforms of any length, in one to three dimensions.
//!
//! ```
//! use se_core::fft::{FftKind, FftSpec};
//! use se_core::library::{Complex32, DataType};
//!
//! # let executor = se_platform::by_name("host")?.executor(0)?;
//! # let stream = executor.stream()?;
//! let plan = executor.fft_plan(&FftSpec::new(FftKind::RealForward, DataType::F32, &[4]))?;
//! let (x, mut spectrum) = (stream.upload(&[1f32; 4])?, stream.zeros::<Complex32>(3)?);
//! stream.fft(&plan, &x, &mut spectrum)?;
//! assert_eq!(stream.download(&spectrum)?, [4.0, 0.0, 0.0].map(Complex32::from));
//! # Ok::<(), se_core::Error>(())
//! ```

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{DataType, Input, Output, checking, volume};
use crate::{Executor, Result, Sink, ensure};

/// The direction of a transform, and whether its signal is real.
///
/// The spectrum of a real signal keeps `n / 2 + 1` of the last axis's `n` frequencies. An inverse is
/// scaled by one over the number of points, so it undoes the forward transform.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FftKind {
    /// Complex signal to spectrum.
    Forward,
    /// Spectrum to complex signal.
    Inverse,
    /// Real signal to half spectrum.
    RealForward,
    /// Half spectrum, which must have the symmetry of one, to real signal.
    RealInverse,
}

impl FftKind {
    /// Whether the signal is real.
    pub const fn is_real(self) -> bool {
        matches!(self, Self::RealForward | Self::RealInverse)
    }

    /// Whether it goes from spectrum to signal.
    pub const fn is_inverse(self) -> bool {
        matches!(self, Self::Inverse | Self::RealInverse)
    }
}

/// A batch of transforms. Its arrays are dense and row-major, with the batch as their first axis.
///
/// ```
/// use se_core::fft::{FftKind, FftSpec};
/// use se_core::library::DataType;
///
/// let spec = FftSpec::new(FftKind::RealForward, DataType::F64, &[6, 10]).batch(2);
/// assert_eq!((spec.output_type(), &spec.output_shape()[..]), (DataType::C128, &[2, 6, 6][..]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FftSpec {
    /// Which transform.
    pub kind: FftKind,
    /// `F32` or `F64`: the type of a real number, and of each part of a complex one.
    pub precision: DataType,
    /// The signal's one to three lengths, the contiguous one last.
    pub lengths: Vec<usize>,
    /// The number of signals.
    pub batch: usize,
}

impl FftSpec {
    /// One transform.
    pub fn new(kind: FftKind, precision: DataType, lengths: &[usize]) -> Self {
        Self { kind, precision, lengths: lengths.into(), batch: 1 }
    }

    /// Sets the number of signals.
    #[must_use]
    pub fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// The type of the input's elements.
    pub fn input_type(&self) -> DataType {
        self.data_type(self.kind == FftKind::RealForward)
    }

    /// The type of the output's elements.
    pub fn output_type(&self) -> DataType {
        self.data_type(self.kind == FftKind::RealInverse)
    }

    /// The input's dimensions, the batch first.
    pub fn input_shape(&self) -> impl std::ops::Deref<Target = [usize]> + use<> {
        self.shape(self.kind == FftKind::RealInverse)
    }

    /// The output's dimensions, the batch first.
    pub fn output_shape(&self) -> impl std::ops::Deref<Target = [usize]> + use<> {
        self.shape(self.kind == FftKind::RealForward)
    }

    fn data_type(&self, real: bool) -> DataType {
        match self.precision {
            precision if real => precision,
            DataType::F64 => DataType::C128,
            _ => DataType::C64,
        }
    }

    fn shape(&self, halved: bool) -> SmallVec<[usize; 4]> {
        let mut shape = SmallVec::from_slice(&[self.batch]);
        shape.extend_from_slice(&self.lengths);
        if let ([_, .., last], true) = (&mut shape[..], halved) {
            *last = *last / 2 + 1;
        }
        shape
    }

    fn check(&self, executor: &Executor) -> Result<()> {
        let Self { precision, lengths, .. } = self;
        ensure!(
            matches!(precision, DataType::F32 | DataType::F64),
            InvalidArgument,
            "the precision is {precision}, and must be f32 or f64"
        );
        ensure!(
            (1..=3).contains(&lengths.len()) && !lengths.contains(&0),
            InvalidArgument,
            "the lengths are {lengths:?}, and must be one to three numbers above 0"
        );
        // A plan's tables grow with its lengths, so do not start on one that could never run.
        let bytes = volume("the signal", &self.shape(false))? * precision.size();
        let memory = executor.description().memory_bytes;
        ensure!(
            bytes <= memory / 2,
            OutOfMemory,
            "the input and output need {bytes} bytes each, and {executor} has {memory}"
        );
        Ok(())
    }
}

/// What a provider of FFTs implements.
pub trait Fft: Send + Sync {
    /// Prepares a transform. `spec` is valid, and its batch is not empty.
    fn plan(&self, executor: &Executor, spec: &FftSpec) -> Result<Box<dyn Transform>>;
}

/// A provider's side of an [`FftPlan`]. It may hold handles, and is dropped with no regard to
/// unfinished work, so what its launches need belongs to its kernels.
pub trait Transform: Send + Sync {
    /// Launches the transform on `sink`, leaving the input as it is. Many streams may do so at once.
    fn run(&self, sink: &Sink, call: FftCall<'_>) -> Result<()>;
}

/// Operands that are the sink's, and exactly of a plan's types and shapes.
#[derive(Debug)]
#[non_exhaustive]
pub struct FftCall<'a> {
    /// The plan's own.
    pub spec: &'a FftSpec,
    /// What is transformed.
    pub input: Input<'a>,
    /// The result.
    pub output: Output<'a>,
}

/// A prepared transform, for any of its executor's streams and recorders at once. Clones are the same
/// plan, and dropping one never waits. See the [module](self) for an example.
#[derive(Clone)]
pub struct FftPlan(Arc<Plan>);

struct Plan {
    /// None for an empty batch.
    transform: Option<Box<dyn Transform>>,
    spec: FftSpec,
    executor: Executor,
}

impl FftPlan {
    /// What it was made from.
    pub fn spec(&self) -> &FftSpec {
        &self.0.spec
    }
}

impl fmt::Debug for FftPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FftPlan({:?} on {})", self.0.spec, self.0.executor)
    }
}

impl Executor {
    /// Prepares a transform. That can take much longer than running it, so keep the plan.
    pub fn fft_plan(&self, spec: &FftSpec) -> Result<FftPlan> {
        checking("fft", || spec.check(self))?;
        let provider = &self.fft()?.provider;
        let transform = (spec.batch > 0).then(|| provider.plan(self, spec)).transpose()?;
        Ok(FftPlan(Arc::new(Plan { transform, spec: spec.clone(), executor: self.clone() })))
    }
}

impl Sink {
    /// Runs a transform, on operands of exactly the plan's types and shapes.
    pub fn fft<'a>(
        &self,
        plan: &FftPlan,
        input: impl Into<Input<'a>>,
        output: impl Into<Output<'a>>,
    ) -> Result<()> {
        let (input, output): (Input<'_>, Output<'_>) = (input.into(), output.into());
        let Plan { transform, spec, executor } = &*plan.0;
        checking("fft", || {
            ensure!(
                executor == self.executor(),
                InvalidArgument,
                "the plan belongs to another executor than this one ({})",
                self.executor()
            );
            input.check_dense(self, "the input", spec.input_type(), &spec.input_shape())?;
            output.0.check_dense(self, "the output", spec.output_type(), &spec.output_shape())
        })?;
        match transform {
            Some(transform) => transform.run(self, FftCall { spec, input, output }),
            None => self.nothing(),
        }
    }
}
