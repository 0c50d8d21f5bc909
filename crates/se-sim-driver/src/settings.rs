//! What a test can choose about the simulated machine. The environment gives the first values.

use std::str::FromStr;
use std::sync::LazyLock;

use parking_lot::{Mutex, MutexGuard};

/// The most devices that a vendor can have.
pub(crate) const MAX_DEVICES: usize = 2;

pub(crate) struct Settings {
    pub seed: u64,
    /// Bytes on each device.
    pub memory: usize,
    /// Indexed by vendor.
    pub devices: [usize; 2],
    /// Indexed by vendor.
    pub version: [i32; 2],
}

pub(crate) fn settings() -> MutexGuard<'static, Settings> {
    static SETTINGS: LazyLock<Mutex<Settings>> = LazyLock::new(|| {
        Mutex::new(Settings {
            seed: variable("SE_SIM_SEED").unwrap_or(0),
            memory: variable("SE_SIM_MEMORY_MIB").unwrap_or(1024_usize).saturating_mul(1 << 20),
            devices: [variable("SE_SIM_DEVICES").unwrap_or(MAX_DEVICES).min(MAX_DEVICES); 2],
            version: [
                variable("SE_SIM_CUDA_VERSION").unwrap_or(13_000),
                variable("SE_SIM_HIP_VERSION").unwrap_or(70_152_802),
            ],
        })
    });
    SETTINGS.lock()
}

/// Reads an environment variable. A bad value ends the process, which would otherwise pass a test
/// other than the one asked for.
pub(crate) fn variable<T: FromStr>(name: &str) -> Option<T> {
    let value = std::env::var_os(name)?;
    let parsed = value.to_str().and_then(|text| text.parse().ok());
    if parsed.is_none() {
        crate::ledger::fail_process(&format!("{name} cannot be {value:?}"));
    }
    parsed
}
