//! `se devices`.

use std::fmt;

use anyhow::Result;
use se_platform::{DeviceDescription, Platform};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Devices {
    /// Print every property, as JSON
    #[arg(long)]
    json: bool,
}

impl Devices {
    pub fn run(self) -> Result<()> {
        let listings: Vec<_> = se_platform::platforms().into_iter().map(Listing::of).collect();
        if self.json {
            return crate::print(&serde_json::to_string_pretty(&listings)?);
        }
        listings.iter().try_for_each(|listing| crate::print(&listing.to_string()))
    }
}

#[derive(Serialize)]
struct Listing {
    name: &'static str,
    available: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    devices: Vec<DeviceDescription>,
}

impl Listing {
    fn of(platform: Platform) -> Self {
        let described: se_platform::Result<Vec<_>> = platform
            .device_count()
            .and_then(|count| (0..count).map(|ordinal| platform.describe(ordinal)).collect());
        let (devices, reason) = match described {
            Ok(devices) if devices.is_empty() => (devices, Some("no devices".into())),
            Ok(devices) => (devices, None),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        Self { name: platform.name(), available: reason.is_none(), reason, devices }
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        if let Some(reason) = &self.reason {
            write!(f, "\n  unavailable: {reason}")?;
        }
        for (ordinal, device) in self.devices.iter().enumerate() {
            let DeviceDescription { name, architecture, cores, .. } = device;
            let gib = device.memory_bytes as f64 / f64::from(1 << 30);
            write!(f, "\n  {ordinal}: {name} ({architecture}), {cores} cores, {gib:.1} GiB")?;
        }
        Ok(())
    }
}
