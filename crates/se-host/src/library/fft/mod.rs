//! Fourier transforms, on rustfft: the last axis row by row, and the others a strip at a time.

mod odd;
mod real;

use std::sync::Arc;

use fearless_simd::SimdFloatElement;
use real::RealFft;
use rustfft::num_traits::Float;
use rustfft::{FftDirection, FftNum, FftPlanner};
use se_core::bytemuck::{Pod, cast_slice, cast_slice_mut};
use se_core::fft::{Fft, FftCall, FftKind, FftSpec, Transform};
use se_core::library::{Complex, DataType};
use se_core::{Executor, Result, Sink, ensure};

use super::routine::{Routine, Source};
use super::threads::{Shared, Threads, steps};
use super::transpose::transpose;
use super::workspace::Workspace;

/// The bytes that are transformed at a time, so that later passes over them stay in the cache.
const PIECE_BYTES: usize = 16 << 10;
/// The columns that are transformed together.
const STRIP: usize = 16;

trait Real: FftNum + Float + Pod + SimdFloatElement {}
impl Real for f32 {}
impl Real for f64 {}

type Line<T> = Arc<dyn rustfft::Fft<T>>;

fn number<T: Real>(value: f64) -> T {
    T::from_f64(value).unwrap_or_else(T::nan)
}

pub fn open(executor: &Executor) -> Result<Box<dyn Fft>> {
    Ok(Box::new(Native(Threads::of(executor)?)))
}

struct Native(Arc<Threads>);

impl Fft for Native {
    fn plan(&self, executor: &Executor, spec: &FftSpec) -> Result<Box<dyn Transform>> {
        check_tables_fit(executor, spec)?;
        Ok(match spec.precision {
            DataType::F32 => Box::new(Routine::new("fft", &Plan::<f32>::new(&self.0, spec))),
            _ => Box::new(Routine::new("fft", &Plan::<f64>::new(&self.0, spec))),
        })
    }
}

/// rustfft aborts if it cannot allocate its tables.
fn check_tables_fit(executor: &Executor, spec: &FftSpec) -> Result<()> {
    let points = |&len: &usize| {
        let rest = [2, 3, 5, 7, 11].into_iter().fold(len, |mut rest, factor| {
            while rest.is_multiple_of(factor) {
                rest /= factor;
            }
            rest
        });
        // A large prime factor becomes a convolution of up to four times its length.
        (2 * len).saturating_add(rest.saturating_mul(12))
    };
    let points = spec.lengths.iter().map(points).fold(0, usize::saturating_add);
    let bytes = points.saturating_mul(2 * spec.precision.size());
    // Asking the system takes longer than a small plan does.
    let free = if bytes < 64 << 20 { bytes } else { executor.memory_info()?.free };
    ensure!(bytes <= free, OutOfMemory, "the plan needs about {bytes} bytes, and {free} are free");
    Ok(())
}

struct Plan<T> {
    threads: Arc<Threads>,
    kind: FftKind,
    last: Last<T>,
    /// The other axes' transforms, each with the distance between its points in the spectrum.
    others: Vec<(Line<T>, usize)>,
    /// What the result is multiplied by.
    scale: T,
}

enum Last<T> {
    Complex(Line<T>),
    Real(RealFft<T>),
}

impl<T: Real> Transform for Routine<1, Plan<T>> {
    fn run(&self, sink: &Sink, call: FftCall<'_>) -> Result<()> {
        let input = [Source::Memory(call.input.bytes())];
        self.launch(sink, input, call.output.bytes(), |plan, [input], mut output| {
            plan.run(input.get(), output.get())
        })
    }
}

/// About how long transforms of `len` take over this many complex points.
fn total_ns<T>(points: usize, len: usize) -> f32 {
    points as f32 * (len.ilog2() + 2) as f32 * 0.025 * size_of::<T>() as f32
}

impl<T: Real> Plan<T> {
    fn new(threads: &Arc<Threads>, spec: &FftSpec) -> Arc<Self> {
        let (kind, mut planner) = (spec.kind, FftPlanner::new());
        let direction =
            if kind.is_inverse() { FftDirection::Inverse } else { FftDirection::Forward };
        let mut lengths = spec.lengths.iter().copied().rev();
        let len = lengths.next().unwrap_or(1);
        let (last, mut stride) = match kind.is_real() {
            true => (Last::Real(RealFft::new(&mut planner, len, direction)), len / 2 + 1),
            false => (Last::Complex(planner.plan_fft(len, direction)), len),
        };
        let others = lengths.filter(|&len| len > 1).map(|len| {
            stride *= len;
            (planner.plan_fft(len, direction), stride / len)
        });
        let points = if kind.is_inverse() { spec.lengths.iter().product() } else { 1 };
        let scale = number(1.0 / points as f64);
        Arc::new(Self { threads: threads.clone(), kind, last, others: others.collect(), scale })
    }

    fn run(&self, input: &[T], output: &mut [T]) -> Result<()> {
        if self.kind != FftKind::RealInverse {
            self.rows(input, output)?;
            return self.others.iter().try_for_each(|axis| self.columns(axis, None, output));
        }
        // The real transform comes last, so the others need a spectrum of their own.
        let Some((first, rest)) = self.others.split_first() else {
            return self.rows(input, output);
        };
        let mut spectrum = Workspace::new(input.len())?;
        self.columns(first, Some(input), &mut spectrum)?;
        rest.iter().try_for_each(|axis| self.columns(axis, None, &mut spectrum))?;
        self.rows(&spectrum, output)
    }

    /// Transforms the last axis, and scales.
    fn rows(&self, input: &[T], output: &mut [T]) -> Result<()> {
        let (len, scratch_len) = match &self.last {
            Last::Complex(line) => (line.len(), line.get_immutable_scratch_len()),
            Last::Real(real) => (real.len, real.scratch_len()),
        };
        let [from, to] = match self.kind {
            FftKind::RealForward => [len, 2 * (len / 2 + 1)],
            FftKind::RealInverse => [2 * (len / 2 + 1), len],
            _ => [2 * len; 2],
        };
        let at_once = (PIECE_BYTES / size_of::<T>() / to).max(1);
        self.threads.for_rows(output, to, total_ns::<T>(input.len() / 2, len), |rows, output| {
            let mut scratch = Workspace::new(scratch_len)?;
            let input = &input[rows.start * from..rows.end * from];
            for (input, output) in input.chunks(at_once * from).zip(output.chunks_mut(at_once * to))
            {
                match &self.last {
                    Last::Real(real) if self.kind == FftKind::RealForward => {
                        real.forward(input, cast_slice_mut(output), &mut scratch);
                    }
                    Last::Real(real) => {
                        real.inverse(cast_slice(input), output, self.scale, &mut scratch)
                    }
                    Last::Complex(line) => {
                        let (signal, spectrum) = (cast_slice(input), cast_slice_mut(output));
                        line.process_immutable_with_scratch(signal, spectrum, &mut scratch);
                        let scale = self.scale;
                        if scale != T::one() {
                            vectorized!(for value in output {
                                *value *= scale;
                            });
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// Transforms another axis of `input`, or else of `output` in place.
    fn columns(
        &self,
        axis: &(Line<T>, usize),
        input: Option<&[T]>,
        output: &mut [T],
    ) -> Result<()> {
        let (ref line, stride) = *axis;
        let (len, output) = (line.len(), cast_slice_mut::<_, Complex<T>>(output));
        let (points, strips, width) = (output.len(), stride.div_ceil(STRIP), stride.min(STRIP));
        let output = Shared::new(output);
        let count = points / (len * stride) * strips;
        self.threads.for_each(count, 1.5 * total_ns::<T>(points, len), |items| {
            let mut lines = Workspace::<Complex<T>>::new(width * len)?;
            let mut scratch = Workspace::new(line.get_inplace_scratch_len())?;
            // Strips interleave, so a thread can borrow only one row of its own at a time.
            let mut block = [Complex::new(T::zero(), T::zero()); STRIP * STRIP];
            for item in items {
                let first = item % strips * STRIP;
                let (start, width) =
                    (item / strips * len * stride + first, width.min(stride - first));
                let place = |row: usize| start + row * stride..start + row * stride + width;
                for rows in steps(0..len, STRIP) {
                    for (row, copy) in rows.clone().zip(block.chunks_mut(STRIP)) {
                        copy[..width].copy_from_slice(match input {
                            Some(input) => &cast_slice(input)[place(row)],
                            // SAFETY: the strip is this thread's.
                            None => unsafe { output.part(place(row)) },
                        });
                    }
                    transpose(
                        [rows.len(), width],
                        (&block, STRIP),
                        (&mut lines[rows.start..], len),
                    );
                }
                line.process_with_scratch(&mut lines[..width * len], &mut scratch);
                for rows in steps(0..len, STRIP) {
                    transpose(
                        [width, rows.len()],
                        (&lines[rows.start..], len),
                        (&mut block, STRIP),
                    );
                    for (row, copy) in rows.zip(block.chunks(STRIP)) {
                        // SAFETY: likewise.
                        unsafe { output.part(place(row)) }.copy_from_slice(&copy[..width]);
                    }
                }
            }
            Ok(())
        })
    }
}
