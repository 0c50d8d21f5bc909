//! The kernels that are launched, each in Rust and in OpenCL C, with their inputs and results.

use std::ptr::null;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use se_platform::host::{CallFrame, KernelArg, KernelFn, KernelStatus};

use super::check_words;

/// The elements of one saxpy group.
pub const GROUP: usize = 4096;

/// Buffers are 32-bit words: the inputs, then one output that starts as zeros.
#[derive(Clone, Copy)]
pub enum Kernel {
    /// Groups that do nothing, but for the last, which counts the launch. With no buffers it counts
    /// in a static.
    Count { buffers: usize, grid: [usize; 2] },
    /// `y += a * x`, with `a` in a buffer of its own.
    Saxpy { len: usize },
}

impl Kernel {
    pub const fn buffers(self) -> usize {
        if let Self::Count { buffers, .. } = self { buffers } else { 3 }
    }

    pub const fn grid(self) -> [usize; 2] {
        match self {
            Self::Count { grid, .. } => grid,
            Self::Saxpy { len } => [len.div_ceil(GROUP), 1],
        }
    }

    pub fn inputs(self) -> Vec<Vec<u32>> {
        match self {
            Self::Count { buffers, .. } => vec![vec![1]; buffers.saturating_sub(1)],
            Self::Saxpy { len } => {
                vec![vec![A.to_bits()], (0..len).map(|index| x(index).to_bits()).collect()]
            }
        }
    }

    pub fn output_len(self) -> usize {
        if let Self::Saxpy { len } = self { len } else { 1 }
    }

    /// Checks an output after this many launches.
    pub fn check(self, output: &[u32], launches: usize) -> Result<()> {
        check_words(output, self.output_len(), |index| match self {
            Self::Count { .. } => launches as u32,
            // Sums of one power of two are exact up to 2^24 terms, and then stop growing.
            Self::Saxpy { .. } => (launches.min(1 << 24) as f32 * A * x(index)).to_bits(),
        })
    }

    /// The function. Without buffers it counts in `TALLIES[TALLY]`, which this resets.
    pub fn entry<const TALLY: usize>(self) -> KernelFn {
        match self {
            Self::Count { buffers: 0, .. } => {
                TALLIES[TALLY].0.store(0, Relaxed);
                count_in_static::<TALLY>
            }
            Self::Count { .. } => count,
            Self::Saxpy { .. } => saxpy,
        }
    }

    /// What stands for the output of a kernel that has no buffers.
    pub fn tally<const TALLY: usize>(self) -> Option<Vec<u32>> {
        (self.buffers() == 0).then(|| vec![TALLIES[TALLY].0.load(Relaxed)])
    }

    /// The source of a kernel named `run`. OpenCL 1.2 has no writable statics, so it always takes the
    /// output.
    pub fn opencl(self) -> String {
        let inputs = self.buffers().saturating_sub(1);
        let parameters: String =
            (0..inputs).map(|n| format!("global const uint *restrict in{n}, ")).collect();
        let body = match self {
            Self::Count { .. } => format!(
                "if (get_group_id(0) + 1 == get_num_groups(0) && get_group_id(1) + 1 == get_num_groups(1))
                     *out += {};",
                inputs.checked_sub(1).map_or("1".into(), |last| format!("*in0 * *in{last}"))
            ),
            Self::Saxpy { len } => format!(
                "size_t start = get_group_id(0) * {GROUP}, end = min(start + {GROUP}, (size_t){len});
                 float a = as_float(*in0);
                 for (size_t i = start; i < end; i++)
                     out[i] = as_uint(as_float(out[i]) + a * as_float(in1[i]));"
            ),
        };
        format!("kernel void run({parameters}global uint *restrict out) {{ {body} }}")
    }
}

const A: f32 = 0.5;

fn x(index: usize) -> f32 {
    [1.0, 2.0, 4.0][index % 3]
}

#[repr(align(128))]
struct Tally(AtomicU32);

/// One for us, and one for the peer that calls the same functions.
static TALLIES: [Tally; 2] = [const { Tally(AtomicU32::new(0)) }; 2];

unsafe extern "C" fn count_in_static<const TALLY: usize>(_: *const CallFrame) -> KernelStatus {
    // Launches are in order, so this needs no locked instruction, just as `count` has none.
    let tally = &TALLIES[TALLY].0;
    tally.store(tally.load(Relaxed).wrapping_add(1), Relaxed);
    null()
}

unsafe extern "C" fn count(frame: *const CallFrame) -> KernelStatus {
    // SAFETY: there are at least two buffers of a word each, and only one group writes.
    unsafe {
        let CallFrame { groups, id, arg_count, args } = *frame;
        if (*id).x + 1 == (*groups).x && (*id).y + 1 == (*groups).y {
            let word = |index| (*args.add(index)).data.cast::<u32>();
            *word(arg_count - 1) += *word(0) * *word(arg_count - 2);
        }
    }
    null()
}

unsafe extern "C" fn saxpy(frame: *const CallFrame) -> KernelStatus {
    // SAFETY: the buffers are `a`, `x` and `y`, the last two of one length, and each group has its own
    // part of them.
    unsafe {
        let [a, x, y] = *(*frame).args.cast::<[KernelArg; 3]>();
        let start = (*(*frame).id).x * GROUP;
        let len = GROUP.min(y.bytes / size_of::<u32>() - start);
        saxpy_group(
            *a.data.cast(),
            std::slice::from_raw_parts(x.data.cast::<u32>().add(start), len),
            std::slice::from_raw_parts_mut(y.data.cast::<u32>().add(start), len),
        );
    }
    null()
}

#[inline(always)]
pub fn saxpy_group(a: u32, x: &[u32], y: &mut [u32]) {
    for (y, &x) in y.iter_mut().zip(x) {
        *y = (f32::from_bits(*y) + f32::from_bits(a) * f32::from_bits(x)).to_bits();
    }
}
