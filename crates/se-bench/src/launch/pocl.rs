//! Launches on PoCL. Arguments are set once, outside the timing, and events are made only to order
//! one queue after another.

use anyhow::Result;
use opencl3::event::Event;
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, ClMem};

use super::{Driver, Streams, Work};
use crate::measure::{Subject, boxed};
use crate::opencl::{Pocl, Queue};

struct Queues {
    work: Work,
    queues: Vec<Queue>,
    /// Each output, and a kernel that is bound to it.
    outputs: Vec<(Kernel, Buffer<u32>)>,
    baton: Option<Event>,
    _inputs: Vec<Buffer<u32>>,
}

pub fn subject(pocl: &Pocl, work: Work, inputs: &[Vec<u32>]) -> Result<Box<dyn Subject>> {
    let program = pocl.build(&work.kernel.opencl())?;
    let inputs = inputs.iter().map(|words| pocl.upload(words)).collect::<Result<Vec<_>>>()?;
    let bind = |_| {
        let kernel = Kernel::create(&program, "run")?;
        let output = pocl.upload(&vec![0; work.kernel.output_len()])?;
        for (index, buffer) in (0..).zip(inputs.iter().chain([&output])) {
            // SAFETY: each parameter is a buffer, and the buffers are kept with the kernel.
            unsafe { kernel.set_arg(index, &buffer.get()) }?;
        }
        Ok((kernel, output))
    };
    let outputs = (0..work.pattern.outputs()).map(bind).collect::<Result<_>>()?;
    let queues = (0..work.pattern.streams()).map(|_| pocl.queue()).collect::<Result<_>>()?;
    boxed(Driver::new(work, Queues { work, queues, outputs, baton: None, _inputs: inputs }))
}

impl Streams for Queues {
    fn launch(&mut self, stream: usize, output: usize) -> Result<()> {
        // SAFETY: the grid and the buffers are those that the kernel's description gives.
        unsafe {
            self.queues[stream].launch(&self.outputs[output].0, self.work.kernel.grid(), None)
        }
    }

    fn launch_after(&mut self, stream: usize, _previous: usize) -> Result<()> {
        let (kernel, grid) = (&self.outputs[0].0, self.work.kernel.grid());
        // SAFETY: as in `launch`.
        unsafe { self.queues[stream].launch(kernel, grid, Some(&mut self.baton)) }
    }

    fn wait(&mut self) -> Result<()> {
        Ok(self.queues.iter().try_for_each(|queue| queue.0.finish())?)
    }

    fn read(&mut self, output: usize) -> Result<Vec<u32>> {
        self.queues[0].download(&self.outputs[output].1, self.work.kernel.output_len())
    }
}
