//! The math libraries, beside JAX and, on the host, NumPy (with SciPy's BLAS).
//!
//! Every subject computes from the same inputs, and is checked against the same plain loops.

mod blas;
mod dnn;
mod fft;
mod rng;

use anyhow::{Result, ensure};
use se_platform::bytemuck::{pod_collect_to_vec, pod_read_unaligned};
use se_platform::library::{Complex64, DataType, Input, Output, bf16, f16};
use se_platform::{Buffer, Executor, Stream};
use serde_json::{Value, json};

use crate::device::{Device, FLOOR};
use crate::measure::{Case, Entrant, OURS, Subject, boxed};
use crate::python;

/// How many elements of a result are checked.
const SAMPLES: usize = 8;

pub fn cases(device: Device) -> Vec<Case> {
    [blas::cases, fft::cases, rng::cases, dnn::cases]
        .iter()
        .flat_map(|cases| cases(device))
        .collect()
}

/// A row whose cases are the operations that `make` gives.
fn row<P: Copy + 'static>(
    (device, name, target): (Device, &str, f64),
    make: fn(&Executor, P) -> se_platform::Result<Operation>,
    headline: P,
    variants: &[(&str, P)],
) -> Vec<Case> {
    let entrants = move |parameter| {
        let operation = |executor| Ok(entrants(device, &executor, make(&executor, parameter)?));
        device.executor().and_then(operation).unwrap_or_else(|error| vec![(OURS, Err(error))])
    };
    device.row(name, target, entrants, headline, variants)
}

/// An operand's type and row-major dimensions.
type Shape = (DataType, Vec<usize>);
type Call = Box<dyn Fn(&Stream, &[Input<'_>], Output<'_>) -> se_platform::Result<()>>;

enum Expected {
    /// Each element of the result, given its index.
    Elements(Box<dyn Fn(usize) -> Complex64>),
    /// The mean and the standard deviation of random numbers.
    Moments([f64; 2]),
}

struct Operation {
    /// Its name in `peers.py`, and the keyword arguments that it takes there.
    peer: (&'static str, Value),
    /// The inputs, and then the output. Before the call, each holds the [`number`]s of its position.
    operands: Vec<Shape>,
    call: Call,
    expected: Expected,
}

/// Part of the element `index` of an operand. It is exact in every type.
fn number(operand: usize, index: usize) -> f64 {
    let hash = (index as u32).wrapping_add(7919 * operand as u32).wrapping_mul(0x9e37_79b9);
    f64::from((hash ^ hash >> 15).wrapping_mul(0x85eb_ca6b) >> 25) / 64.0 - 1.0
}

fn element(data_type: DataType, operand: usize, index: usize) -> Complex64 {
    match data_type.is_complex() {
        true => Complex64::new(number(operand, 2 * index), number(operand, 2 * index + 1)),
        false => number(operand, index).into(),
    }
}

fn upload(stream: &Stream, operand: usize, (data_type, dims): &Shape) -> Result<Buffer<u8>> {
    let len = dims.iter().product::<usize>() << usize::from(data_type.is_complex());
    let parts = (0..len).map(|index| number(operand, index));
    Ok(stream.upload_owned(match data_type {
        DataType::F16 => pod_collect_to_vec::<_, u8>(&Vec::from_iter(parts.map(f16::from_f64))),
        DataType::BF16 => pod_collect_to_vec(&Vec::from_iter(parts.map(bf16::from_f64))),
        DataType::F32 | DataType::C64 => {
            pod_collect_to_vec(&Vec::from_iter(parts.map(|x| x as f32)))
        }
        DataType::F64 | DataType::C128 => pod_collect_to_vec(&Vec::from_iter(parts)),
        other => unreachable!("no row is of {other}"),
    })?)
}

fn decode(data_type: DataType, bytes: &[u8]) -> Complex64 {
    let single = |bytes| f64::from(pod_read_unaligned::<f32>(bytes));
    match data_type {
        DataType::F16 => pod_read_unaligned::<f16>(bytes).to_f64().into(),
        DataType::BF16 => pod_read_unaligned::<bf16>(bytes).to_f64().into(),
        DataType::F32 => single(bytes).into(),
        DataType::F64 => pod_read_unaligned::<f64>(bytes).into(),
        DataType::C64 => Complex64::new(single(&bytes[..4]), single(&bytes[4..])),
        DataType::C128 => pod_read_unaligned(bytes),
        other => unreachable!("no row is of {other}"),
    }
}

/// What a result is checked against.
enum Answer {
    Samples { samples: Vec<(usize, Complex64)>, error: f64 },
    Moments { moments: [f64; 2], error: f64 },
}

impl Answer {
    fn new(expected: Expected, (data_type, dims): &Shape) -> Self {
        let len = dims.iter().product::<usize>();
        match expected {
            Expected::Moments(moments) => {
                Self::Moments { moments, error: 5.0 * moments[1] / (len as f64).sqrt() }
            }
            Expected::Elements(element) => {
                let spread = (0..SAMPLES).map(|sample| (len - 1 + sample * 0x9e37_79b9) % len);
                let samples = Vec::from_iter(spread.map(|index| (index, element(index))));
                let largest = samples.iter().map(|(_, value)| value.norm()).fold(0.0, f64::max);
                Self::Samples {
                    samples,
                    error: largest * if data_type.size() == 2 { 1e-2 } else { 1e-3 },
                }
            }
        }
    }

    fn to_json(&self) -> Value {
        match self {
            Self::Moments { moments, error } => json!({ "moments": moments, "error": error }),
            Self::Samples { samples, error } => {
                let samples = Vec::from_iter(samples.iter().map(|(index, z)| (index, z.re, z.im)));
                json!({ "samples": samples, "error": error })
            }
        }
    }
}

fn entrants(device: Device, executor: &Executor, operation: Operation) -> Vec<Entrant> {
    let Operation { peer: (name, options), operands, call, expected } = operation;
    let answer = Answer::new(expected, &operands[operands.len() - 1]);
    let shapes =
        Vec::from_iter(operands.iter().map(|(data_type, dims)| (data_type.to_string(), dims)));
    let task =
        json!({ "name": name, "options": options, "operands": shapes, "answer": answer.to_json() });
    let peer = |library| {
        (library, python::peer(device, include_str!("peers.py"), &[library, &task.to_string()]))
    };
    // NumPy has no convolution or pooling, and no BLAS for 16 bits. On the host, it has the faster
    // random numbers.
    let has_numpy = device == Device::Host
        && !name.starts_with("conv")
        && !name.starts_with("pool")
        && operands[0].0.size() > 2;
    let has_jax = !(has_numpy && matches!(answer, Answer::Moments { .. }));
    let peers = [has_numpy.then(|| peer("numpy")), has_jax.then(|| peer("jax"))];
    let se = || {
        let stream = executor.stream()?;
        let buffers =
            operands.iter().enumerate().map(|(index, shape)| upload(&stream, index, shape));
        boxed(Ours { buffers: buffers.collect::<Result<_>>()?, stream, operands, call, answer })
    };
    [(OURS, se())].into_iter().chain(peers.into_iter().flatten()).collect()
}

struct Ours {
    stream: Stream,
    operands: Vec<Shape>,
    buffers: Vec<Buffer<u8>>,
    call: Call,
    answer: Answer,
}

impl Subject for Ours {
    fn run(&mut self, count: usize) -> Result<()> {
        let last = self.buffers.len() - 1;
        let (inputs, output) = self.buffers.split_at_mut(last);
        let inputs = inputs
            .iter()
            .zip(&self.operands)
            .map(|(buffer, shape)| Input::from_bytes(buffer, shape.0));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let mut output = Output::from_bytes(&mut output[0], self.operands[last].0)?;
        for _ in 0..count {
            (self.call)(&self.stream, &inputs, output.reborrow())?;
        }
        Ok(self.stream.synchronize()?)
    }

    /// Some operations work in place, so this starts afresh.
    fn check(&mut self, _: usize) -> Result<()> {
        let last = self.buffers.len() - 1;
        self.buffers[last] = upload(&self.stream, last, &self.operands[last])?;
        self.run(1)?;
        let (data_type, bytes) =
            (self.operands[last].0, self.stream.download(&self.buffers[last])?);
        let found =
            Vec::from_iter(bytes.chunks(data_type.size()).map(|bytes| decode(data_type, bytes)));
        match self.answer {
            Answer::Samples { ref samples, error } => {
                for &(index, value) in samples {
                    ensure!(
                        (found[index] - value).norm() <= error,
                        "element {index} is {}, not {value}",
                        found[index]
                    );
                }
            }
            Answer::Moments { moments, error } => {
                let mean = |power| {
                    found.iter().map(|x| x.re.powi(power)).sum::<f64>() / found.len() as f64
                };
                let found = [mean(1), (mean(2) - mean(1).powi(2)).sqrt()];
                let close = (0..2).all(|at| (found[at] - moments[at]).abs() <= error);
                ensure!(close, "the mean and deviation are {found:?}");
            }
        }
        Ok(())
    }
}
