//! Which NVIDIA code runs on which device. A compute capability is one number: 90 for `sm_90`.

use std::fmt;

/// What a piece of code was built for.
#[derive(Clone, Copy)]
pub(super) struct Target {
    capability: u32,
    suffix: &'static str,
    is_ptx: bool,
}

impl Target {
    pub(super) fn new(capability: u32, is_ptx: bool) -> Self {
        Self { capability, suffix: "", is_ptx }
    }

    /// A PTX `.target`, such as `sm_90a`.
    pub(super) fn of_ptx(name: &str) -> Option<Self> {
        let name = name.strip_prefix("sm_").or_else(|| name.strip_prefix("compute_"))?;
        let suffix = ["a", "f"].into_iter().find(|suffix| name.ends_with(suffix)).unwrap_or("");
        Some(Self { capability: name.strip_suffix(suffix)?.parse().ok()?, suffix, is_ptx: true })
    }

    /// Plain PTX runs on every later device. Machine code and family-specific (`f`) PTX stay within
    /// a major version, and architecture-specific (`a`) PTX on exactly its own.
    pub(super) fn runs_on(self, device: u32) -> bool {
        match self.suffix {
            "a" => self.capability == device,
            "" if self.is_ptx => self.capability <= device,
            _ => self.capability <= device && self.capability / 10 == device / 10,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.capability, self.suffix)
    }
}

/// Refuses code with no target that runs on `device`.
pub(super) fn require(
    format: super::Format,
    targets: &[Target],
    device: u32,
) -> se_core::Result<()> {
    if targets.iter().any(|target| target.runs_on(device)) {
        return Ok(());
    }
    Err(super::mismatch(format, targets, format_args!("sm_{device}")))
}
