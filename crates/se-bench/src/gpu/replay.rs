//! The subjects of `gpu-replay`: a chain of launches as our command buffer, as the driver's own graph,
//! and one by one.

use std::ptr;

use anyhow::{Result, bail};
use cudarc::driver::{result, sys};
use se_platform::{Args, Binding, Stream};

use super::jobs::{Launcher, Launches};
use super::ours::Kernel;
use super::raw::Raw;
use super::{Job, Runtime, enter_with, platform};
use crate::measure::{Entrant, OURS, Subject, boxed};

#[derive(Clone, Copy)]
pub struct Replays {
    pub kernels: usize,
    /// 3 or 12, the output included.
    pub buffers: usize,
    /// Whether each of our submissions binds other inputs than the last, which every kernel reads.
    pub rebind: bool,
}

type Setup = fn(Replays) -> Result<Box<dyn Subject>>;

impl Replays {
    pub fn against_graph(self) -> Vec<Entrant> {
        enter_with::<Setup>(&[(OURS, ours), ("raw-graph", raw_graph)], |setup| setup(self))
    }

    pub fn against_launches(self) -> Vec<Entrant> {
        let raw: Setup = |replays| replays.launches().subject(Raw::open()?);
        enter_with(&[(OURS, ours as Setup), ("raw-driver", raw)], |setup| setup(self))
    }

    fn launches(self) -> Launches {
        Launches { buffers: self.buffers, dynamic: true, ..Launches::CHAIN }
    }
}

struct Replayer<R: Runtime, F> {
    /// First, so that it is dropped before what it uses.
    replay: F,
    launcher: Launcher<R>,
    kernels: usize,
}

impl<R: Runtime, F: FnMut(&mut Launcher<R>) -> Result<()>> Subject for Replayer<R, F> {
    fn run(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| (self.replay)(&mut self.launcher))?;
        self.launcher.runtime.wait()
    }

    fn check(&mut self, total: usize) -> Result<()> {
        self.launcher.check(total * self.kernels)
    }

    fn parts(&self) -> usize {
        self.kernels
    }
}

fn ours(replays: Replays) -> Result<Box<dyn Subject>> {
    let executor = platform()?.executor(0)?;
    let launcher = Launcher::new(replays.launches(), executor.stream()?)?;
    let Kernel::Dynamic(kernel) = &launcher.kernel else { bail!("the kernel is typed") };
    let recorder = executor.recorder();
    let inputs = (1..replays.buffers).map(|number| recorder.slot::<u32>(&format!("in{number}"), 1));
    let (inputs, mut out) =
        (inputs.collect::<Result<Vec<_>, _>>()?, recorder.slot::<u32>("out", 1)?);
    for _ in 0..replays.kernels {
        let mut args = Args::new();
        inputs.iter().for_each(|input| _ = args.read(input));
        // SAFETY: there are as many buffers as the kernel was loaded for, and each has a word.
        unsafe { recorder.launch_dynamic(kernel, 1, args.write(&mut out))? };
    }
    let commands = recorder.finish()?;
    let replay = move |Launcher { inputs, out, runtime, .. }: &mut Launcher<Stream>| {
        if replays.rebind {
            inputs.swap(0, 1);
        }
        let reads = inputs.iter().enumerate().map(|(slot, input)| Binding::read(slot, input));
        let bindings: Vec<_> = reads.chain([Binding::write(inputs.len(), out)]).collect();
        Ok(runtime.submit(&commands, bindings)?)
    };
    boxed(Replayer { replay, launcher, kernels: replays.kernels })
}

struct RawGraph(sys::CUgraphExec);

impl RawGraph {
    fn launch(&self, raw: &Raw) -> Result<()> {
        // SAFETY: the graph is dropped before its kernel and buffers.
        Ok(unsafe { sys::cuGraphLaunch(self.0, raw.stream()) }.result()?)
    }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        // SAFETY: the context is alive, and each run waits for its launches.
        let _ = unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}

fn raw_graph(replays: Replays) -> Result<Box<dyn Subject>> {
    let mut launcher = Launcher::new(replays.launches(), Raw::open()?)?;
    let (stream, mut exec) = (launcher.runtime.stream(), ptr::null_mut());
    // SAFETY: the stream is alive and idle, and the executable graph does not need its original.
    let graph = unsafe {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        result::stream::begin_capture(stream, mode)?;
        launcher.enqueue(replays.kernels)?;
        let graph = result::stream::end_capture(stream)?;
        let instantiated = sys::cuGraphInstantiateWithFlags(&mut exec, graph, 0).result();
        result::graph::destroy(graph)?;
        instantiated.map(|()| RawGraph(exec))?
    };
    let replay = move |launcher: &mut Launcher<Raw>| graph.launch(&launcher.runtime);
    boxed(Replayer { replay, launcher, kernels: replays.kernels })
}
