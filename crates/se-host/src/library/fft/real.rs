//! Transforms of real signals, through complex ones.
//!
//! A signal of even length is read as complex numbers. The realfft crate does that too, but overwrites
//! its input and has no vector code.

use std::f64::consts::TAU;

use rustfft::{FftDirection, FftPlanner};
use se_core::bytemuck::{cast_slice, cast_slice_mut};
use se_core::library::Complex;

use super::odd::OddFft;
use super::{Line, Real, number};

pub(super) struct RealFft<T> {
    pub len: usize,
    method: Method<T>,
}

enum Method<T> {
    Even(EvenFft<T>),
    Odd(OddFft<T>),
    /// Any other signal is widened to complex numbers.
    Widened(Line<T>),
}

impl<T: Real> RealFft<T> {
    pub fn new(planner: &mut FftPlanner<T>, len: usize, direction: FftDirection) -> Self {
        let method = if len.is_multiple_of(2) {
            Method::Even(EvenFft::new(planner, len, direction))
        } else if let Some(odd) = OddFft::new(planner, len, direction) {
            Method::Odd(odd)
        } else {
            Method::Widened(planner.plan_fft(len, direction))
        };
        Self { len, method }
    }

    pub fn scratch_len(&self) -> usize {
        match &self.method {
            Method::Even(EvenFft { line, .. }) => {
                line.len() + line.get_immutable_scratch_len().max(line.get_outofplace_scratch_len())
            }
            Method::Odd(odd) => odd.scratch_len(),
            Method::Widened(line) => line.len() + line.get_inplace_scratch_len(),
        }
    }

    pub fn forward(&self, signals: &[T], spectra: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        let (len, half) = (self.len, self.len / 2);
        for (signal, spectrum) in signals.chunks(len).zip(spectra.chunks_mut(half + 1)) {
            match &self.method {
                Method::Even(even) => even.forward(signal, spectrum, scratch),
                Method::Odd(odd) => odd.forward(signal, spectrum, scratch),
                Method::Widened(line) => {
                    let (work, scratch) = scratch.split_at_mut(len);
                    vectorized!(for (work, &x) in work.iter_mut().zip(signal) {
                        *work = Complex::new(x, T::zero());
                    });
                    line.process_with_scratch(work, scratch);
                    spectrum.copy_from_slice(&work[..=half]);
                    spectrum[0].im = T::zero();
                }
            }
        }
    }

    /// The imaginary parts that symmetry makes 0 are not used.
    pub fn inverse(
        &self,
        spectra: &[Complex<T>],
        signals: &mut [T],
        scale: T,
        scratch: &mut [Complex<T>],
    ) {
        let (len, half) = (self.len, self.len / 2);
        for (spectrum, signal) in spectra.chunks(half + 1).zip(signals.chunks_mut(len)) {
            match &self.method {
                Method::Even(even) => even.inverse(spectrum, signal, scale, scratch),
                Method::Odd(odd) => odd.inverse(spectrum, signal, scale, scratch),
                Method::Widened(line) => {
                    let (work, scratch) = scratch.split_at_mut(len);
                    work[0] = Complex::new(spectrum[0].re, T::zero());
                    for (k, &value) in spectrum.iter().enumerate().skip(1) {
                        (work[k], work[len - k]) = (value, value.conj());
                    }
                    line.process_with_scratch(work, scratch);
                    signal.iter_mut().zip(&*work).for_each(|(x, work)| *x = work.re * scale);
                }
            }
        }
    }
}

struct EvenFft<T> {
    line: Line<T>,
    /// `-i e^(-2 pi i k / len)` for each k from 1 up to a quarter of the length, or the conjugates for
    /// an inverse.
    twiddles: Vec<Complex<T>>,
}

impl<T: Real> EvenFft<T> {
    fn new(planner: &mut FftPlanner<T>, len: usize, direction: FftDirection) -> Self {
        let sign = if direction == FftDirection::Forward { -1.0 } else { 1.0 };
        let twiddles = (1..=len / 4).map(|k| {
            let (sine, cosine) = (TAU * k as f64 / len as f64).sin_cos();
            Complex::new(number(-sine), number(sign * cosine))
        });
        Self { line: planner.plan_fft(len / 2, direction), twiddles: twiddles.collect() }
    }

    #[inline]
    fn forward(&self, signal: &[T], spectrum: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        let (half, zero) = (signal.len() / 2, T::zero());
        let (work, scratch) = scratch.split_at_mut(half);
        self.line.process_immutable_with_scratch(cast_slice(signal), work, scratch);
        let Complex { re, im } = work[0];
        (spectrum[0], spectrum[half]) = (Complex::new(re + im, zero), Complex::new(re - im, zero));
        self.mix(&work[1..], &mut spectrum[1..half], number(0.5));
    }

    #[inline]
    fn inverse(
        &self,
        spectrum: &[Complex<T>],
        signal: &mut [T],
        scale: T,
        scratch: &mut [Complex<T>],
    ) {
        let half = signal.len() / 2;
        let (work, scratch) = scratch.split_at_mut(half);
        let (first, last) = (spectrum[0].re, spectrum[half].re);
        work[0] = Complex::new(first + last, first - last).scale(scale);
        self.mix(&spectrum[1..half], &mut work[1..], scale);
        self.line.process_outofplace_with_scratch(work, cast_slice_mut(signal), scratch);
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

#[cfg(test)]
mod tests {
    use rustfft::num_traits::Float;

    use super::*;
    use crate::library::level::for_each_level;

    /// The signal under test lies between two that would spoil it if they were mixed with it.
    fn compare<T: Real>(len: usize, random: &mut fastrand::Rng) {
        let (planner, kept) = (&mut FftPlanner::<T>::new(), len / 2 + 1);
        let nans = |len| vec![Complex::new(T::nan(), T::nan()); len];
        let signal = Vec::from_iter((0..len).map(|_| number::<T>(random.f64() - 0.5)));
        let mut expected = Vec::from_iter(signal.iter().map(Complex::from));
        planner.plan_fft_forward(len).process(&mut expected);
        let error = T::epsilon() * number::<T>(16.0);

        let signals = [&vec![T::nan(); len][..], &signal, &vec![number(1e30); len]].concat();
        let (forward, mut spectra) =
            (RealFft::new(planner, len, FftDirection::Forward), nans(3 * kept));
        forward.forward(&signals, &mut spectra, &mut nans(forward.scratch_len()));
        for (found, expected) in spectra[kept..][..kept].iter().zip(&expected) {
            assert!((found - expected).norm() <= error * number::<T>((len as f64).sqrt()), "{len}");
        }

        spectra[kept].im = T::nan();
        let (inverse, mut again) =
            (RealFft::new(planner, len, FftDirection::Inverse), vec![T::nan(); 3 * len]);
        let scale = number(1.0 / len as f64);
        inverse.inverse(&spectra, &mut again, scale, &mut nans(inverse.scratch_len()));
        for (&found, &expected) in again[len..].iter().zip(&signal) {
            assert!(Float::abs(found - expected) <= error, "{len}");
        }
    }

    #[test]
    fn each_signal_is_right_whatever_its_neighbours_hold() -> se_core::Result<()> {
        let random = &mut fastrand::Rng::with_seed(1);
        for_each_level(|| {
            for len in (1..200).step_by(6).chain([2, 48, 51, 63, 315, 17 * 17, 61 * 67, 3375]) {
                compare::<f32>(len, random);
                compare::<f64>(len, random);
            }
            Ok(())
        })
    }
}
