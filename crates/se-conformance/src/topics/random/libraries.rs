//! Library calls whose results are exact, so that the model can have their bits.

use fastrand::Rng;
use se_core::{Executor, Stream, ViewMut};

use crate::support::Outcome;

/// The arguments are those of [`Libraries::write`].
type Call =
    Box<dyn Fn(&mut Rng, [&Stream; 3], ViewMut<'_, u32>) -> Outcome<Vec<u32>> + Send + Sync>;

/// Gives a library's call, if the executor has that library.
type Opener = fn(&Executor) -> Outcome<Option<Call>>;

const OPENERS: &[Opener] = &[
    #[cfg(feature = "blas")]
    gemm,
    #[cfg(feature = "dnn")]
    convolution,
    #[cfg(feature = "fft")]
    transform,
    #[cfg(feature = "rng")]
    random_bits,
];

pub struct Libraries(Vec<Call>);

impl Libraries {
    pub fn of(executor: &Executor) -> Outcome<Self> {
        let calls = OPENERS.iter().filter_map(|open| open(executor).transpose());
        calls.collect::<Outcome<_>>().map(Self)
    }

    /// Enqueues writing all of `dst` on the last stream, and says with what. The others make the
    /// operands, which are dropped while they are in use.
    pub fn write(
        &self,
        random: &mut Rng,
        streams: [&Stream; 3],
        dst: ViewMut<'_, u32>,
    ) -> Outcome<Vec<u32>> {
        if let Some(call) = random.choice(&self.0) {
            return call(random, streams, dst);
        }
        let zeros = vec![0; dst.len()];
        streams[2].fill(dst, 0)?;
        Ok(zeros)
    }
}

/// A signal, two weights, and the bits of the `len` weighted sums of neighbours.
#[cfg(feature = "blas")]
fn weighted_sums(random: &mut Rng, len: usize) -> (Vec<f32>, [f32; 2], Vec<u32>) {
    let x: Vec<_> = (0..=len).map(|_| f32::from(random.u8(1..))).collect();
    let scale = f32::from(random.u8(1..));
    let sums = x.windows(2).map(|x| (scale * x[0] + x[1]).to_bits()).collect();
    (x, [scale, 1.0], sums)
}

#[cfg(feature = "blas")]
fn gemm(executor: &Executor) -> Outcome<Option<Call>> {
    let call: Call = Box::new(|random, [first, second, last], dst| {
        let (x, weights, sums) = weighted_sums(random, dst.len());
        let pairs = first.upload(&x.windows(2).collect::<Vec<_>>().concat())?;
        let gemm = se_core::blas::Gemm::new(dst.len(), 1, 2);
        last.gemm(&gemm, &pairs, &second.upload(&weights)?, dst.cast::<f32>()?)?;
        Ok(sums)
    });
    Ok(executor.supports(se_core::library::Library::Blas).then_some(call))
}

#[cfg(feature = "dnn")]
fn convolution(executor: &Executor) -> Outcome<Option<Call>> {
    use se_core::dnn::{Activation, Conv2d, Images, Window};

    let call: Call = Box::new(|random, [first, second, last], dst| {
        let (x, weights, sums) = weighted_sums(random, dst.len());
        let conv = Conv2d::new(Images::nhwc(1, 1, x.len(), 1), 1, Window::new([1, 2]));
        let (x, weights) = (first.upload(&x)?, second.upload(&weights)?);
        last.conv2d(&conv, &x, &weights, None, Activation::Relu, dst.cast()?)?;
        Ok(sums)
    });
    Ok(executor.supports(se_core::library::Library::Dnn).then_some(call))
}

/// The spectrum of two points is their sum and their difference.
#[cfg(feature = "fft")]
fn transform(executor: &Executor) -> Outcome<Option<Call>> {
    use se_core::fft::{FftKind, FftSpec};
    use se_core::library::{Complex32, DataType, Library};

    let call: Call = Box::new(|random, [first, second, last], dst| {
        let len = dst.len();
        let x: Vec<_> = (0..len.div_ceil(4)).map(|_| f32::from(random.u8(1..))).collect();
        let points: Vec<_> = x.iter().flat_map(|x| [256.0 + x, 257.0, *x, 1.0]).collect();
        let spec = FftSpec::new(FftKind::Forward, DataType::F32, &[2]);
        let plan = last.executor().fft_plan(&spec.batch(x.len()))?;
        let signal = first.upload::<Complex32>(bytemuck::cast_slice(&points))?;
        let mut spectrum = first.zeros::<Complex32>(signal.len())?;
        second.fft(&plan, &signal, &mut spectrum)?;
        last.copy(spectrum.view().cast()?.slice(..len)?, dst)?;
        let spectrum = x.iter().flat_map(|x| [256.0 + 2.0 * x, 258.0, 256.0, 256.0]);
        Ok(spectrum.take(len).map(f32::to_bits).collect())
    });
    Ok(executor.supports(Library::Fft).then_some(call))
}

/// The model is the generator's first words, as it gave them with no other work about.
#[cfg(feature = "rng")]
fn random_bits(executor: &Executor) -> Outcome<Option<Call>> {
    use se_core::rng::Philox;

    use super::slot::LONGEST;

    if !executor.supports(se_core::library::Library::Rng) {
        return Ok(None);
    }
    let (stream, mut words) = (executor.stream()?, executor.zeros(2 * LONGEST)?);
    stream.random_bits(Philox::new(1), &mut words)?;
    let words = stream.download(&words)?;
    Ok(Some(Box::new(move |random, [.., last], dst| {
        let (start, len) = (4 * random.usize(..LONGEST / 4), dst.len());
        last.random_bits(Philox::new(1).after::<u32>(start), dst)?;
        Ok(words[start..][..len].to_vec())
    })))
}
