//! What this machine's CPU is.

use std::num::NonZero;
use std::sync::OnceLock;

use se_core::{Architecture, DeviceDescription, Result};
use sysinfo::CpuRefreshKind;

use crate::memory;

macro_rules! present {
    ($detect:ident: $($feature:tt)*) => {
        [$(($feature, std::arch::$detect!($feature))),*]
    };
}

fn vector_features() -> Vec<String> {
    #[cfg(target_arch = "x86_64")]
    let features = present!(is_x86_feature_detected: "sse2" "sse3" "ssse3" "sse4.1" "sse4.2" "avx" "f16c" "fma"
        "avx2" "avxvnni" "avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl" "avx512vnni" "avx512bf16" "avx512fp16");
    #[cfg(target_arch = "aarch64")]
    let features =
        present!(is_aarch64_feature_detected: "neon" "fp16" "dotprod" "bf16" "i8mm" "sve" "sve2");
    features.into_iter().filter(|(_, present)| *present).map(|(name, _)| name.into()).collect()
}

pub fn describe() -> Result<DeviceDescription> {
    static DESCRIPTION: OnceLock<Result<DeviceDescription>> = OnceLock::new();
    DESCRIPTION
        .get_or_init(|| {
            let mut system = memory::system()?;
            system.refresh_cpu_list(CpuRefreshKind::nothing());
            let cpu = system.cpus().first();
            let isa = std::env::consts::ARCH;
            let name =
                cpu.map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty()).unwrap_or(isa);
            let architecture = Architecture::Cpu { isa: isa.into(), features: vector_features() };

            let mut description = DeviceDescription::new(name, architecture, memory::info()?.total);
            description.vendor = cpu.map(|cpu| cpu.vendor_id().into()).unwrap_or_default();
            description.cores = std::thread::available_parallelism().map_or(1, NonZero::get);
            description.memory_is_host = true;
            description.alignment = memory::ALIGNMENT;
            description.priorities = Some(-1..=1);
            Ok(description)
        })
        .clone()
}
