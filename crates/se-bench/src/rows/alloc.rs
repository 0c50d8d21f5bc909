//! Allocate uninitialised memory, write a word to each page, and free it.

use std::hint::black_box;
use std::ptr::null;

use anyhow::Result;
use opencl3::kernel::Kernel;
use opencl3::memory::ClMem;
use se_platform::host::{CallFrame, HostFunction, KernelArg, KernelStatus};
use se_platform::{Buffer, InOut, KernelSpec, Out, Stream, TypedKernel};

use crate::launch::{check_words, ours};
use crate::measure::{Case, Entrant, OURS, Subject, boxed};
use crate::opencl::{self, Pocl, Queue};

/// In words, as all lengths here are.
const PAGE: usize = 1024;
const GROUP: usize = 256 * PAGE;

pub fn cases() -> Vec<Case> {
    let variants = [("64k", 1 << 14), ("4m", 1 << 20), ("ragged", 25_000_003)];
    super::row("alloc-64m", 20.0, entrants, 1 << 24, &variants)
}

fn entrants(len: usize) -> Vec<Entrant> {
    let plain = Plain { len, tallies: vec![0; groups(len)] };
    let mut entrants = vec![(OURS, Ours::subject(len)), ("Vec", boxed(plain))];
    entrants.extend(opencl::entrants(|pocl| OpenCl::subject(pocl, len)));
    entrants
}

fn groups(len: usize) -> usize {
    len.div_ceil(GROUP)
}

/// Writes 1 to each page of its group, and adds what it reads back to the group's tally.
unsafe extern "C" fn touch(frame: *const CallFrame) -> KernelStatus {
    // SAFETY: the arguments are the block and a tally for each group. Only written words are read.
    unsafe {
        let ([block, tallies], group) = (*(*frame).args.cast::<[KernelArg; 2]>(), (*(*frame).id).x);
        let end = ((group + 1) * GROUP).min(block.bytes / size_of::<u32>());
        let pages = (group * GROUP..end).step_by(PAGE).map(|index| {
            let word = block.data.cast::<u32>().add(index);
            word.write_volatile(1);
            word.read_volatile()
        });
        *tallies.data.cast::<u32>().add(group) += pages.sum::<u32>();
    }
    null()
}

fn check(tallies: &[u32], len: usize, total: usize) -> Result<()> {
    let pages = |group| GROUP.min(len - group * GROUP).div_ceil(PAGE);
    check_words(tallies, groups(len), |group| (pages(group) * total) as u32)
}

struct Ours {
    len: usize,
    stream: Stream,
    kernel: TypedKernel<(Out<u32>, InOut<u32>)>,
    tallies: Buffer<u32>,
}

impl Ours {
    fn subject(len: usize) -> Result<Box<dyn Subject>> {
        let executor = ours::executor()?;
        // SAFETY: the code is ours.
        let kernel =
            unsafe { executor.load_kernel(&KernelSpec::host(HostFunction::new("touch", touch))) }?;
        boxed(Self {
            len,
            stream: executor.stream()?,
            kernel,
            tallies: executor.zeros(groups(len))?,
        })
    }
}

impl Subject for Ours {
    fn run(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            // SAFETY: the kernel stays within its arguments, and reads only what it wrote.
            unsafe {
                let mut block = self.stream.uninit(self.len)?;
                self.stream.launch(
                    &self.kernel,
                    groups(self.len),
                    (&mut block, &mut self.tallies),
                )?;
            }
            self.stream.synchronize()?;
        }
        Ok(())
    }

    fn check(&mut self, total: usize) -> Result<()> {
        check(&self.stream.download(&self.tallies)?, self.len, total)
    }
}

struct Plain {
    len: usize,
    tallies: Vec<u32>,
}

impl Subject for Plain {
    fn run(&mut self, count: usize) -> Result<()> {
        let function = HostFunction::new("touch", touch);
        for _ in 0..count {
            let mut block = black_box(Vec::<u32>::with_capacity(self.len));
            let block = &mut block.spare_capacity_mut()[..self.len];
            // SAFETY: the kernel stays within its arguments, and reads only what it wrote.
            unsafe {
                function.call(groups(self.len), &[block.into(), (&mut *self.tallies).into()])
            }?;
        }
        Ok(())
    }

    fn check(&mut self, total: usize) -> Result<()> {
        check(&self.tallies, self.len, total)
    }
}

struct OpenCl {
    len: usize,
    queue: Queue,
    kernel: Kernel,
    tallies: opencl3::memory::Buffer<u32>,
    pocl: Pocl,
}

impl OpenCl {
    fn subject(pocl: Pocl, len: usize) -> Result<Box<dyn Subject>> {
        let program = pocl.build(&format!(
            "kernel void touch(global volatile uint *block, global uint *tallies) {{
                 size_t group = get_group_id(0), end = min((group + 1) * {GROUP}, (size_t){len});
                 uint pages = 0;
                 for (size_t i = group * {GROUP}; i < end; i += {PAGE}) {{
                     block[i] = 1;
                     pages += block[i];
                 }}
                 tallies[group] += pages;
             }}"
        ))?;
        let (kernel, tallies) =
            (Kernel::create(&program, "touch")?, pocl.upload(&vec![0; groups(len)])?);
        // SAFETY: the parameter is a buffer, which is kept with the kernel.
        unsafe { kernel.set_arg(1, &tallies.get()) }?;
        boxed(Self { len, queue: pocl.queue()?, kernel, tallies, pocl })
    }
}

impl Subject for OpenCl {
    fn run(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let block = self.pocl.uninit(self.len)?;
            // SAFETY: the kernel stays within its arguments, which outlive the launch.
            unsafe {
                self.kernel.set_arg(0, &block.get())?;
                self.queue.launch(&self.kernel, [groups(self.len), 1], None)?;
            }
            self.queue.0.finish()?;
        }
        Ok(())
    }

    fn check(&mut self, total: usize) -> Result<()> {
        check(&self.queue.download(&self.tallies, groups(self.len))?, self.len, total)
    }
}
