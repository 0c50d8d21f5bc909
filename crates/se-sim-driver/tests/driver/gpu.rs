//! A thin cover over both vendors' calls, found through the loader's path.

use std::ffi::CString;
use std::ptr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use libloading::Library;
use se_sim_driver::{Rule, Simulator, Vendor};

pub const INVALID_VALUE: i32 = 1;
pub const NOT_READY: i32 = 600;
pub const ILLEGAL_ADDRESS: i32 = 700;
pub const LAUNCH_FAILED: i32 = 719;

pub fn library(call: &str) -> &'static Library {
    static LIBRARIES: LazyLock<[(&str, Library); 4]> = LazyLock::new(|| {
        [
            ("cu", "libcuda.so.1"),
            ("nvrtc", "libnvrtc.so.13"),
            ("hiprtc", "libhiprtc.so.7"),
            ("hip", "libamdhip64.so.7"),
        ]
        // SAFETY: these are links to the simulator, which has no initialiser.
        .map(|(prefix, file)| (prefix, unsafe { Library::new(file) }.unwrap()))
    });
    &LIBRARIES.iter().find(|(prefix, _)| call.starts_with(prefix)).unwrap().1
}

/// Calls `name`, or the CUDA or HIP call of a pair, and gives its status.
macro_rules! c {
    (@infer $arg:expr) => { _ };
    ($gpu:expr => $cuda:ident | $hip:ident($($arg:expr),*)) => {
        c!(@call $gpu.pick(stringify!($cuda), stringify!($hip)), $($arg),*)
    };
    (@call $name:expr, $($arg:expr),*) => {{
        let name: &str = $name;
        // SAFETY: each use gives the argument types that the vendor's header declares.
        let call = unsafe { crate::gpu::library(name).get::<extern "C" fn($(c!(@infer $arg)),*) -> i32>(name) };
        (*call.unwrap())($($arg),*)
    }};
    ($name:ident($($arg:expr),*)) => { c!(@call stringify!($name), $($arg),*) };
}

#[track_caller]
pub fn ok(status: i32) {
    assert_eq!(status, 0);
}

/// Calls `call` with somewhere to put its result.
pub fn try_out<T: Default>(call: impl FnOnce(*mut T) -> i32) -> Result<T, i32> {
    let mut value = T::default();
    match call(&raw mut value) {
        0 => Ok(value),
        status => Err(status),
    }
}

#[track_caller]
pub fn out<T: Default>(call: impl FnOnce(*mut T) -> i32) -> T {
    try_out(call).unwrap()
}

pub fn broken_rules(sim: &Simulator) -> Vec<Rule> {
    sim.take_violations().iter().map(|violation| violation.rule).collect()
}

/// Runs `test` on device 0 of each vendor.
pub fn on_both(test: impl Fn(&Simulator, Gpu)) {
    se_sim_driver::isolated(|sim| {
        for vendor in [Vendor::Cuda, Vendor::Hip] {
            println!("on {vendor:?}");
            test(sim, Gpu::open(vendor));
        }
    });
}

#[derive(Clone, Copy)]
pub struct Gpu {
    pub vendor: Vendor,
    pub contexts: [usize; 2],
    /// A stream of device 0.
    pub stream: usize,
}

impl Gpu {
    pub fn open(vendor: Vendor) -> Self {
        let mut gpu = Self { vendor, contexts: [0, 1], stream: 0 };
        ok(c!(gpu => cuInit | hipInit(0)));
        if vendor == Vendor::Cuda {
            gpu.contexts = [0, 1].map(|device| out(|p| c!(cuDevicePrimaryCtxRetain(p, device))));
        }
        gpu.bind(0);
        Self { stream: gpu.new_stream(), ..gpu }
    }

    pub fn pick<T>(self, cuda: T, hip: T) -> T {
        if self.vendor == Vendor::Cuda { cuda } else { hip }
    }

    pub fn bind(self, device: usize) {
        ok(match self.vendor {
            Vendor::Cuda => c!(cuCtxSetCurrent(self.contexts[device])),
            Vendor::Hip => c!(hipSetDevice(device as i32)),
        });
    }

    pub fn new_stream(self) -> usize {
        out(|p| c!(self => cuStreamCreateWithPriority | hipStreamCreateWithPriority(p, 1, 0)))
    }

    pub fn sync(self, stream: usize) -> i32 {
        c!(self => cuStreamSynchronize | hipStreamSynchronize(stream))
    }

    /// Records a new event.
    pub fn record(self, stream: usize) -> usize {
        let event = out(|p| c!(self => cuEventCreate | hipEventCreateWithFlags(p, 0)));
        ok(c!(self => cuEventRecord | hipEventRecord(event, stream)));
        event
    }

    pub fn wait(self, stream: usize, event: usize) {
        ok(c!(self => cuStreamWaitEvent | hipStreamWaitEvent(stream, event, 0)));
    }

    pub fn alloc(self, bytes: usize) -> usize {
        out(|p| c!(self => cuMemAlloc_v2 | hipMalloc(p, bytes)))
    }

    pub fn free(self, address: usize) -> i32 {
        c!(self => cuMemFree_v2 | hipFree(address))
    }

    /// Zeroed pinned words, never freed.
    pub fn pinned(self, words: usize) -> &'static [AtomicU32] {
        let address: usize = out(|p| c!(self => cuMemHostAlloc | hipHostMalloc(p, words * 4, 0)));
        // SAFETY: the allocation has that many initialised words.
        let words = unsafe { std::slice::from_raw_parts(address as *const AtomicU32, words) };
        words.iter().for_each(|word| word.store(0, Ordering::SeqCst));
        words
    }

    pub fn fill(self, stream: usize, address: usize, value: u32, words: usize) -> i32 {
        c!(self => cuMemsetD32Async | hipMemsetD32Async(address, value, words, stream))
    }

    pub fn copy_out(self, stream: usize, to: usize, from: usize, bytes: usize) -> i32 {
        match self.vendor {
            Vendor::Cuda => c!(cuMemcpyDtoHAsync_v2(to, from, bytes, stream)),
            Vendor::Hip => c!(hipMemcpyAsync(to, from, bytes, 2, stream)),
        }
    }

    /// A copy to pageable memory, which blocks.
    pub fn read(self, stream: usize, address: usize, words: usize) -> Vec<u32> {
        let mut values = vec![0; words];
        ok(self.copy_out(stream, values.as_mut_ptr() as usize, address, words * 4));
        values
    }

    /// Gives the binary, or the PTX if there is none; or the status and the log.
    pub fn compile_with(self, source: &str, options: &[&str]) -> Result<Vec<u8>, (i32, String)> {
        let source = CString::new(source).unwrap();
        let (headers, names) = ([c"#define FROM_HEADER 40".as_ptr()], [c"lib/header.h".as_ptr()]);
        let (text, name) = (source.as_ptr(), c"test.cu".as_ptr());
        let mut program: usize = out(
            |p| c!(self => nvrtcCreateProgram | hiprtcCreateProgram(p, text, name, 1, &headers, &names)),
        );
        let options: Vec<_> = options.iter().map(|&option| CString::new(option).unwrap()).collect();
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let status = c!(self => nvrtcCompileProgram | hiprtcCompileProgram(program, options.len() as i32, options.as_ptr()));
        let get = |call: &str| {
            let mut bytes = vec![0_u8; out(|p| c!(@call &format!("{call}Size"), program, p))];
            ok(c!(@call call, program, bytes.as_mut_ptr()));
            bytes
        };
        let log = String::from_utf8(get(self.pick("nvrtcGetProgramLog", "hiprtcGetProgramLog")));
        let binary = get(self.pick("nvrtcGetCUBIN", "hiprtcGetCode"));
        let image = if binary.is_empty() && status == 0 { get("nvrtcGetPTX") } else { binary };
        ok(c!(self => nvrtcDestroyProgram | hiprtcDestroyProgram(&raw mut program)));
        if status == 0 { Ok(image) } else { Err((status, log.unwrap())) }
    }

    pub fn compile(self, source: &str) -> Vec<u8> {
        let arch = self.pick("-arch=sm_90", "--offload-arch=gfx942");
        self.compile_with(source, &[arch]).unwrap_or_else(|(_, log)| panic!("{log}"))
    }

    pub fn load(self, image: &[u8]) -> Result<usize, i32> {
        try_out(|p| match self.vendor {
            Vendor::Cuda => c!(cuModuleLoadDataEx(p, image.as_ptr(), 0, 0_usize, 0_usize)),
            Vendor::Hip => c!(hipModuleLoadData(p, image.as_ptr())),
        })
    }

    pub fn function(self, module: usize, name: &str) -> Result<usize, i32> {
        let name = CString::new(name).unwrap();
        try_out(
            |p| c!(self => cuModuleGetFunction | hipModuleGetFunction(p, module, name.as_ptr())),
        )
    }

    /// Builds `extern "C" __global__ void k` followed by `rest`.
    pub fn kernel(self, rest: &str) -> usize {
        let image = self.compile(&format!("extern \"C\" __global__ void k{rest}"));
        self.function(self.load(&image).unwrap(), "k").unwrap()
    }

    /// `shape` is the grid, the block and the dynamic shared memory. Each argument is the first
    /// bytes of its word and of those that follow.
    pub fn launch(self, stream: usize, function: usize, shape: Shape, arguments: &[usize]) -> i32 {
        let ([gx, gy, gz], [bx, by, bz], shared) = shape;
        let params: Vec<_> = arguments.iter().map(ptr::from_ref).collect();
        c!(self => cuLaunchKernel | hipModuleLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, params.as_ptr(), 0_usize))
    }

    /// Holds a stream until the first word is set. Holding ends by itself after `seconds`.
    pub fn hold(self, stream: usize, seconds: f64) -> &'static [AtomicU32] {
        const PTX: &[u8] = b".version 8.0\n.target sm_75\n\
            .visible .entry se_delay(.param .u64 flag, .param .u64 timeout) { ret; }\0";
        let (function, rate) = match self.vendor {
            Vendor::Cuda => {
                (self.function(self.load(PTX).unwrap(), "se_delay").unwrap(), 1_000_000)
            }
            Vendor::Hip => {
                let function = self.kernel(
                    "(volatile unsigned* flag, unsigned long long timeout) {
                        for (auto start = wall_clock64(); !*flag; __builtin_amdgcn_s_sleep(64))
                            if (wall_clock64() - start > timeout) { flag[1] = 1; return; }
                    }",
                );
                (function, out::<i32>(|p| c!(hipDeviceGetAttribute(p, 10_017, 0))))
            }
        };
        let (flag, ticks) = (self.pinned(2), seconds * 1e3 * f64::from(rate));
        ok(self.launch(stream, function, ONE_THREAD, &[flag.as_ptr() as usize, ticks as usize]));
        flag
    }
}

pub type Shape = ([u32; 3], [u32; 3], u32);
pub const ONE_THREAD: Shape = ([1; 3], [1; 3], 0);

pub fn release(hold: &[AtomicU32]) {
    hold[0].store(1, Ordering::SeqCst);
}
