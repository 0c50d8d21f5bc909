//! Seeded operands, and making a call on them.

use std::fmt::Debug;

use anyhow::{Context, ensure};
use bytemuck::{cast_slice, pod_collect_to_vec};
use se_core::library::{Complex64, DataType, Input, Output, bf16, f16};
use se_core::{Binding, Result, Sink, Stream};

use crate::rig::Rig;
use crate::support::{Outcome, setting};

pub const NAN: Complex64 = Complex64::new(f64::NAN, f64::NAN);
/// The byte that lies around each operand, where a stray write shows.
const GUARD: u8 = 0xff;

/// The distance from 1 to the next number of a type.
pub fn epsilon(data_type: DataType) -> f64 {
    match data_type {
        DataType::F16 => f16::EPSILON.into(),
        DataType::BF16 => bf16::EPSILON.into(),
        DataType::F32 | DataType::C64 => f32::EPSILON.into(),
        DataType::F64 | DataType::C128 => f64::EPSILON,
        other => unreachable!("the suite uses no {other}"),
    }
}

/// Numbers that stand for an operand of some type.
#[derive(Clone)]
pub struct Array {
    pub data_type: DataType,
    pub values: Vec<Complex64>,
}

impl Array {
    /// Rounds `values` to the type.
    pub fn new<T: Into<Complex64>>(
        data_type: DataType,
        values: impl IntoIterator<Item = T>,
    ) -> Self {
        let values = values.into_iter().map(T::into).collect();
        Self::decode(data_type, &Self { data_type, values }.encode())
    }

    pub fn nans(data_type: DataType, len: usize) -> Self {
        Self::new(data_type, vec![NAN; len])
    }

    pub fn reals(&self) -> Vec<f64> {
        self.values.iter().map(|value| value.re).collect()
    }

    fn encode(&self) -> Vec<u8> {
        let parts = if self.data_type.is_complex() {
            cast_slice(&self.values).into()
        } else {
            self.reals()
        };
        let parts = parts.into_iter();
        match self.data_type {
            DataType::F16 => pod_collect_to_vec(&Vec::from_iter(parts.map(f16::from_f64))),
            DataType::BF16 => pod_collect_to_vec(&Vec::from_iter(parts.map(bf16::from_f64))),
            DataType::F32 | DataType::C64 => {
                pod_collect_to_vec(&Vec::from_iter(parts.map(|x| x as f32)))
            }
            DataType::F64 | DataType::C128 => pod_collect_to_vec(parts.as_slice()),
            other => unreachable!("the suite uses no {other}"),
        }
    }

    fn decode(data_type: DataType, bytes: &[u8]) -> Self {
        fn widen<T: bytemuck::Pod + Into<f64>>(bytes: &[u8]) -> Vec<f64> {
            pod_collect_to_vec(bytes).into_iter().map(T::into).collect()
        }
        let parts = match data_type {
            DataType::F16 => widen::<f16>(bytes),
            DataType::BF16 => widen::<bf16>(bytes),
            DataType::F32 | DataType::C64 => widen::<f32>(bytes),
            DataType::F64 | DataType::C128 => widen::<f64>(bytes),
            other => unreachable!("the suite uses no {other}"),
        };
        let values = match data_type.is_complex() {
            true => pod_collect_to_vec(&parts),
            false => parts.into_iter().map(Complex64::from).collect(),
        };
        Self { data_type, values }
    }

    /// Fails unless each value is within `error` of what is expected, apart from its own rounding.
    /// A NaN or an infinity must be matched.
    pub fn check<T: Copy + Into<Complex64>>(
        &self,
        expected: &[T],
        error: f64,
        case: impl Debug,
    ) -> Outcome {
        assert_eq!(self.values.len(), expected.len());
        let rounding = epsilon(self.data_type);
        for (index, (&found, &expected)) in self.values.iter().zip(expected).enumerate() {
            let expected: Complex64 = expected.into();
            let close = (found - expected).norm() <= error + rounding * expected.norm();
            ensure!(
                found == expected
                    || (close && expected.is_finite())
                    || (found.is_nan() && expected.is_nan()),
                "element {index} is {found}, not within {error:e} of {expected}, in {} for {case:?}",
                self.data_type
            );
        }
        Ok(())
    }
}

/// A stream and a seeded source of cases.
pub struct Lab {
    pub stream: Stream,
    pub random: fastrand::Rng,
}

impl Lab {
    pub fn new(rig: &Rig) -> Outcome<Self> {
        Ok(Self {
            stream: rig.executor.stream()?,
            random: fastrand::Rng::with_seed(setting("SE_RANDOM_SEED", 1)? as u64),
        })
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.random.usize(..odds) == 0
    }

    /// From 1 to `most`: often tiny, and often beside a power of two.
    pub fn size(&mut self, most: usize) -> usize {
        match self.random.u8(..4) {
            0 => self.random.usize(1..=3),
            1 => (2 << self.random.u32(..=most.ilog2())) / 2 + self.random.usize(..3) - 1,
            _ => self.random.usize(1..=most),
        }
        .clamp(1, most)
    }

    /// Like [`size`](Self::size), and now and then 0.
    pub fn size_or_none(&mut self, most: usize) -> usize {
        if self.one_in(24) { 0 } else { self.size(most) }
    }

    /// Numbers whose parts are between -1 and 1.
    pub fn array(&mut self, data_type: DataType, len: usize) -> Array {
        let mut part = || 2.0 * self.random.f64() - 1.0;
        Array::new(data_type, (0..len).map(|_| Complex64::new(part(), part())))
    }

    /// Often 0 or 1.
    pub fn coefficient(&mut self, data_type: DataType) -> Complex64 {
        let other = self.array(data_type, 1).values[0];
        self.pick(&[Complex64::ZERO, Complex64::ONE, Complex64::ONE, other, other, other])
    }

    /// Makes a call on copies of the arrays, and gives the output.
    ///
    /// Operands start at any element of their buffers. One call in three is recorded, and replayed
    /// twice on other buffers. It fails if anything but the output has changed.
    pub fn call<const N: usize>(
        &mut self,
        inputs: [&Array; N],
        output: &Array,
        call: impl Fn(&Sink, [Input<'_>; N], Output<'_>) -> Result<()>,
    ) -> Outcome<Array> {
        let recorded = self.one_in(3);
        let arrays = Vec::from_iter(inputs.into_iter().chain([output]));
        let (mut sent, mut buffers, mut ranges) = (Vec::new(), Vec::new(), Vec::new());
        for array in &arrays {
            let start = self.pick(&[0, 0, 1, 2, 3]) * array.data_type.size();
            let bytes = [vec![GUARD; start], array.encode(), vec![GUARD; 64]].concat();
            buffers.push(self.stream.upload(&bytes)?);
            ranges.push(start..bytes.len() - 64);
            sent.push(bytes);
        }
        let mut result = buffers.pop().context("there is an output")?;
        let views = buffers.iter().zip(&ranges).map(|(buffer, range)| buffer.slice(range.clone()));
        let views = views.collect::<Result<Vec<_>>>()?;
        let call =
            |sink: &Sink, views: &[se_core::View<'_, u8>], result: se_core::ViewMut<'_, u8>| {
                let typed = views
                    .iter()
                    .zip(inputs)
                    .map(|(&view, array)| Input::from_bytes(view, array.data_type));
                let typed = typed.collect::<Result<Vec<_>>>()?;
                call(
                    sink,
                    std::array::from_fn(|index| typed[index]),
                    Output::from_bytes(result, output.data_type)?,
                )
            };
        if recorded {
            let recorder = self.stream.executor().recorder();
            let slots = ranges
                .iter()
                .enumerate()
                .map(|(index, range)| recorder.slot::<u8>(&index.to_string(), range.len()));
            let mut slots = slots.collect::<Result<Vec<_>>>()?;
            let (written, read) = slots.split_last_mut().context("there is an output")?;
            call(
                &recorder,
                &Vec::from_iter(read.iter().map(|slot| slot.view())),
                written.view_mut(),
            )?;
            drop(slots);
            let commands = recorder.finish()?;
            for buffer in [&mut self.stream.upload(&sent[N])?, &mut result] {
                let reads =
                    views.iter().enumerate().map(|(index, &view)| Binding::read(index, view));
                let write = Binding::write(N, buffer.slice_mut(ranges[N].clone())?);
                self.stream.submit(&commands, Vec::from_iter(reads.chain([write])))?;
            }
        } else {
            call(&self.stream, &views, result.slice_mut(ranges[N].clone())?)?;
        }

        let mut bytes = self.stream.download(&result)?;
        let found = Array::decode(output.data_type, &bytes[ranges[N].clone()]);
        bytes[ranges[N].clone()].copy_from_slice(&sent[N][ranges[N].clone()]);
        ensure!(bytes == sent[N], "the call wrote outside its output");
        for (index, buffer) in buffers.iter().enumerate() {
            ensure!(self.stream.download(buffer)? == sent[index], "the call changed input {index}");
        }
        Ok(found)
    }
}
