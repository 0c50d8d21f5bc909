//! What each vendor's devices say about themselves.

use crate::Vendor;
use crate::error::{Code, Result};
use crate::settings::settings;
use crate::vendor::{BLOCKS_PER_CORE, GFX_TARGET, MAX_PITCH, MAX_THREADS, SM, THREADS_PER_CORE};

/// `sizeof(hipDeviceProp_tR0600)`.
const PROPERTIES_BYTES: usize = 1472;

/// One fact: its number in `CUdevice_attribute`, its number in `hipDeviceAttribute_t`, its offset in
/// `hipDeviceProp_tR0600`, and its value. Facts that are not listed are zero.
type Fact = (i32, i32, Option<usize>, u32);
const NONE: i32 = -1;

pub(super) fn pci_bus(device: usize) -> u32 {
    0x18 + 0x10 * device as u32
}

#[rustfmt::skip]
fn facts(vendor: Vendor, device: usize) -> Vec<Fact> {
    let limits = vendor.limits();
    let pick = |cuda, hip| if vendor == Vendor::Cuda { cuda } else { hip };
    vec![
        (1,    56,    Some(320),  MAX_THREADS),
        (2,    26,    Some(324),  limits.block[0]),
        (3,    27,    Some(328),  limits.block[1]),
        (4,    28,    Some(332),  limits.block[2]),
        (5,    29,    Some(336),  limits.grid[0]),
        (6,    30,    Some(340),  limits.grid[1]),
        (7,    31,    Some(344),  limits.grid[2]),
        (8,    74,    Some(296),  limits.shared_per_block),
        (9,    83,    Some(352),  pick(64 << 10, i32::MAX as u32)), // constant memory
        (10,   87,    Some(308),  limits.warp),
        (11,   58,    Some(312),  MAX_PITCH),
        (12,   71,    Some(304),  limits.registers_per_core),       // per block
        (13,   5,     Some(348),  pick(1_980_000, 2_100_000)),      // clock, kHz
        (14,   81,    Some(368),  pick(512, 256)),                  // texture alignment
        (15,   12,    Some(384),  1),                               // copies overlap kernels
        (16,   63,    Some(388),  pick(132, 304)),                  // multiprocessors
        (19,   3,     Some(400),  1),                               // maps host memory
        (31,   8,     Some(576),  1),                               // concurrent kernels
        (32,   0,     Some(580),  1),                               // ECC
        (33,   67,    Some(584),  pci_bus(device)),
        (36,   60,    Some(608),  pick(2_619_000, 1_300_000)),      // memory clock, kHz
        (37,   59,    Some(612),  pick(5120, 8192)),                // memory bus, bits
        (38,   19,    Some(616),  pick(50 << 20, 4 << 20)),         // L2 cache
        (39,   57,    Some(624),  THREADS_PER_CORE),
        (40,   2,     Some(600),  3),                               // copy engines
        (41,   85,    Some(604),  1),                               // unified addressing
        (75,   23,    Some(360),  SM / 10),                         // major version
        (76,   61,    Some(364),  pick(SM % 10, 4)),                // minor version
        (78,   78,    Some(628),  1),                               // stream priorities
        (81,   76,    Some(640),  limits.shared_per_core),
        (82,   72,    Some(648),  limits.registers_per_core),
        (91,   4,     Some(684),  1),                               // kernels address registered memory
        (97,   75,    Some(696),  limits.shared_opt_in),
        (99,   90,    Some(728),  1),                               // registers host memory
        (106,  25,    Some(712),  pick(BLOCKS_PER_CORE, 2)),          // HIP counts full blocks
        (111,  73,    Some(720),  limits.shared_reserved),
        (113,  NONE,  Some(736),  1),                               // registers read-only memory
        (115,  NONE,  None,       1),                               // stream-ordered allocation
        (120,  NONE,  None,       1),                               // cluster launches
        (NONE, 10002, Some(1416), limits.shared_per_core),
        (NONE, 10017, None,       100_000),                         // `wall_clock64`, kHz
    ]
}

pub(super) fn attribute(vendor: Vendor, device: usize, which: i32) -> Result<i32> {
    if !matches!((vendor, which), (Vendor::Cuda, 1..=147) | (Vendor::Hip, 0..=91 | 10_000..=10_019))
    {
        return Err(Code::INVALID_VALUE);
    }
    let fact =
        facts(vendor, device).into_iter().find(|fact| [fact.0, fact.1][vendor as usize] == which);
    Ok(fact.map_or(0, |(.., value)| value as i32))
}

/// A `hipDeviceProp_tR0600`, on a little-endian machine.
pub(super) fn hip_properties(device: usize) -> [u8; PROPERTIES_BYTES] {
    let mut properties = [0; PROPERTIES_BYTES];
    let mut put =
        |offset: usize, bytes: &[u8]| properties[offset..][..bytes.len()].copy_from_slice(bytes);
    put(0, Vendor::Hip.limits().name.as_bytes()); // name
    put(256, format!("simulated-gpu-{device:02}").as_bytes()); // uuid
    put(288, &settings().memory.to_le_bytes()); // totalGlobalMem
    put(1160, GFX_TARGET.as_bytes()); // gcnArchName
    for (_, _, offset, value) in facts(Vendor::Hip, device) {
        offset.into_iter().for_each(|offset| put(offset, &value.to_le_bytes()));
    }
    properties
}
