//! The subjects of the GPU rows: we, the CUDA driver's own calls, and cudarc's safe API.
//!
//! On hardware they need only the NVIDIA driver, and cuBLAS for its row. On the simulator they run and are checked, but
//! give no times.

pub mod calls;
pub mod gemm;
pub mod jobs;
mod ours;
mod raw;
pub mod replay;
mod safe;

use anyhow::{Context, Result};
use se_platform::{Platform, PlatformId};
use se_sim_driver::Simulator;

use self::jobs::Launches;
use crate::measure::{Absent, Entrant, OURS, Subject};

/// One stream of a way to use the first CUDA device. Buffers hold 32-bit words.
pub trait Runtime: 'static {
    type Buffer;
    type Kernel;

    /// Allocates in stream order. Only an upload may be the buffer's first use.
    fn allocate(&self, len: usize) -> Result<Self::Buffer>;
    fn upload(&self, words: &[u32], buffer: &mut Self::Buffer) -> Result<()>;
    fn download(&self, buffer: &Self::Buffer) -> Result<Vec<u32>>;
    fn load(&self, launches: Launches) -> Result<Self::Kernel>;
    fn wait(&self) -> Result<()>;

    /// # Safety
    ///
    /// With `out`, there are as many buffers as the kernel was loaded for, and each has a word.
    unsafe fn launch(
        &self,
        kernel: &Self::Kernel,
        blocks: u32,
        inputs: &[Self::Buffer],
        out: &mut Self::Buffer,
    ) -> Result<()>;
}

/// A row's work, written once for every runtime.
pub trait Job: Copy {
    fn subject(self, runtime: impl Runtime) -> Result<Box<dyn Subject>>;
}

#[derive(Clone, Copy)]
enum Contender {
    Ours,
    Raw,
    Tracked,
    Untracked,
}

impl Contender {
    const ALL: [Self; 4] = [Self::Ours, Self::Raw, Self::Tracked, Self::Untracked];

    fn name(self) -> &'static str {
        match self {
            Self::Ours => OURS,
            Self::Raw => "raw-driver",
            Self::Tracked => "cudarc-tracked",
            Self::Untracked => "cudarc-untracked",
        }
    }

    /// cudarc panics without a driver, so our back end must have found a device first.
    fn subject(self, job: impl Job) -> Result<Box<dyn Subject>> {
        match self {
            Self::Ours => job.subject(platform()?.executor(0)?.stream()?),
            Self::Raw => job.subject(raw::Raw::open()?),
            Self::Tracked => job.subject(safe::open(true)?),
            Self::Untracked => job.subject(safe::open(false)?),
        }
    }
}

/// Our subject and all its peers.
pub fn entrants(job: impl Job) -> Vec<Entrant> {
    enter(job, &Contender::ALL)
}

/// Our subject and the one peer that also orders buffers between streams.
pub fn against_tracked(job: impl Job) -> Vec<Entrant> {
    enter(job, &[Contender::Ours, Contender::Tracked])
}

fn enter(job: impl Job, contenders: &[Contender]) -> Vec<Entrant> {
    let contenders: Vec<_> = contenders.iter().map(|&it| (it.name(), it)).collect();
    enter_with(&contenders, |contender| contender.subject(job))
}

/// Sets up a subject for each of `contenders`, if there is a real device to time it on.
fn enter_with<C: Copy>(
    contenders: &[(&'static str, C)],
    subject: impl Fn(C) -> Result<Box<dyn Subject>>,
) -> Vec<Entrant> {
    let subjects = contenders.iter().map(|&(name, contender)| (name, subject(contender)));
    if is_present() && Simulator::loaded().is_some() {
        return absent(rehearse(subjects));
    }
    on_hardware(|| subjects.collect())
}

/// Calls `entrants` if there is a real device to time them on.
pub fn on_hardware(entrants: impl FnOnce() -> Vec<Entrant>) -> Vec<Entrant> {
    if !is_present() {
        absent(Ok("there is no CUDA device (`se devices` says why)".into()))
    } else if Simulator::loaded().is_some() {
        absent(Ok("the CUDA device is simulated".into()))
    } else {
        entrants()
    }
}

fn is_present() -> bool {
    platform().is_ok_and(|platform| platform.device_count().is_ok())
}

fn absent(reason: Result<String>) -> Vec<Entrant> {
    vec![(OURS, reason.and_then(|reason| Err(Absent(reason).into())))]
}

/// Runs and checks each subject with no clock, and says so.
fn rehearse(entrants: impl Iterator<Item = Entrant>) -> Result<String> {
    let mut names = Vec::new();
    for (name, subject) in entrants {
        let run = || {
            let mut subject = subject?;
            subject.run(1)?;
            subject.run(2)?;
            subject.check(3)
        };
        run().context(name)?;
        names.push(name);
    }
    Ok(format!("simulated, with right results from {}", names.join(", ")))
}

fn platform() -> Result<Platform> {
    Ok(se_platform::by_id(PlatformId::CUDA)?)
}

/// The kernels. The simulator runs only what its own compiler has made.
fn code() -> Result<Vec<u8>> {
    if Simulator::loaded().is_some() {
        return Ok(se_platform::compile_cuda(include_str!("kernels.cu"), "compute_90", &[])?);
    }
    Ok(include_bytes!("kernels.ptx").into())
}

/// [`code`], as the driver takes it.
fn code_with_nul() -> Result<Vec<u8>> {
    Ok([code()?, vec![0]].concat())
}
