//! StreamExecutor's public API, with default settings.

use anyhow::{Result, bail};
use se_platform::{Args, Buffer, In, InOut, KernelSpec, ModuleSpec, Stream, TypedKernel};

use super::Runtime;
use super::jobs::Launches;

type I = In<u32>;

pub enum Kernel {
    Typed1(TypedKernel<(InOut<u32>,)>),
    Typed3(TypedKernel<(I, I, InOut<u32>)>),
    #[expect(clippy::type_complexity, reason = "the length of the signature is what is measured")]
    Typed12(TypedKernel<(I, I, I, I, I, I, I, I, I, I, I, InOut<u32>)>),
    Dynamic(se_platform::Kernel),
}

impl Runtime for Stream {
    type Buffer = Buffer<u32>;
    type Kernel = Kernel;

    fn allocate(&self, len: usize) -> Result<Buffer<u32>> {
        // SAFETY: every job uploads to a buffer before it reads it.
        Ok(unsafe { self.uninit(len) }?)
    }

    fn upload(&self, words: &[u32], buffer: &mut Buffer<u32>) -> Result<()> {
        Ok(self.upload_into(words, buffer)?)
    }

    fn download(&self, buffer: &Buffer<u32>) -> Result<Vec<u32>> {
        Ok(Stream::download(self, buffer)?)
    }

    fn load(&self, launches: Launches) -> Result<Kernel> {
        let spec = KernelSpec::new(ModuleSpec::bytes(super::code()?), &launches.symbol());
        // SAFETY: the code is ours.
        let kernel = unsafe { self.executor().load_dynamic_kernel(&spec) }?;
        Ok(match launches.buffers {
            _ if launches.dynamic => Kernel::Dynamic(kernel),
            1 => Kernel::Typed1(kernel.typed()?),
            3 => Kernel::Typed3(kernel.typed()?),
            _ => Kernel::Typed12(kernel.typed()?),
        })
    }

    fn wait(&self) -> Result<()> {
        Ok(self.synchronize()?)
    }

    unsafe fn launch(
        &self,
        kernel: &Kernel,
        blocks: u32,
        inputs: &[Buffer<u32>],
        out: &mut Buffer<u32>,
    ) -> Result<()> {
        let grid = blocks as usize;
        // SAFETY: the caller's promise.
        Ok(unsafe {
            match (kernel, inputs) {
                (Kernel::Typed1(kernel), []) => {
                    se_platform::Sink::launch(self, kernel, grid, (out,))
                }
                (Kernel::Typed3(kernel), [a, b]) => {
                    se_platform::Sink::launch(self, kernel, grid, (a, b, out))
                }
                (Kernel::Typed12(kernel), [a, b, c, d, e, f, g, h, i, j, k]) => {
                    se_platform::Sink::launch(
                        self,
                        kernel,
                        grid,
                        (a, b, c, d, e, f, g, h, i, j, k, out),
                    )
                }
                (Kernel::Dynamic(kernel), _) => {
                    let mut args = Args::new();
                    inputs.iter().for_each(|input| _ = args.read(input));
                    self.launch_dynamic(kernel, grid, args.write(out))
                }
                _ => bail!("{} inputs do not fit the signature", inputs.len()),
            }
        }?)
    }
}
