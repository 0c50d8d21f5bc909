//! Compiling HIP source with hiprtc.

use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::LazyLock;

use se_core::{Result, ensure};
use se_gpu::library::{Library, Places};
use se_gpu::rtc::{self, Calls, Program, Strings};
use se_gpu::status::{Explain, Meaning, code, join_texts};

se_gpu::symbols! {
    struct Hiprtc declared_in cubecl_hip_sys {
        fn hiprtcCreateProgram(
            program: *mut Program, source: *const c_char, name: *const c_char,
            header_count: c_int, headers: Strings, header_names: Strings,
        );
        fn hiprtcDestroyProgram(program: *mut Program);
        fn hiprtcCompileProgram(program: Program, count: c_int, options: Strings);
        fn hiprtcGetProgramLogSize(program: Program, size: *mut usize);
        fn hiprtcGetProgramLog(program: Program, log: *mut c_char);
        fn hiprtcGetCodeSize(program: Program, size: *mut usize);
        fn hiprtcGetCode(program: Program, code: *mut c_char);
    }
    values {
        fn hiprtcGetErrorString(code: c_int) -> *const c_char;
    }
}

se_gpu::symbols! {
    /// The code object manager: the LLVM that hiprtc compiles with.
    struct Comgr {
        fn amd_comgr_get_isa_count(count: *mut usize);
        fn amd_comgr_get_isa_name(index: usize, name: *mut *const c_char);
    }
}

impl Explain for Hiprtc {
    fn text(&self, code: c_int) -> String {
        // SAFETY: the call gives a static string, or null, for any code.
        unsafe { join_texts(&[self.hiprtcGetErrorString(code)]) }
    }

    fn meaning(&self, code: c_int) -> Meaning {
        rtc::meaning(code)
    }
}

struct Compiler {
    api: Hiprtc,
    processors: Vec<String>,
}

static COMPILER: LazyLock<Result<Compiler>> = LazyLock::new(|| {
    let library = Library::find(&["libhiprtc.so.7", "libhiprtc.so.6"], &Places::ROCM)?;
    // SAFETY: the table is hiprtc's signatures.
    let api = unsafe { Hiprtc::load(|name| library.symbol(name)) }?;
    let processors = installed_processors(&library)
        .unwrap_or_else(|| se_gpu::image::processors().map(str::to_owned).collect());
    Ok(Compiler { api, processors })
});

/// The processors that this installation compiles for. hiprtc has no call that tells.
fn installed_processors(hiprtc: &Library) -> Option<Vec<String>> {
    let library = hiprtc.beside("hiprtcCreateProgram", "libamd_comgr.so.[0-9]")?;
    let (mut len, mut name) = (0, ptr::null());
    // SAFETY: the table is comgr's signatures, and each index below the count has a static name.
    unsafe {
        let comgr = Comgr::load(|name| library.symbol(name)).ok()?;
        (comgr.amd_comgr_get_isa_count(&mut len).code == code::SUCCESS).then_some(())?;
        let processors = (0..len).map(|index| {
            (comgr.amd_comgr_get_isa_name(index, &mut name).code == code::SUCCESS).then_some(())?;
            // As in `amdgcn-amd-amdhsa--gfx942`.
            let name = join_texts(&[name]);
            Some(name[name.find("gfx")?..].to_owned())
        });
        processors.collect()
    }
}

/// hiprtc crashes on a processor that it does not know, or a feature that the processor lacks.
fn check_target(target: &str, processors: &[String]) -> Result<()> {
    let mut parts = target.split(':');
    let processor = parts.next().unwrap_or_default();
    ensure!(
        processors.iter().any(|known| known == processor),
        InvalidArgument,
        "hiprtc has no architecture `{processor}`: it has {}",
        processors.join(", ")
    );
    let has_sramecc = ["gfx906", "gfx908", "gfx90a", "gfx94", "gfx95", "gfx9-4"]
        .iter()
        .any(|prefix| processor.starts_with(prefix));
    let has_xnack =
        ["gfx9", "gfx101", "gfx10-1"].iter().any(|prefix| processor.starts_with(prefix));
    for feature in parts {
        let known = match feature {
            "sramecc+" | "sramecc-" => has_sramecc,
            "xnack+" | "xnack-" => has_xnack,
            _ => false,
        };
        ensure!(known, InvalidArgument, "{processor} has no feature setting `{feature}`");
    }
    Ok(())
}

/// Compiles HIP source to an AMD code object with hiprtc. This needs no device.
///
/// `architecture` is a processor with any features, such as `gfx942` or `gfx90a:xnack-`. `options`
/// are Clang's, one to a string; an `--offload-arch` among them overrides `architecture`. Source that
/// does not compile is `InvalidArgument`, with the compiler's log. A missing hiprtc is `Unavailable`.
///
/// ```
/// let source = r#"extern "C" __global__ void set(int* x) { *x = VALUE; }"#;
/// match se_rocm::compile(source, "gfx942", &["-DVALUE=7"]) {
///     Ok(object) => assert!(object.starts_with(b"\x7fELF")),
///     Err(error) => assert!(error.to_string().contains("libhiprtc.so")),
/// }
/// ```
pub fn compile(source: &str, architecture: &str, options: &[&str]) -> Result<Vec<u8>> {
    let compiler =
        COMPILER.as_ref().map_err(|error| error.context("compiling HIP source needs hiprtc"))?;
    let (target, mut options) =
        rtc::split_architecture(architecture, options, &["--offload-arch", "--gpu-architecture"]);
    check_target(target, &compiler.processors)?;
    if target.contains("-generic") {
        // With HIP 6's default version, LLVM ends the process.
        options.push("-mcode-object-version=6");
    }
    let calls = Calls {
        create: Hiprtc::hiprtcCreateProgram,
        compile: Hiprtc::hiprtcCompileProgram,
        destroy: Hiprtc::hiprtcDestroyProgram,
        log: (Hiprtc::hiprtcGetProgramLogSize, Hiprtc::hiprtcGetProgramLog),
        code: (Hiprtc::hiprtcGetCodeSize, Hiprtc::hiprtcGetCode),
        runtime_header: c"hip/hip_runtime.h",
    };
    // SAFETY: these are hiprtc's own calls, and the target was checked.
    unsafe { calls.run(&compiler.api, source, target, &options) }
}
