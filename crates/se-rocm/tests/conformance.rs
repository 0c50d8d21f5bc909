//! The conformance suite on an AMD GPU, or on the simulated driver if there is none.

use se_conformance::gpu::GpuHarness;

fn main() -> anyhow::Result<std::process::ExitCode> {
    let platform = se_core::Platform::new(&se_rocm::REGISTRATION);
    let device = || platform.describe(0).map(|device| device.name);
    #[cfg(not(feature = "hip-sys"))]
    se_sim_driver::choose_device(device)?;
    // Linked into this program, the simulator's exports would take the place of HIP's.
    #[cfg(feature = "hip-sys")]
    println!("device: linked {}", device()?);
    let harness = GpuHarness::new(platform, &*se_rocm::driver()?, se_rocm::compile)?;
    Ok(se_conformance::run([harness]))
}
