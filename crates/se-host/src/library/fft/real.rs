//! Transforms of real signals, through complex ones.
//!
//! A signal of even length is read as complex numbers, and one of odd length is widened to them.
//! The realfft crate does the former too, but overwrites its input and has no vector code.

use std::f64::consts::TAU;

use rustfft::{FftDirection, FftPlanner};
use se_core::bytemuck::{cast_slice, cast_slice_mut};
use se_core::library::Complex;

use super::{Line, Real};

pub(super) fn number<T: Real>(value: f64) -> T {
    T::from_f64(value).unwrap_or_else(T::nan)
}

pub(super) struct RealFft<T> {
    pub len: usize,
    line: Line<T>,
    /// For an even length, `-i e^(-2 pi i k / len)` for each k from 1 up to a quarter of it, or the
    /// conjugates for an inverse.
    twiddles: Vec<Complex<T>>,
}

impl<T: Real> RealFft<T> {
    pub fn new(planner: &mut FftPlanner<T>, len: usize, direction: FftDirection) -> Self {
        if len % 2 == 1 {
            return Self { len, line: planner.plan_fft(len, direction), twiddles: Vec::new() };
        }
        let sign = if direction == FftDirection::Forward { -1.0 } else { 1.0 };
        let twiddles = (1..=len / 4).map(|k| {
            let (sine, cosine) = (TAU * k as f64 / len as f64).sin_cos();
            Complex::new(number(-sine), number(sign * cosine))
        });
        Self { len, line: planner.plan_fft(len / 2, direction), twiddles: twiddles.collect() }
    }

    pub fn scratch_len(&self) -> usize {
        let line = &self.line;
        line.len()
            + line
                .get_immutable_scratch_len()
                .max(line.get_inplace_scratch_len())
                .max(line.get_outofplace_scratch_len())
    }

    pub fn forward(&self, signals: &[T], spectra: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        let (len, half, zero) = (self.len, self.len / 2, T::zero());
        let (work, scratch) = scratch.split_at_mut(self.line.len());
        for (signal, spectrum) in signals.chunks(len).zip(spectra.chunks_mut(half + 1)) {
            if len % 2 == 1 {
                vectorized!(for (work, &x) in work.iter_mut().zip(signal) {
                    *work = Complex::new(x, zero);
                });
                self.line.process_with_scratch(work, scratch);
                spectrum.copy_from_slice(&work[..=half]);
                spectrum[0].im = zero;
                continue;
            }
            self.line.process_immutable_with_scratch(cast_slice(signal), work, scratch);
            let Complex { re, im } = work[0];
            (spectrum[0], spectrum[half]) =
                (Complex::new(re + im, zero), Complex::new(re - im, zero));
            self.mix(&work[1..], &mut spectrum[1..half], number(0.5));
        }
    }

    /// The imaginary parts that symmetry makes 0 are not read.
    pub fn inverse(
        &self,
        spectra: &[Complex<T>],
        signals: &mut [T],
        scale: T,
        scratch: &mut [Complex<T>],
    ) {
        let (len, half) = (self.len, self.len / 2);
        let (work, scratch) = scratch.split_at_mut(self.line.len());
        for (spectrum, signal) in spectra.chunks(half + 1).zip(signals.chunks_mut(len)) {
            if len % 2 == 1 {
                work[0] = Complex::new(spectrum[0].re, T::zero());
                for (k, &value) in spectrum.iter().enumerate().skip(1) {
                    (work[k], work[len - k]) = (value, value.conj());
                }
                self.line.process_with_scratch(work, scratch);
                signal.iter_mut().zip(&*work).for_each(|(x, work)| *x = work.re * scale);
                continue;
            }
            let (first, last) = (spectrum[0].re, spectrum[half].re);
            work[0] = Complex::new(first + last, first - last).scale(scale);
            self.mix(&spectrum[1..half], &mut work[1..], scale);
            self.line.process_outofplace_with_scratch(work, cast_slice_mut(signal), scratch);
        }
    }

    /// Goes between the spectrum of a signal and that of its pairs, for frequencies above 0. Each
    /// frequency is mixed with its mirror image.
    fn mix(&self, src: &[Complex<T>], dst: &mut [Complex<T>], scale: T) {
        let pairs = src.len() / 2;
        if src.len() % 2 == 1 {
            dst[pairs] = src[pairs].conj().scale(scale + scale);
        }
        let (low, high) = dst.split_at_mut(src.len() - pairs);
        vectorized!(mix_pairs(src, &self.twiddles[..pairs], low, high, scale));
    }
}

#[inline(always)]
fn mix_pairs<T: Real>(
    src: &[Complex<T>],
    twiddles: &[Complex<T>],
    low: &mut [Complex<T>],
    high: &mut [Complex<T>],
    scale: T,
) {
    let pairs = twiddles.len();
    let (src_low, src_high) = (&src[..pairs], &src[src.len() - pairs..]);
    let (low, high) = (&mut low[..pairs], &mut high[..pairs]);
    for index in 0..pairs {
        let (a, b) = (src_low[index], src_high[pairs - 1 - index].conj());
        let (even, odd) = (a + b, (a - b) * twiddles[index]);
        (low[index], high[pairs - 1 - index]) =
            ((even + odd).scale(scale), (even - odd).conj().scale(scale));
    }
}
