//! Random numbers.

use std::f64::consts::TAU;

use se_core::Binding;
use se_core::library::DataType::{F32, F64};
use se_core::library::{Complex32, DataType};
use se_core::rng::Philox;

use super::lab::{Array, Lab, epsilon};
use crate::runner::cases;
use crate::support::*;

/// The vectors for Philox4x32-10 in Random123's `kat_vectors`, with the low word of each pair last.
const KNOWN_ANSWERS: [(Philox, [u32; 4]); 3] = [
    (Philox::new(0), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]),
    (
        Philox { seed: !0, offset: !0, sequence: !0 },
        [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd],
    ),
    (
        Philox {
            seed: 0x299f31d0_a4093822,
            offset: 0x85a308d3_243f6a88,
            sequence: 0x03707344_13198a2e,
        },
        [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1],
    ),
];

fn words(state: Philox) -> impl Iterator<Item = u32> {
    let halves = |value: u64| [value as u32, (value >> 32) as u32];
    (0..).flat_map(move |block| {
        let ([mut a, mut b], [mut c, mut d]) =
            (halves(state.offset.wrapping_add(block)), halves(state.sequence));
        let mut key = halves(state.seed);
        for _ in 0..10 {
            let (first, second) =
                (halves(0xd2511f53 * u64::from(a)), halves(0xcd9e8d57 * u64::from(c)));
            [a, b, c, d] = [second[1] ^ b ^ key[0], second[0], first[1] ^ d ^ key[1], first[0]];
            key = [key[0].wrapping_add(0x9e3779b9), key[1].wrapping_add(0xbb67ae85)];
        }
        [a, b, c, d]
    })
}

fn uniforms(state: Philox, data_type: DataType, len: usize) -> Vec<f64> {
    let words = Vec::from_iter(words(state).take(len * data_type.size() / 4).map(u64::from));
    match data_type {
        F32 => words.iter().map(|word| (word >> 8) as f64 / 2f64.powi(24)).collect(),
        _ => words
            .chunks(2)
            .map(|pair| ((pair[1] << 32 | pair[0]) >> 11) as f64 / 2f64.powi(53))
            .collect(),
    }
}

/// Many states are about to carry into the offset's high word, or to wrap around. The first lengths
/// are long enough to be shared between threads.
fn random_case(lab: &mut Lab, round: usize) -> (Philox, DataType, usize) {
    let len = if round < 2 { 40_003 } else { lab.size_or_none(1100) };
    let (anywhere, before) = (lab.random.u64(..), lab.random.u64(..=len as u64 / 4));
    let offset = lab.pick(&[0, anywhere, u64::from(u32::MAX) - before, u64::MAX - before]);
    (
        Philox { seed: lab.random.u64(..), offset, sequence: lab.random.u64(..) },
        [F32, F64][round % 2],
        len,
    )
}

cases!(
    fn philox_gives_its_published_answers(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let mut block = stream.zeros(4)?;
        for (state, answer) in KNOWN_ANSWERS {
            stream.random_bits(state, &mut block)?;
            assert_eq!(stream.download(&block)?, answer);
            assert!(words(state).take(4).eq(answer), "the reference is wrong");
        }
    }

    fn bits_match_the_reference_at_any_length_and_offset(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..24 {
            let ((state, _, len), start) = (random_case(lab, round), round % 4);
            let mut buffer = lab.stream.zeros::<u32>(start + len + 4)?;
            lab.stream.random_bits(state, buffer.slice_mut(start..start + len)?)?;
            let expected = vec![0; start].into_iter().chain(words(state).take(len)).chain([0; 4]);
            assert!(expected.eq(lab.stream.download(&buffer)?), "{len} words of {state:?} differ");
        }
    }

    fn uniform_numbers_are_exactly_the_references(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..24 {
            let case @ (state, data_type, len) = random_case(lab, round);
            let found = lab.call([], &Array::nans(data_type, len), |sink, [], y| {
                sink.random_uniform(state, y)
            })?;
            assert!(found.reals() == uniforms(state, data_type, len), "{case:?} differs");
        }
    }

    fn normal_numbers_match_the_reference_to_rounding(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..24 {
            let case @ (state, data_type, len) = random_case(lab, round);
            let uniforms = uniforms(state, data_type, len.next_multiple_of(2));
            let expected = uniforms.chunks(2).flat_map(|pair| {
                let (radius, (sine, cosine)) =
                    ((-2.0 * (1.0 - pair[0]).ln()).sqrt(), (TAU * pair[1]).sin_cos());
                [radius * cosine, radius * sine]
            });
            let found = lab.call([], &Array::nans(data_type, len), |sink, [], y| {
                sink.random_normal(state, y)
            })?;
            found.check(&Vec::from_iter(expected.take(len)), 32.0 * epsilon(data_type), case)?;
        }
    }

    fn a_replay_draws_from_the_state_that_is_bound(rig: &Rig) {
        let (stream, recorder) = (rig.executor.stream()?, rig.executor.recorder());
        recorder.random_bits(&recorder.scalar::<Philox>("state")?, &mut recorder.slot("y", 8)?)?;
        let (commands, mut y, mut state) =
            (recorder.finish()?, stream.zeros::<u32>(24)?, Philox::new(5));
        for start in [0, 8, 16] {
            stream.submit(
                &commands,
                [
                    Binding::scalar("state", state),
                    Binding::write("y", y.slice_mut(start..start + 8)?),
                ],
            )?;
            state = state.after::<u32>(8);
        }
        assert_eq!(stream.download(&y)?, Vec::from_iter(words(Philox::new(5)).take(24)));
    }

    fn a_wrong_output_or_state_is_refused_by_name(rig: &Rig) {
        let (stream, state) = (rig.executor.stream()?, Philox::new(1));
        let (mut complex, mut y) = (stream.zeros::<Complex32>(4)?, stream.zeros::<f32>(4)?);
        assert_invalid(
            stream.random_normal(state, &mut complex),
            &["random_normal", "the output is of c64"],
        );
        let mut foreign = rig.sibling(0)?.executor.zeros::<f32>(4)?;
        assert_invalid(
            stream.random_uniform(state, &mut foreign),
            &["the output", "another executor"],
        );
        let recorder = rig.executor.recorder();
        assert_invalid(
            stream.random_uniform(&recorder.scalar::<Philox>("state")?, &mut y),
            &["the state"],
        );
        assert_eq!(stream.download(&y)?, [0.0; 4]);
    }
);
