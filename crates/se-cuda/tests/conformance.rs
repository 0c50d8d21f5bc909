//! The conformance suite on an NVIDIA GPU, or on the simulated driver if there is none.

use se_conformance::gpu::GpuHarness;

fn main() -> anyhow::Result<std::process::ExitCode> {
    let platform = se_core::Platform::new(&se_cuda::REGISTRATION);
    se_sim_driver::choose_device(|| platform.describe(0).map(|device| device.name))?;
    let harness = || GpuHarness::new(platform, &*se_cuda::driver()?, se_cuda::compile);
    #[allow(unused_mut, reason = "only a feature adds to it")]
    let mut harnesses = vec![harness()?];
    #[cfg(feature = "dnn")]
    match se_gpu::library::Library::find(&["libcudnn.so.9"], &se_gpu::library::Places::CUDA) {
        Ok(_) => harnesses.push(harness()?.only_dnn("cudnn")),
        Err(error) => eprintln!("the tests of cuDNN are skipped: {error}"),
    }
    Ok(se_conformance::run(harnesses))
}
