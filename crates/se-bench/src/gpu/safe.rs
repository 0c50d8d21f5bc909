//! cudarc's safe API on a created stream, with or without its tracking of buffers.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg, result, sys,
};
use cudarc::nvrtc::Ptx;

use super::Runtime;
use super::jobs::Launches;

pub fn open(tracked: bool) -> Result<Arc<CudaStream>> {
    let context = CudaContext::new(0)?;
    if !tracked {
        // SAFETY: this context gets one stream, which orders all its work.
        unsafe { context.disable_event_tracking() };
    }
    // By default the driver's pool gives its memory back at each wait, which would slow the peers.
    let mut keep = u64::MAX;
    let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the device is open, and this attribute's value is a `u64`.
    unsafe {
        let pool = result::device::get_default_mem_pool(context.cu_device())?;
        sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut keep).cast()).result()?;
    }
    Ok(context.new_stream()?)
}

impl Runtime for Arc<CudaStream> {
    type Buffer = CudaSlice<u32>;
    type Kernel = CudaFunction;

    fn allocate(&self, len: usize) -> Result<CudaSlice<u32>> {
        // SAFETY: any bits are a `u32`.
        Ok(unsafe { self.alloc(len) }?)
    }

    fn upload(&self, words: &[u32], buffer: &mut CudaSlice<u32>) -> Result<()> {
        Ok(self.memcpy_htod(words, buffer)?)
    }

    fn download(&self, buffer: &CudaSlice<u32>) -> Result<Vec<u32>> {
        let words = self.clone_dtoh(buffer)?;
        self.wait().map(|()| words)
    }

    fn load(&self, launches: Launches) -> Result<CudaFunction> {
        let module = self.context().load_module(Ptx::from_binary(super::code_with_nul()?))?;
        Ok(module.load_function(&launches.symbol())?)
    }

    fn wait(&self) -> Result<()> {
        Ok(self.synchronize()?)
    }

    unsafe fn launch(
        &self,
        kernel: &CudaFunction,
        blocks: u32,
        inputs: &[CudaSlice<u32>],
        out: &mut CudaSlice<u32>,
    ) -> Result<()> {
        let config =
            LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        let mut builder = self.launch_builder(kernel);
        inputs.iter().for_each(|input| _ = builder.arg(input));
        // SAFETY: the caller's promise.
        unsafe { builder.arg(out).launch(config) }?;
        Ok(())
    }
}
