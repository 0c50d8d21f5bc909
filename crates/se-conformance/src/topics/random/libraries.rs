//! Library calls whose results are exact, so that the model can have their bits.

use fastrand::Rng;
use se_core::blas::Gemm;
use se_core::dnn::{Activation, Conv2d, Images, Window};
use se_core::fft::{FftKind, FftSpec};
use se_core::library::{Complex32, DataType, Library};
use se_core::rng::Philox;
use se_core::{Executor, Stream, ViewMut};

use super::slot::LONGEST;
use crate::support::Outcome;

pub struct Libraries {
    supported: Vec<Library>,
    /// The generator's first words, as it gave them with no other work about.
    words: Vec<u32>,
}

impl Libraries {
    pub fn of(executor: &Executor) -> Outcome<Self> {
        let mut supported = vec![Library::Blas, Library::Fft, Library::Rng, Library::Dnn];
        supported.retain(|&library| executor.supports(library));
        let (stream, mut words) = (executor.stream()?, executor.zeros(2 * LONGEST)?);
        if executor.supports(Library::Rng) {
            stream.random_bits(Philox::new(1), &mut words)?;
        }
        Ok(Self { supported, words: stream.download(&words)? })
    }

    /// Enqueues writing all of `dst` on the last stream, and says with what. The others make the
    /// operands, which are dropped while they are in use.
    pub fn write(
        &self,
        random: &mut Rng,
        [first, second, last]: [&Stream; 3],
        dst: ViewMut<'_, u32>,
    ) -> Outcome<Vec<u32>> {
        let len = dst.len();
        let x: Vec<_> = (0..=len).map(|_| f32::from(random.u8(1..))).collect();
        let scale = f32::from(random.u8(1..));
        let sums = || x.windows(2).map(|x| (scale * x[0] + x[1]).to_bits()).collect();
        let weights = second.upload(&[scale, 1.0])?;
        Ok(match random.choice(&self.supported) {
            Some(Library::Blas) => {
                let pairs = first.upload(&x.windows(2).collect::<Vec<_>>().concat())?;
                last.gemm(&Gemm::new(len, 1, 2), &pairs, &weights, dst.cast::<f32>()?)?;
                sums()
            }
            Some(Library::Dnn) => {
                let conv = Conv2d::new(Images::nhwc(1, 1, len + 1, 1), 1, Window::new([1, 2]));
                let x = first.upload(&x)?;
                last.conv2d(&conv, &x, &weights, None, Activation::Relu, dst.cast()?)?;
                sums()
            }
            Some(Library::Fft) => {
                // The spectrum of two points is their sum and their difference.
                let points = x.iter().flat_map(|x| [256.0 + x, 257.0, *x, 1.0]);
                let points: Vec<_> = points.take(len.next_multiple_of(4)).collect();
                let spec = FftSpec::new(FftKind::Forward, DataType::F32, &[2]);
                let plan = last.executor().fft_plan(&spec.batch(points.len() / 4))?;
                let signal = first.upload::<Complex32>(bytemuck::cast_slice(&points))?;
                let mut spectrum = first.zeros::<Complex32>(signal.len())?;
                second.fft(&plan, &signal, &mut spectrum)?;
                last.copy(spectrum.view().cast()?.slice(..len)?, dst)?;
                let spectrum = x.iter().flat_map(|x| [256.0 + 2.0 * x, 258.0, 256.0, 256.0]);
                spectrum.take(len).map(f32::to_bits).collect()
            }
            Some(_) => {
                let start = 4 * random.usize(..LONGEST / 4);
                last.random_bits(Philox::new(1).after::<u32>(start), dst)?;
                self.words[start..][..len].to_vec()
            }
            None => {
                last.fill(dst, 0)?;
                vec![0; len]
            }
        })
    }
}
