//! Compiling CUDA source with NVRTC.

use std::ffi::{c_char, c_int};
use std::sync::LazyLock;

use se_core::{Architecture, Result, ensure};
use se_gpu::convert::count;
use se_gpu::library::{Library, Places};
use se_gpu::rtc::{self, Calls, Output, Program, Strings};
use se_gpu::status::{Explain, Meaning, join_texts};

use crate::driver::is_before_7_5;

se_gpu::symbols! {
    struct Nvrtc declared_in cudarc::nvrtc::sys {
        fn nvrtcVersion(major: *mut c_int, minor: *mut c_int);
        fn nvrtcGetNumSupportedArchs(count: *mut c_int);
        fn nvrtcGetSupportedArchs(capabilities: *mut c_int);
        fn nvrtcCreateProgram(
            program: *mut Program, source: *const c_char, name: *const c_char,
            header_count: c_int, headers: Strings, header_names: Strings,
        );
        fn nvrtcDestroyProgram(program: *mut Program);
        fn nvrtcCompileProgram(program: Program, count: c_int, options: Strings);
        fn nvrtcGetProgramLogSize(program: Program, size: *mut usize);
        fn nvrtcGetProgramLog(program: Program, log: *mut c_char);
        fn nvrtcGetPTXSize(program: Program, size: *mut usize);
        fn nvrtcGetPTX(program: Program, ptx: *mut c_char);
        fn nvrtcGetCUBINSize(program: Program, size: *mut usize);
        fn nvrtcGetCUBIN(program: Program, cubin: *mut c_char);
    }
    values {
        fn nvrtcGetErrorString(code: c_int) -> *const c_char;
    }
}

impl Explain for Nvrtc {
    fn text(&self, code: c_int) -> String {
        // SAFETY: the call gives a static string for any code.
        unsafe { join_texts(&[self.nvrtcGetErrorString(code)]) }
    }

    fn meaning(&self, code: c_int) -> Meaning {
        rtc::meaning(code)
    }
}

static NEWEST: LazyLock<Result<Compiler>> =
    LazyLock::new(|| Compiler::load(&["libnvrtc.so.13", "libnvrtc.so.12"]));
/// A CUDA 12 driver loads nothing that NVRTC 13 makes, and that makes nothing for devices before 7.5.
static FOR_CUDA_12: LazyLock<Result<Compiler>> =
    LazyLock::new(|| Compiler::load(&["libnvrtc.so.12"]));

struct Compiler {
    api: Nvrtc,
    version: String,
    /// In ascending order, as 90 for `sm_90`.
    capabilities: Vec<c_int>,
    /// The option that finds the headers installed with it, such as `cuda_fp16.h`.
    include: Option<String>,
}

impl Compiler {
    fn load(names: &[&'static str]) -> Result<Self> {
        let library = Library::find(names, &Places::CUDA)?;
        let (mut major, mut minor, mut len) = (0, 0, 0);
        // SAFETY: the table is NVRTC's signatures, and the list has the length that it asked for.
        unsafe {
            let api = Nvrtc::load(|name| library.symbol(name))?;
            api.nvrtcVersion(&mut major, &mut minor).check()?;
            api.nvrtcGetNumSupportedArchs(&mut len).check()?;
            let mut capabilities = vec![0; count(len)];
            api.nvrtcGetSupportedArchs(capabilities.as_mut_ptr()).check()?;
            // NVRTC opens this by its bare name, and says so in its log if that fails.
            library.beside("nvrtcVersion", &format!("libnvrtc-builtins.so.{major}.{minor}"));
            let include = library.folder("nvrtcVersion").map(|folder| folder.join("../include"));
            let include = include.and_then(|folder| Some(format!("-I{}", folder.to_str()?)));
            Ok(Self { api, version: format!("{major}.{minor}"), capabilities, include })
        }
    }

    fn get(compiler: &'static LazyLock<Result<Self>>) -> Result<&'static Self> {
        compiler.as_ref().map_err(|error| error.context("compiling CUDA source needs NVRTC"))
    }

    fn compile(&self, source: &str, architecture: &str, options: &[&str]) -> Result<Vec<u8>> {
        let (architecture, mut options) =
            rtc::split_architecture(architecture, options, &["-arch", "--gpu-architecture"]);
        options.extend(self.include.as_deref());
        let (kind, number) = architecture.split_once('_').unwrap_or_default();
        let capability = number.trim_end_matches(['a', 'f']).parse().unwrap_or(0);
        ensure!(
            matches!(kind, "sm" | "compute") && self.capabilities.contains(&capability),
            InvalidArgument,
            "NVRTC {} has no architecture `{architecture}`: it has sm_N and compute_N for N in {:?}",
            self.version,
            self.capabilities
        );
        let code: Output<Nvrtc> = match kind {
            "sm" => (Nvrtc::nvrtcGetCUBINSize, Nvrtc::nvrtcGetCUBIN),
            _ => (Nvrtc::nvrtcGetPTXSize, Nvrtc::nvrtcGetPTX),
        };
        let calls = Calls {
            create: Nvrtc::nvrtcCreateProgram,
            compile: Nvrtc::nvrtcCompileProgram,
            destroy: Nvrtc::nvrtcDestroyProgram,
            log: (Nvrtc::nvrtcGetProgramLogSize, Nvrtc::nvrtcGetProgramLog),
            code,
            runtime_header: c"cuda_runtime.h",
        };
        // SAFETY: these are NVRTC's own calls, and it listed the architecture.
        let mut code = unsafe { calls.run(&self.api, source, architecture, &options) }?;
        // PTX comes with its NUL, which a file should not have.
        code.pop_if(|last| kind == "compute" && *last == 0);
        Ok(code)
    }
}

/// Compiles CUDA source with NVRTC. This needs no device and no driver.
///
/// An `architecture` such as `sm_90` gives a cubin, and one such as `compute_90` gives PTX. `options`
/// are NVRTC's, one to a string; an `-arch` among them overrides `architecture`. Source that does
/// not compile is `InvalidArgument`, with the compiler's log. A missing NVRTC is `Unavailable`.
///
/// ```
/// let source = r#"extern "C" __global__ void set(int* x) { *x = VALUE; }"#;
/// match se_cuda::compile(source, "sm_90", &["-DVALUE=7"]) {
///     Ok(cubin) => assert!(cubin.starts_with(b"\x7fELF")),
///     Err(error) => assert!(error.to_string().contains("libnvrtc.so")),
/// }
/// ```
pub fn compile(source: &str, architecture: &str, options: &[&str]) -> Result<Vec<u8>> {
    Compiler::get(&NEWEST)?.compile(source, architecture, options)
}

/// Compiles to a cubin, which a driver older than NVRTC still loads, or else, for a device newer
/// than NVRTC, to the newest PTX that it can run.
pub(crate) fn compile_for_device(
    source: &str,
    device: &Architecture,
    driver_version: c_int,
    options: &[&str],
) -> Result<Vec<u8>> {
    let is_old = driver_version < 13_000 || is_before_7_5(device);
    let compiler = Compiler::get(if is_old { &FOR_CUDA_12 } else { &NEWEST })?;
    let mut architecture = device.to_string();
    if let Architecture::Cuda { major, minor } = device {
        let capability = (major * 10 + minor) as c_int;
        let nearest = compiler.capabilities.iter().rfind(|&&known| known <= capability);
        if let Some(older) = nearest.filter(|&&known| known != capability) {
            architecture = format!("compute_{older}");
        }
    }
    compiler.compile(source, &architecture, options)
}
