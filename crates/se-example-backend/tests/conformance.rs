//! The conformance suite, on this back end.

use se_conformance::{Ability, Harness};
use se_core::{DeviceAddress, DeviceDescription, NativeHandles, Platform};

struct Example;

impl Harness for Example {
    fn platform(&self) -> Platform {
        se_example_backend::PLATFORM
    }

    fn lacks(&self, _: Ability) -> bool {
        true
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
        // SAFETY: the caller's promise, and this device's memory is the heap's.
        unsafe { src.as_ptr::<u8>().copy_to_nonoverlapping(dst.as_ptr(), src.bytes) };
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    se_conformance::run([Example])
}
