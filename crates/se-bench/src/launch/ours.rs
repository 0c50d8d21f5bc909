//! Launches through StreamExecutor's public API, with default settings.

use std::sync::Arc;

use anyhow::{Result, bail};
use se_platform::host::HostFunction;
use se_platform::{
    Args, Buffer, Chunks, Executor, HostKernel, In, InOut, KernelSpec, Stream, TypedKernel,
};

use super::kernels::{GROUP, Kernel, saxpy_group};
use super::{Api, Driver, Streams, Work};
use crate::device::Device;
use crate::measure::{Subject, boxed};

const TALLY: usize = 0;

type I = In<u32>;

pub fn executor() -> Result<Executor> {
    Device::Host.executor()
}

enum Loaded {
    Typed0(TypedKernel<()>),
    Typed3(TypedKernel<(I, I, InOut<u32>)>),
    #[expect(clippy::type_complexity, reason = "the length of the signature is what is measured")]
    Typed12(TypedKernel<(I, I, I, I, I, I, I, I, I, I, I, InOut<u32>)>),
    Dynamic(se_platform::Kernel),
    Closure(HostKernel<(I, I, Chunks<u32>)>),
}

/// A kernel and its inputs, which any number of streams can share.
pub struct Program {
    work: Work,
    executor: Executor,
    loaded: Loaded,
    inputs: Vec<Buffer<u32>>,
}

impl Program {
    pub fn new(work: Work, inputs: &[Vec<u32>]) -> Result<Arc<Self>> {
        let executor = executor()?;
        let loaded = load(&executor, work)?;
        let inputs = inputs.iter().map(|words| executor.upload(words)).collect::<Result<_, _>>()?;
        Ok(Arc::new(Self { work, executor, loaded, inputs }))
    }

    /// A subject with its own streams and outputs.
    pub fn driver(self: Arc<Self>) -> Result<Driver<Ours>> {
        let (work, executor) = (self.work, &self.executor);
        let streams = (0..work.pattern.streams()).map(|_| executor.stream());
        let outputs = (0..work.pattern.outputs()).map(|_| executor.zeros(work.kernel.output_len()));
        let streams = streams.collect::<Result<_, _>>()?;
        let outputs = outputs.collect::<Result<_, _>>()?;
        Ok(Driver::new(work, Ours { grid: work.kernel.grid(), program: self, streams, outputs }))
    }
}

fn load(executor: &Executor, Work { kernel, api, .. }: Work) -> Result<Loaded> {
    let function = HostFunction::new("bench", kernel.entry::<TALLY>());
    let spec = KernelSpec::host(function).arity(kernel.buffers());
    // SAFETY: the code is ours.
    let foreign = unsafe { executor.load_dynamic_kernel(&spec) }?;
    Ok(match (api, kernel, kernel.buffers()) {
        (Api::Dynamic, ..) => Loaded::Dynamic(foreign),
        (Api::Typed, _, 0) => Loaded::Typed0(foreign.typed()?),
        (Api::Typed, _, 3) => Loaded::Typed3(foreign.typed()?),
        (Api::Typed, _, 12) => Loaded::Typed12(foreign.typed()?),
        (Api::Closure, Kernel::Count { .. }, 3) => {
            type Count = HostKernel<(I, I, Chunks<u32>)>;
            Loaded::Closure(Count::new(executor, "count", |_, (a, b, mut out)| {
                // Only one group's chunk is not empty.
                if let Some(count) = out.first_mut() {
                    *count += a[0] * b[0];
                }
            })?)
        }
        (Api::Closure, Kernel::Saxpy { .. }, _) => {
            type Saxpy = HostKernel<(I, I, Chunks<u32>)>;
            Loaded::Closure(Saxpy::new(executor, "saxpy", |_, (a, x, mut y)| {
                saxpy_group(a[0], &x[y.range()], &mut y);
            })?)
        }
        (.., buffers) => bail!("there is no signature for {buffers} buffers"),
    })
}

pub struct Ours {
    program: Arc<Program>,
    grid: [usize; 2],
    streams: Vec<Stream>,
    outputs: Vec<Buffer<u32>>,
}

pub fn subject(work: Work, inputs: &[Vec<u32>]) -> Result<Box<dyn Subject>> {
    boxed(Program::new(work, inputs)?.driver()?)
}

impl Streams for Ours {
    fn launch(&mut self, stream: usize, output: usize) -> Result<()> {
        let (stream, out) = (&self.streams[stream], &mut self.outputs[output]);
        let (grid, Program { loaded, inputs, .. }) = (self.grid, &*self.program);
        // SAFETY: the grid and the buffers are those that the kernel's description gives.
        Ok(unsafe {
            match (loaded, &inputs[..]) {
                (Loaded::Typed0(kernel), []) => stream.launch(kernel, grid, ()),
                (Loaded::Typed3(kernel), [a, b]) => stream.launch(kernel, grid, (a, b, out)),
                (Loaded::Typed12(kernel), [a, b, c, d, e, f, g, h, i, j, k]) => {
                    stream.launch(kernel, grid, (a, b, c, d, e, f, g, h, i, j, k, out))
                }
                (Loaded::Closure(kernel), [a, b]) => {
                    stream.run(kernel, grid, (a, b, out.chunks_mut(GROUP)))
                }
                (Loaded::Dynamic(kernel), _) => {
                    let mut args = Args::new();
                    for input in inputs {
                        args.read(input);
                    }
                    stream.launch_dynamic(kernel, grid, args.write(out))
                }
                _ => bail!("{} inputs do not fit the signature", inputs.len()),
            }
        }?)
    }

    fn launch_after(&mut self, stream: usize, previous: usize) -> Result<()> {
        self.streams[stream].wait_for(&self.streams[previous].record())?;
        self.launch(stream, 0)
    }

    fn wait(&mut self) -> Result<()> {
        Ok(self.streams.iter().try_for_each(Stream::synchronize)?)
    }

    fn read(&mut self, output: usize) -> Result<Vec<u32>> {
        match self.program.work.kernel.tally::<TALLY>() {
            Some(tally) => Ok(tally),
            None => Ok(self.streams[0].download(&self.outputs[output])?),
        }
    }
}
