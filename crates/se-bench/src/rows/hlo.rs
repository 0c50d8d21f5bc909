//! Whole programs through `se-compiler`, against XLA. JAX exports them, so without it there are none.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use se_compiler::Executable;
use se_platform::Stream;
use se_platform::transfer::{ArrayLiteral, ShapedBuffer, TransferManager, npy};

use crate::device::Device;
use crate::measure::{Absent, Case, Entrant, OURS, Subject, boxed};
use crate::python;

/// A headline is the geometric mean of these.
const PROGRAMS: &[&str] =
    &["mlp", "train_step", "transformer_block", "conv_net", "rnn", "spectrum"];
const OTHERS: &[&str] = &[
    "adam",
    "argmax",
    "batch_norm",
    "cumsum",
    "embedding",
    "gravity",
    "noise",
    "softmax",
    "stencil",
    "transpose",
    "waves",
];

/// The programs, their size and the job, as the script takes them.
type Work = (&'static [&'static str], &'static str, &'static str);

pub fn cases(device: Device) -> Vec<Case> {
    let each = |names: &'static [&'static str], size, job| {
        names.chunks(1).map(move |name| (name[0], (name, size, job)))
    };
    let row = |name, target, size, job, more: Vec<(&'static str, Work)>| {
        let variants = Vec::from_iter(each(PROGRAMS, size, job).chain(more));
        device.row(
            name,
            target,
            move |work| entrants(device, work),
            (PROGRAMS, size, job),
            &variants,
        )
    };
    let blocks = [("12-blocks", "12"), ("120-blocks", "120")];
    let blocks = blocks.map(|(name, count)| (name, (&["transformer_block"][..], count, "compile")));
    let rows = [
        row("hlo-small", 4.0, "small", "run", Vec::new()),
        row("hlo-medium", 1.3, "medium", "run", each(OTHERS, "medium", "run").collect()),
        row("hlo-compile", 5.0, "small", "compile", blocks.into()),
    ];
    rows.into_iter().flatten().collect()
}

fn entrants(device: Device, (names, size, job): Work) -> Vec<Entrant> {
    let set_up = |name: &&str| {
        let folder = tempfile::tempdir()?;
        let arguments = [name, size, &folder.path().to_string_lossy(), job];
        let jax = python::peer(device, include_str!("../../../../ci/hlo_programs.py"), &arguments)?;
        Ok((boxed(Ours::load(device, folder.path(), job == "compile")?)?, jax))
    };
    match names.iter().map(set_up).collect::<Result<(Vec<_>, Vec<_>)>>() {
        // XLA would take minutes over all the rounds.
        Ok((se, _)) if size == "120" => vec![(OURS, boxed(Mean(se)))],
        Ok((se, jax)) => vec![(OURS, boxed(Mean(se))), ("jax", boxed(Mean(jax)))],
        Err(error) => {
            let absent = error.downcast_ref::<Absent>().map(|it| ("jax", Err(it.clone().into())));
            [(OURS, Err(error))].into_iter().chain(absent).collect()
        }
    }
}

/// Its time is the geometric mean of theirs.
struct Mean(Vec<Box<dyn Subject>>);

impl Subject for Mean {
    fn run(&mut self, count: usize) -> Result<()> {
        self.time(count).map(drop)
    }

    fn check(&mut self, total: usize) -> Result<()> {
        self.0.iter_mut().try_for_each(|subject| subject.check(total))
    }

    fn time(&mut self, count: usize) -> Result<Duration> {
        let logs = self.0.iter_mut().map(|subject| Ok(subject.time(count)?.as_secs_f64().ln()));
        let sum = logs.sum::<Result<f64>>()?;
        Ok(Duration::from_secs_f64((sum / self.0.len() as f64).exp()))
    }
}

struct Ours {
    stream: Stream,
    text: String,
    only_compiles: bool,
    executable: Executable,
    inputs: Vec<ShapedBuffer>,
    results: Vec<ShapedBuffer>,
    expected: Vec<ArrayLiteral>,
}

impl Ours {
    fn load(device: Device, folder: &Path, only_compiles: bool) -> Result<Self> {
        let (executor, text) =
            (device.executor()?, std::fs::read_to_string(folder.join("program.hlo"))?);
        let (executable, manager) = (
            Executable::compile(&executor, "program.hlo", &text)?,
            TransferManager::of(&executor)?,
        );
        let load = |stem: &str, at| npy::load(folder.join(format!("{stem}{at}.npy")), None);
        let upload = |at| manager.upload_blocking(&executor, &load("input", at)?.into());
        Ok(Self {
            inputs: (0..executable.inputs().len()).map(upload).collect::<Result<_, _>>()?,
            expected: (0..executable.results().len())
                .map(|at| load("result", at))
                .collect::<Result<_, _>>()?,
            stream: executor.stream()?,
            results: Vec::new(),
            text,
            only_compiles,
            executable,
        })
    }

    /// As a call of `jax.jit` does, it allocates new results while the last are still held.
    fn execute(&mut self) -> Result<()> {
        self.results = self.executable.run(&self.stream, &self.inputs)?;
        Ok(self.stream.synchronize()?)
    }
}

impl Subject for Ours {
    fn run(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            if self.only_compiles {
                self.executable =
                    Executable::compile(self.stream.executor(), "program.hlo", &self.text)?;
            } else {
                self.execute()?;
            }
        }
        Ok(())
    }

    fn check(&mut self, _: usize) -> Result<()> {
        if self.only_compiles {
            self.execute()?;
        }
        for (at, expected) in self.expected.iter().enumerate() {
            let is_right = if let Ok(expected) = expected.as_slice::<f32>() {
                let scale = expected.iter().map(|it| it.abs()).sum::<f32>() / expected.len() as f32;
                let is_near = |(x, y): (&f32, &f32)| (x - y).abs() <= 1e-3 * (y.abs() + scale);
                self.stream.download(self.results[at].array(0)?)?.iter().zip(expected).all(is_near)
            } else {
                self.stream.download(self.results[at].array::<u8>(0)?)? == expected.as_bytes()
            };
            ensure!(is_right, "result {at} differs from XLA's");
        }
        Ok(())
    }
}
