//! The conformance suite on the host, with 1, 2 and 32 compute threads.

use se_conformance::{Ability, Harness};
use se_core::{DeviceAddress, DeviceDescription, ExecutorOptions, NativeHandles, Platform};

struct Host {
    threads: usize,
}

impl Harness for Host {
    fn platform(&self) -> Platform {
        Platform::new(&se_host::REGISTRATION)
    }

    fn label(&self) -> String {
        format!("threads_{}", self.threads)
    }

    fn options(&self) -> ExecutorOptions {
        ExecutorOptions::new().threads(self.threads)
    }

    fn lacks(&self, ability: Ability) -> bool {
        !matches!(ability, Ability::HostKernels | Ability::DeviceTimes | Ability::Libraries)
    }

    fn compile(&self, source: &str, _: &DeviceDescription) -> anyhow::Result<Vec<u8>> {
        se_conformance::compile_for_host(source)
    }

    unsafe fn foreign_copy(
        &self,
        _: NativeHandles,
        src: DeviceAddress,
        dst: DeviceAddress,
    ) -> anyhow::Result<()> {
        // SAFETY: the caller's promise, and device memory is host memory.
        unsafe { dst.as_ptr::<u8>().copy_from_nonoverlapping(src.as_ptr(), src.bytes) };
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    se_conformance::run([1, 2, 32].map(|threads| Host { threads }))
}
