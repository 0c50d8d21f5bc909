//! Fourier transforms.

use std::f64::consts::TAU;

use se_core::fft::{FftKind, FftSpec};
use se_core::library::DataType::{C64, F16, F32, F64};
use se_core::library::{Complex32, Complex64};
use se_core::{Binding, ErrorKind};

use super::lab::{Array, Lab, epsilon};
use crate::runner::cases;
use crate::support::*;

const KINDS: [FftKind; 4] =
    [FftKind::Forward, FftKind::Inverse, FftKind::RealForward, FftKind::RealInverse];

/// The forward transform by its definition, one axis after another.
fn spectrum_of(signal: &[Complex64], lengths: &[usize]) -> Vec<Complex64> {
    let (mut values, mut stride) = (signal.to_vec(), 1);
    for &len in lengths.iter().rev() {
        let roots = Vec::from_iter((0..len).map(|k| Complex64::cis(-TAU * k as f64 / len as f64)));
        let transformed = (0..values.len()).map(|at| {
            let frequency = at / stride % len;
            let first = at - frequency * stride;
            (0..len)
                .map(|point| values[first + point * stride] * roots[point * frequency % len])
                .sum()
        });
        (values, stride) = (transformed.collect(), stride * len);
    }
    values
}

/// An inverse is checked by giving it the reference's spectrum.
fn compare(lab: &mut Lab, spec: &FftSpec) -> Outcome {
    let (inverse, points) = (spec.kind.is_inverse(), spec.lengths.iter().product::<usize>());
    let signal_type = if inverse { spec.output_type() } else { spec.input_type() };
    let signal = lab.array(signal_type, spec.batch * points).values;
    let last = spec.lengths[spec.lengths.len() - 1];
    let kept = if spec.kind.is_real() { last / 2 + 1 } else { last };
    let spectrum = Vec::from_iter(
        spectrum_of(&signal, &spec.lengths).chunks(last).flat_map(|row| &row[..kept]).copied(),
    );
    let (input, expected) = if inverse { (spectrum, signal) } else { (signal, spectrum) };

    let plan = lab.stream.executor().fft_plan(spec)?;
    let (input, output) =
        (Array::new(spec.input_type(), input), Array::nans(spec.output_type(), expected.len()));
    let found =
        lab.call([&input], &output, |sink, [input], output| sink.fft(&plan, input, output))?;
    let size = if inverse { 1.0 } else { (points as f64).sqrt() };
    found.check(
        &expected,
        8.0 * f64::from(points.ilog2() + 2) * size * epsilon(spec.precision),
        spec,
    )
}

cases!(
    fn any_kind_rank_and_length_match_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..96 {
            let rank = round / 8 % 3;
            let lengths = Vec::from_iter((0..=rank).map(|_| lab.size([100, 20, 8][rank])));
            let spec = FftSpec::new(KINDS[round % 4], [F32, F64][round / 4 % 2], &lengths);
            let batch = lab.size_or_none(3);
            compare(lab, &spec.batch(batch))?;
        }
    }

    fn long_and_many_transforms_match_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        let shapes: [(&[usize], usize); 5] =
            [(&[512], 1), (&[2 * 167], 1), (&[10], 900), (&[37, 70], 2), (&[17, 3, 34], 1)];
        for (lengths, batch) in shapes {
            for kind in KINDS {
                let precision = lab.pick(&[F32, F64]);
                compare(lab, &FftSpec::new(kind, precision, lengths).batch(batch))?;
            }
        }
    }

    fn real_signals_of_odd_length_match_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        let shapes: [&[usize]; 6] = [&[51], &[3, 125], &[211], &[315], &[17 * 19], &[23 * 23]];
        for (index, lengths) in shapes.into_iter().enumerate() {
            for kind in [FftKind::RealForward, FftKind::RealInverse] {
                compare(lab, &FftSpec::new(kind, [F32, F64][index % 2], lengths).batch(2))?;
            }
        }
    }

    fn a_plan_serves_many_streams_and_may_be_dropped_while_in_use(rig: &Rig) {
        let plan = rig.executor.fft_plan(&FftSpec::new(FftKind::RealForward, F32, &[4, 6]))?;
        let recorder = rig.executor.recorder();
        recorder.fft(
            &plan,
            &recorder.slot::<f32>("x", 24)?,
            &mut recorder.slot::<Complex32>("y", 16)?,
        )?;
        let commands = recorder.finish()?;
        let started = on_threads(3, |index| {
            let stream = rig.executor.stream()?;
            let (x, mut y) =
                (stream.upload(&[index as f32 + 1.0; 24])?, stream.zeros::<Complex32>(16)?);
            let hold = Hold::on(&stream)?;
            (0..4).try_for_each(|_| stream.fft(&plan, &x, &mut y))?;
            Ok((stream, hold, x, y))
        })?;
        drop(plan);
        for (index, (stream, hold, x, y)) in started.into_iter().enumerate() {
            hold.release();
            let mut again = stream.zeros::<Complex32>(16)?;
            stream.submit(&commands, [Binding::read("x", &x), Binding::write("y", &mut again)])?;
            let expected = Vec::from_iter(
                (0..16).map(|at| if at == 0 { 24.0 * (index + 1) as f64 } else { 0.0 }),
            );
            for found in [y, again] {
                let values = stream
                    .download(&found)?
                    .into_iter()
                    .map(|z| Complex64::new(z.re.into(), z.im.into()));
                Array::new(C64, values).check(&expected, 1e-4, index)?;
            }
        }
    }

    fn a_wrong_spec_or_operand_is_refused_by_name(rig: &Rig) {
        let plan = |precision, lengths: &[usize]| {
            rig.executor.fft_plan(&FftSpec::new(FftKind::RealForward, precision, lengths))
        };
        assert_invalid(plan(F16, &[8]), &["fft", "precision is f16"]);
        for lengths in [&[][..], &[4, 0], &[2; 4]] {
            assert_invalid(plan(F32, lengths), &["lengths", &format!("{lengths:?}")]);
        }
        assert_invalid(plan(F32, &[1 << 40; 2]), &["overflows"]);
        assert_error(plan(F32, &[1 << 50]), ErrorKind::OutOfMemory, &["bytes"]);

        let (stream, plan) = (rig.executor.stream()?, plan(F32, &[8])?);
        let (x, mut y) = (stream.zeros::<f32>(8)?, stream.upload(&[Complex32::I; 8])?);
        assert_invalid(stream.fft(&plan, &x, &mut y), &["the output has 8", "has 5"]);
        assert_invalid(
            stream.fft(&plan, x.slice(1..)?, y.slice_mut(..5)?),
            &["the input has 7", "has 8"],
        );
        assert_invalid(
            stream.fft(&plan, &stream.zeros::<f64>(8)?, y.slice_mut(..5)?),
            &["the input is of f64"],
        );
        let foreign = rig.sibling(0)?.executor.fft_plan(plan.spec())?;
        assert_invalid(stream.fft(&foreign, &x, y.slice_mut(..5)?), &["plan", "another executor"]);
        assert_eq!(stream.download(&y)?, [Complex32::I; 8]);
    }
);
