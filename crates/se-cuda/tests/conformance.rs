//! The conformance suite on an NVIDIA GPU, or on the simulated driver if there is none.

use se_conformance::gpu::GpuHarness;

fn main() -> anyhow::Result<std::process::ExitCode> {
    let platform = se_core::Platform::new(&se_cuda::REGISTRATION);
    se_sim_driver::choose_device(|| platform.describe(0).map(|device| device.name))?;
    let harness = GpuHarness::new(platform, &*se_cuda::driver()?, se_cuda::compile)?;
    Ok(se_conformance::run([harness]))
}
