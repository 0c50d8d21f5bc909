//! The run-time compiler behind both NVRTC and hiprtc: programs, options and outputs.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::error::{Code, Result, require};
use crate::host::{self, Built, Library, Source};
use crate::image::{Kernel, cubin, hsaco, ptx};
use crate::model::{Handle, new_handle};
use crate::vendor::GFX_TARGET;
use crate::{LiveObject, ObjectKind, Rule, Vendor};

/// What NVRTC 13.0 supports. The first is its default.
pub(crate) const NVRTC_ARCHS: [i32; 12] = [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121];

/// The starts of NVRTC's options that change nothing here. It refuses those it does not know.
const IGNORED_BY_NVRTC: &str = "std= use_fast_math ftz= prec-sqrt= prec-div= maxrregcount= \
    lineinfo generate-line-info G device-debug default-device device-as-default-execution-space \
    restrict w disable-warnings dopt extra-device-vectorization Xptxas ptxas-options diag- minimal \
    device-int128 no-source-include builtin-";

/// The log and the PTX end in a NUL.
#[derive(Default)]
pub(crate) struct Outputs {
    pub log: Vec<u8>,
    pub ptx: Vec<u8>,
    pub binary: Vec<u8>,
}

struct Program {
    vendor: Vendor,
    source: Source,
    outputs: Outputs,
}

static PROGRAMS: Mutex<BTreeMap<Handle, Program>> = Mutex::new(BTreeMap::new());

pub(crate) fn live_programs() -> Vec<LiveObject> {
    let live = |p: &Program| LiveObject {
        vendor: p.vendor,
        device: 0,
        kind: ObjectKind::Program,
        bytes: 0,
    };
    PROGRAMS.lock().values().map(live).collect()
}

pub(crate) fn create(vendor: Vendor, source: Source) -> Handle {
    let handle = new_handle();
    let outputs = Outputs { log: vec![0], ..Outputs::default() };
    PROGRAMS.lock().insert(handle, Program { vendor, source, outputs });
    handle
}

pub(crate) fn destroy(handle: Handle) -> Result {
    PROGRAMS.lock().remove(&handle).map(drop).ok_or_else(|| bad_program(handle))
}

pub(crate) fn read(handle: Handle, reader: impl FnOnce(&Outputs) -> Result) -> Result {
    with(handle, |program| reader(&program.outputs))?.map_err(|_| Code::RTC_INVALID_INPUT)
}

fn with<T>(handle: Handle, action: impl FnOnce(&mut Program) -> T) -> Result<T> {
    PROGRAMS.lock().get_mut(&handle).map(action).ok_or_else(|| bad_program(handle))
}

fn bad_program(handle: Handle) -> Code {
    Rule::BadHandle.refuse(Code::RTC_INVALID_PROGRAM, format!("{handle:#x} is not a live program"))
}

pub(crate) fn compile(handle: Handle, options: &[String]) -> Result {
    let (vendor, source) = with(handle, |program| (program.vendor, program.source.clone()))?;
    let mut outputs = Outputs::default();
    let result =
        Options::parse(vendor, options).and_then(|options| options.build(&source, &mut outputs));
    if let Err((_, reason)) = &result {
        outputs.log.extend(reason.bytes());
    }
    outputs.log.push(0);
    with(handle, |program| program.outputs = outputs)?;
    result.map_err(|(code, _)| code)
}

/// A failure, with text for the log.
type Logged<T> = Result<T, (Code, String)>;

enum Target {
    /// `arch` is such as `90a`. A virtual architecture gives no cubin.
    Nvidia {
        arch: String,
        sm: u32,
        is_real: bool,
    },
    Amd {
        name: String,
        flags: u32,
    },
}

impl Target {
    fn parse(vendor: Vendor, name: &str) -> Option<Self> {
        if vendor == Vendor::Hip {
            return Some(Self::Amd { name: name.to_owned(), flags: hsaco::target_flags(name)? });
        }
        let (kind @ ("sm" | "compute"), arch) = name.split_once('_')? else { return None };
        let sm = arch.strip_suffix(['a', 'f']).unwrap_or(arch).parse().ok()?;
        let target = Self::Nvidia { arch: arch.to_owned(), sm, is_real: kind == "sm" };
        NVRTC_ARCHS.contains(&(sm as i32)).then_some(target)
    }

    fn macros(&self) -> String {
        match self {
            Self::Nvidia { sm, .. } => {
                format!("SE_WARP=32 __CUDACC__ __CUDACC_RTC__ __CUDA_ARCH__={sm}0")
            }
            Self::Amd { name, .. } => format!(
                "SE_WARP=64 __HIP__ __HIPCC__ __HIPCC_RTC__ __HIP_DEVICE_COMPILE__ \
                 __HIP_PLATFORM_AMD__ __AMDGCN__ __{}__",
                name.split(':').next().unwrap_or(name)
            ),
        }
    }
}

struct Options {
    vendor: Vendor,
    target: Target,
    preprocessor: Vec<String>,
    /// Both vendors fuse a multiply and an add unless told not to.
    fuse: bool,
}

impl Options {
    fn parse(vendor: Vendor, options: &[String]) -> Logged<Self> {
        let invalid = |reason: String| (Code::RTC_INVALID_OPTION, format!("error: {reason}\n"));
        let mut arch = if vendor == Vendor::Cuda { "compute_75" } else { GFX_TARGET };
        let (mut preprocessor, mut fuse) = (Vec::new(), true);
        let mut options = options.iter().map(String::as_str);
        while let Some(option) = options.next() {
            let bare = option.trim_start_matches('-');
            let mut value = |names: &[&str]| {
                let value = names.iter().find_map(|name| bare.strip_prefix(name))?;
                if value.is_empty() {
                    options.next()
                } else {
                    Some(value.trim_start_matches(['=', ' ']))
                }
            };
            if let Some(name) = value(&["arch", "gpu-architecture", "offload-arch"]) {
                arch = name;
            } else if let Some(definition) = value(&["D", "define-macro"]) {
                preprocessor.push(format!("-D{definition}"));
            } else if let Some(name) = value(&["U", "undefine-macro"]) {
                preprocessor.push(format!("-U{name}"));
            } else if let Some(folder) = value(&["I", "include-path"]) {
                let folder =
                    std::path::absolute(folder).map_err(|error| invalid(error.to_string()))?;
                preprocessor.push(format!("-I{}", folder.display()));
            } else if let Some(setting) =
                value(&[if vendor == Vendor::Cuda { "fmad" } else { "ffp-contract" }])
            {
                fuse = !matches!(setting, "false" | "off");
            } else if !is_ignored(vendor, option) {
                return Err(invalid(format!("unrecognized option {option} found")));
            }
        }
        let target = Target::parse(vendor, arch).ok_or_else(|| {
            if vendor == Vendor::Hip {
                Rule::Trap.report(format!(
                    "hiprtc crashes on an architecture that it does not know: {arch}"
                ));
            }
            invalid(format!("invalid value {arch} for --gpu-architecture"))
        })?;
        let macros = target.macros();
        preprocessor.splice(..0, macros.split_whitespace().map(|name| format!("-D{name}")));
        Ok(Self { vendor, target, preprocessor, fuse })
    }

    fn build(&self, source: &Source, outputs: &mut Outputs) -> Logged<()> {
        let internal = |error: &dyn std::fmt::Display| {
            (Code::RTC_INTERNAL, format!("se-sim-driver: {error}\n"))
        };
        let Built { log, library } =
            host::build(source, &self.preprocessor, self.fuse).map_err(|e| internal(&e))?;
        outputs.log = log.into_bytes();
        let library = library.ok_or((Code::RTC_COMPILATION, String::new()))?;
        let loaded = Library::load(&library).map_err(|e| internal(&e))?;
        let kernels: Vec<Kernel> =
            loaded.kernels.iter().map(|(kernel, _)| kernel.clone()).collect();
        let most = self.vendor.limits().shared_per_block;
        for Kernel { name, shared, .. } in &kernels {
            require(*shared <= most, Code::RTC_COMPILATION).map_err(|code| {
                (
                    code,
                    format!(
                        "error: {name} uses {shared} bytes of static shared memory, over {most}\n"
                    ),
                )
            })?;
        }
        match &self.target {
            Target::Amd { name, flags } => {
                outputs.binary = hsaco::write(name, *flags, &kernels, &library)
            }
            Target::Nvidia { arch, sm, is_real } => {
                outputs.ptx = (ptx::write(arch, &kernels, &library) + "\0").into_bytes();
                if *is_real {
                    outputs.binary = cubin::write(*sm, &kernels, &library);
                }
            }
        }
        Ok(())
    }
}

fn is_ignored(vendor: Vendor, option: &str) -> bool {
    // hiprtc takes clang's options, which are too many to list.
    let starts = if vendor == Vendor::Cuda { IGNORED_BY_NVRTC } else { "std= O f m g W w" };
    let bare = option.trim_start_matches('-');
    let dashes = option.len() - bare.len();
    (dashes == 1 || dashes == 2 && (vendor == Vendor::Cuda || bare.starts_with("std=")))
        && starts.split_whitespace().any(|start| bare.starts_with(start))
}
