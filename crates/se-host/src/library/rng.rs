//! Philox4x32-10, with a block in each lane of four vectors.

use fearless_simd::prelude::*;
use se_core::bytemuck::{cast_slice_mut, pod_read_unaligned};
use se_core::rng::{Distribution, Philox, Rng, RngCall};
use se_core::{Executor, Result, Sink};

use super::math::Elementary;
use super::routine::{Routine, Source};
use super::threads::Threads;

const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
/// Vectors of blocks that are worked on side by side, since each round waits for the last. More would
/// not fit 16 registers.
const CHAINS: usize = 3;
/// The words that are made at a time: a multiple of what any processor's chains hold.
const BATCH: usize = 4 * 16 * CHAINS;

pub fn open(executor: &Executor) -> Result<Box<dyn Rng>> {
    Ok(Box::new(Native(Routine::new("random", &Threads::of(executor)?))))
}

struct Native(Routine<1>);

impl Rng for Native {
    fn generate(&self, sink: &Sink, call: RngCall<'_>) -> Result<()> {
        let RngCall { state, distribution, output, .. } = call;
        self.0.launch(sink, [Source::Scalar(state)], output, move |threads, [state], mut output| {
            let (state, output) = (pod_read_unaligned::<Philox>(state.get()), output.get::<u32>());
            let normal = matches!(distribution, Distribution::NormalF32 | Distribution::NormalF64);
            let total_ns = output.len() as f32 * if normal { 0.5 } else { 0.25 };
            threads.for_rows(output, BATCH, total_ns, |batches, output| {
                let state = state.after::<u32>(batches.start * BATCH);
                vectorized!(simd => fill(simd, state, distribution, output));
                Ok(())
            })
        })
    }
}

#[inline(always)]
fn fill<S: Simd>(simd: S, mut state: Philox, distribution: Distribution, output: &mut [u32]) {
    // In 64-bit units for the alignment of `f64`.
    let mut last = [0u64; BATCH / 2];
    for part in output.chunks_mut(BATCH) {
        let whole = part.len() == BATCH;
        let batch = if whole { &mut *part } else { cast_slice_mut(&mut last) };
        for words in batch.chunks_exact_mut(4 * S::u64s::LEN * CHAINS) {
            blocks(simd, state, words);
            state = state.after::<u32>(words.len());
        }
        shape(distribution, &mut batch[..BATCH]);
        if !whole {
            part.copy_from_slice(&cast_slice_mut(&mut last)[..part.len()]);
        }
    }
}

/// Writes the blocks of [`CHAINS`] vectors.
///
/// A word is the low half of a 64-bit lane, whose other half is ignored. That is how processors
/// multiply, so no round has to move words between lanes.
#[inline(always)]
fn blocks<S: Simd>(simd: S, state: Philox, words: &mut [u32]) {
    const WORD: u64 = u32::MAX as u64;
    let (lanes, sequence) = (S::u64s::LEN, S::u64s::splat(simd, state.sequence));
    let mut chains = [[sequence; 4]; CHAINS];
    for (chain, counter) in chains.iter_mut().enumerate() {
        let offset = S::u64s::from_fn(simd, |lane| (chain * lanes + lane) as u64) + state.offset;
        *counter = [offset, offset >> 32, sequence, sequence >> 32];
    }
    let mut key = [state.seed as u32, (state.seed >> 32) as u32];
    for _ in 0..10 {
        let [low, high] = [u64::from(key[0]), u64::from(key[1])];
        for x in &mut chains {
            let (first, second) = ((x[0] & WORD) * MULTIPLIERS[0], (x[2] & WORD) * MULTIPLIERS[1]);
            *x = [(second >> 32) ^ x[1] ^ low, second, (first >> 32) ^ x[3] ^ high, first];
        }
        key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
    }
    for (x, words) in chains.into_iter().zip(words.chunks_exact_mut(4 * lanes)) {
        let (first, second) =
            ((x[0] & WORD) | (x[1] << 32)).interleave((x[2] & WORD) | (x[3] << 32));
        for (vector, words) in [first, second].into_iter().zip(words.chunks_exact_mut(2 * lanes)) {
            vector.bitcast::<S::u32s>().store_slice(words);
        }
    }
}

/// Turns words into numbers, in place.
#[inline(always)]
fn shape(distribution: Distribution, words: &mut [u32]) {
    macro_rules! floats {
        ($float:ident, $bits:ty, $signed:ty, $normal:expr) => {{
            const DIGITS: u32 = $float::MANTISSA_DIGITS;
            for bits in cast_slice_mut::<_, $bits>(words) {
                let top = (*bits >> (<$bits>::BITS - DIGITS)) as $signed;
                *bits = (top as $float / (1u64 << DIGITS) as $float).to_bits();
            }
            if distribution == $normal {
                for pair in cast_slice_mut::<_, [$float; 2]>(words) {
                    let radius = (-2.0 * (1.0 - pair[0]).logarithm()).sqrt();
                    let [cosine, sine] = pair[1].turn();
                    *pair = [radius * cosine, radius * sine];
                }
            }
        }};
    }
    use Distribution::*;
    match distribution {
        Bits => {}
        UniformF32 | NormalF32 => floats!(f32, u32, i32, NormalF32),
        UniformF64 | NormalF64 => floats!(f64, u64, i64, NormalF64),
    }
}
