//! Which AMD code runs on which device.

use std::fmt;

use se_core::Result;

use super::elf::Elf;
use super::{Format, mismatch};

/// LLVM's `EF_AMDGPU_MACH` numbers for the processors that HIP 6 and 7 can target.
#[rustfmt::skip]
const PROCESSORS: &[(u8, &str)] = &[
    (0x2a, "gfx803"), (0x2c, "gfx900"), (0x2d, "gfx902"), (0x2e, "gfx904"), (0x2f, "gfx906"),
    (0x30, "gfx908"), (0x31, "gfx909"), (0x3f, "gfx90a"), (0x32, "gfx90c"), (0x40, "gfx940"),
    (0x4b, "gfx941"), (0x4c, "gfx942"), (0x4f, "gfx950"), (0x33, "gfx1010"), (0x34, "gfx1011"),
    (0x35, "gfx1012"), (0x42, "gfx1013"), (0x36, "gfx1030"), (0x37, "gfx1031"), (0x38, "gfx1032"),
    (0x39, "gfx1033"), (0x3e, "gfx1034"), (0x3d, "gfx1035"), (0x45, "gfx1036"), (0x41, "gfx1100"),
    (0x46, "gfx1101"), (0x47, "gfx1102"), (0x44, "gfx1103"), (0x43, "gfx1150"), (0x4a, "gfx1151"),
    (0x55, "gfx1152"), (0x58, "gfx1153"), (0x48, "gfx1200"), (0x4e, "gfx1201"), (0x49, "gfx1250"),
    (0x51, "gfx9-generic"), (0x5f, "gfx9-4-generic"), (0x52, "gfx10-1-generic"),
    (0x53, "gfx10-3-generic"), (0x54, "gfx11-generic"), (0x59, "gfx12-generic"),
];

/// The names of the AMD processors that this crate knows.
pub fn processors() -> impl Iterator<Item = &'static str> {
    PROCESSORS.iter().map(|&(_, name)| name)
}

/// The generic target whose code runs on `gfx`.
fn family(gfx: &str) -> Option<&'static str> {
    match gfx.strip_prefix("gfx")?.as_bytes() {
        b"900" | b"902" | b"904" | b"906" | b"909" | b"90c" => Some("gfx9-generic"),
        b"942" | b"950" => Some("gfx9-4-generic"),
        [b'1', b'0', b'1', _] => Some("gfx10-1-generic"),
        [b'1', b'0', b'3', _] => Some("gfx10-3-generic"),
        [b'1', b'1', _, _] => Some("gfx11-generic"),
        [b'1', b'2', b'0', _] => Some("gfx12-generic"),
        _ => None,
    }
}

/// What a code object was built for.
struct Target {
    number: u8,
    /// The feature settings that it insists on.
    features: Vec<&'static str>,
}

impl Target {
    fn of(elf: &Elf<'_>) -> Self {
        // From code object version 4, a feature has two bits: unsupported, any, off or on.
        let setting = |shift: u32, names: [&'static str; 2]| {
            let index = (elf.flags >> shift & 3).checked_sub(2).filter(|_| elf.abi_version >= 2)?;
            Some(names[index as usize])
        };
        let features = [setting(10, ["sramecc-", "sramecc+"]), setting(8, ["xnack-", "xnack+"])];
        Self {
            number: elf.flags.to_le_bytes()[0],
            features: features.into_iter().flatten().collect(),
        }
    }

    fn name(&self) -> Option<&'static str> {
        PROCESSORS.iter().find(|(number, _)| *number == self.number).map(|&(_, name)| name)
    }

    /// How well the code suits a device, if it runs there: higher is better.
    fn fit(&self, gfx: &str, features: &[String]) -> Option<(u8, usize)> {
        let rank = match self.name() {
            Some(name) if name == gfx => 2,
            name @ Some(_) if name == family(gfx) => 0,
            // Both are newer than the table, so only the driver can tell.
            None if !processors().any(|name| name == gfx) => 1,
            _ => return None,
        };
        let satisfied = self.features.iter().all(|needed| features.iter().any(|has| has == needed));
        satisfied.then_some((rank, self.features.len()))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name)?,
            None => write!(f, "processor {:#x}", self.number)?,
        }
        self.features.iter().try_for_each(|feature| write!(f, ":{feature}"))
    }
}

/// The code object that suits the device best.
pub(super) fn choose<'a>(
    format: Format,
    objects: &[&'a [u8]],
    gfx: &str,
    features: &[String],
) -> Result<&'a [u8]> {
    let targets = (objects.iter())
        .map(|object| Ok(Target::of(&Elf::parse(Format::AmdCodeObject, object)?)))
        .collect::<Result<Vec<_>>>()?;
    let fits = targets
        .iter()
        .zip(objects)
        .filter_map(|(target, &object)| Some((target.fit(gfx, features)?, object)));
    let best = fits.max_by_key(|&(fit, _)| fit).map(|(_, object)| object);
    best.ok_or_else(|| mismatch(format, &targets, [&[gfx.to_owned()], features].concat().join(":")))
}
