//! The cost of each tiny kernel in a command buffer, beside that in one program of XLA:CPU's.
//!
//! Both run a chain of additions, each of which reads the sum of the one before.

use std::ptr::null;

use anyhow::Result;
use se_platform::host::{CallFrame, HostFunction, KernelStatus};
use se_platform::{
    Args, Binding, Buffer, Chunks, CommandBuffer, HostKernel, In, KernelSpec, Stream,
};

use crate::device::Device;
use crate::launch::{check_words, ours};
use crate::measure::{Case, Entrant, OURS, Subject, boxed};
use crate::python;

#[derive(Clone, Copy)]
struct Chain {
    kernels: usize,
    /// The words of each buffer.
    len: usize,
    /// Those past three are not read, and only our side passes them.
    buffers: usize,
    closure: bool,
    /// Whether each submission binds another input than the last, which every kernel reads.
    rebind: bool,
}

pub fn cases() -> Vec<Case> {
    let chain = Chain { kernels: 500, len: 1, buffers: 3, closure: false, rebind: false };
    let variants = [
        ("kernels-10", Chain { kernels: 10, ..chain }),
        ("kernels-5000", Chain { kernels: 5000, ..chain }),
        ("words-37", Chain { len: 37, ..chain }),
        ("args-12", Chain { buffers: 12, ..chain }),
        ("closure", Chain { closure: true, ..chain }),
        ("rebind", Chain { rebind: true, ..chain }),
    ];
    super::row("replay", 4.0, entrants, chain, &variants)
}

fn entrants(chain: Chain) -> Vec<Entrant> {
    let [kernels, len] = [chain.kernels, chain.len].map(|number| number.to_string());
    let xla = python::peer(Device::Host, include_str!("replay.py"), &[&kernels, &len]);
    vec![(OURS, Ours::new(chain).and_then(boxed)), ("xla-cpu", xla)]
}

/// Like a compiler's kernel, it knows its length.
unsafe extern "C" fn add<const LEN: usize>(frame: *const CallFrame) -> KernelStatus {
    // SAFETY: the first three buffers have `LEN` words each.
    unsafe {
        let words = |position| (*(*frame).args.add(position)).data.cast::<[u32; LEN]>();
        let (x, step) = (&*words(0), &*words(1));
        *words(2) = std::array::from_fn(|index| x[index].wrapping_add(step[index]));
    }
    null()
}

struct Ours {
    chain: Chain,
    stream: Stream,
    commands: CommandBuffer,
    y: Buffer<u32>,
    steps: [Buffer<u32>; 2],
}

impl Ours {
    fn new(chain: Chain) -> Result<Self> {
        let (executor, len) = (ours::executor()?, chain.len);
        let function = HostFunction::new("add", if len == 1 { add::<1> } else { add::<37> });
        // SAFETY: the code is ours.
        let foreign = unsafe {
            executor.load_dynamic_kernel(&KernelSpec::host(function).arity(chain.buffers))?
        };
        type Add = HostKernel<(In<u32>, In<u32>, Chunks<u32>)>;
        let closure =
            Add::new(&executor, "add", |_, (x, step, mut y)| y[0] = x[0].wrapping_add(step[0]))?;

        let recorder = executor.recorder();
        let (mut x, step) = (recorder.slot::<u32>("y", len)?, recorder.slot("step", len)?);
        // SAFETY: the first kernel writes all of it.
        let mut y = unsafe { recorder.uninit(len)? };
        for _ in 0..chain.kernels {
            if chain.closure {
                recorder.run(&closure, 1, (&x, &step, y.chunks_mut(len)))?;
            } else {
                let mut args = Args::new();
                args.read(&x).read(&step).write(&mut y);
                (3..chain.buffers).for_each(|_| _ = args.read(&step));
                // SAFETY: the buffers have the length that the kernel was chosen for.
                unsafe { recorder.launch_dynamic(&foreign, 1, &args)? };
            }
            // An even number of kernels leaves the sum in the slot.
            std::mem::swap(&mut x, &mut y);
        }
        let (stream, ones) = (executor.stream()?, vec![1; len]);
        let (y, steps) = (stream.zeros(len)?, [stream.upload(&ones)?, stream.upload(&ones)?]);
        Ok(Self { chain, stream, commands: recorder.finish()?, y, steps })
    }
}

impl Subject for Ours {
    fn run(&mut self, count: usize) -> Result<()> {
        let Self { chain, stream, commands, y, steps } = self;
        for round in 0..count {
            let step = &steps[round & usize::from(chain.rebind)];
            stream.submit(commands, [Binding::write("y", &mut *y), Binding::read("step", step)])?;
        }
        Ok(stream.synchronize()?)
    }

    fn check(&mut self, total: usize) -> Result<()> {
        check_words(&self.stream.download(&self.y)?, self.chain.len, |_| {
            (total * self.chain.kernels) as u32
        })
    }

    fn parts(&self) -> usize {
        self.chain.kernels
    }
}
