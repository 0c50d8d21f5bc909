//! Philox4x32-10, with a block in each lane of a vector.

use fearless_simd::prelude::*;
use se_core::bytemuck::{cast_slice_mut, pod_read_unaligned};
use se_core::rng::{Distribution, Philox, Rng, RngCall};
use se_core::{Executor, Result, Sink};

use super::math::Elementary;
use super::routine::{Routine, Source};
use super::threads::Threads;

const MULTIPLIERS: [u32; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
/// Vectors of blocks that are worked on side by side, since each round waits for the last.
const CHAINS: usize = 4;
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
        for words in batch.chunks_exact_mut(4 * S::u32s::LEN * CHAINS) {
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
#[inline(always)]
fn blocks<S: Simd>(simd: S, state: Philox, words: &mut [u32]) {
    let lanes = S::u32s::LEN;
    let halves = |value: u64| [value as u32, (value >> 32) as u32];
    let ([low, high], sequence) = (halves(state.offset), halves(state.sequence));
    let mut chains = [[S::u32s::splat(simd, 0); 4]; CHAINS];
    for (chain, counter) in chains.iter_mut().enumerate() {
        let ahead = S::u32s::from_fn(simd, |lane| (chain * lanes + lane) as u32);
        let (low, high) = (ahead + low, S::u32s::splat(simd, high));
        *counter = [
            low,
            low.simd_lt(ahead).select(high + 1, high),
            S::u32s::splat(simd, sequence[0]),
            S::u32s::splat(simd, sequence[1]),
        ];
    }
    let mut key = halves(state.seed);
    for _ in 0..10 {
        for x in &mut chains {
            let (low_0, high_0) = multiply::<S>(x[0], MULTIPLIERS[0]);
            let (low_2, high_2) = multiply::<S>(x[2], MULTIPLIERS[1]);
            *x = [high_2 ^ x[1] ^ key[0], low_2, high_0 ^ x[3] ^ key[1], low_0];
        }
        key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
    }
    for (x, words) in chains.into_iter().zip(words.chunks_exact_mut(4 * lanes)) {
        let (even, odd) = (x[0].interleave(x[2]), x[1].interleave(x[3]));
        let (first, second) = (even.0.interleave(odd.0), even.1.interleave(odd.1));
        let in_order = [first.0, first.1, second.0, second.1];
        for (vector, words) in in_order.into_iter().zip(words.chunks_exact_mut(lanes)) {
            vector.store_slice(words);
        }
    }
}

/// The low and high words of each product.
#[inline(always)]
fn multiply<S: Simd>(x: S::u32s, by: u32) -> (S::u32s, S::u32s) {
    let (first, second) = x.widening_mul(by);
    first.bitcast::<S::u32s>().deinterleave(second.bitcast::<S::u32s>())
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
