//! The checked-in PTX of the math kernels, which runs as a host build of the source that it came from.
//! The vendor tests check that each file is what NVRTC makes of that source.

use super::{Image, Parsed, invalid};
use crate::host::{self, Built, Library, Source};

macro_rules! sources {
    ($($path:literal),*) => {
        [$((
            concat!("// Generated from se-gpu/src/math/", $path, " "),
            include_str!(concat!("../../../se-gpu/src/math/", $path)),
        )),*]
    };
}

/// The start of each file, and its source.
const SOURCES: [(&str, &str); 3] = sources!("rng.cu", "fft.cu", "dnn/dnn.cu");

/// The host library that stands for `ptx`, if that is one of those files. `image` is what it declares.
pub(super) fn build(ptx: &str, image: &Image) -> Parsed<Option<Vec<u8>>> {
    let Some(&(_, text)) = SOURCES.iter().find(|(banner, _)| ptx.starts_with(banner)) else {
        return Ok(None);
    };
    let source = Source { name: "twin.cu".into(), text: text.into(), headers: Vec::new() };
    let macros = ["-DSE_WARP=32", "-D__CUDACC__"].map(String::from);
    let Built { log, library } = host::build(&source, &macros, true).map_err(invalid)?;
    let library = library.ok_or_else(|| invalid(log))?;
    for (built, _) in &Library::load(&library).map_err(invalid)?.kernels {
        let layout = |kernel: &super::Kernel| -> Vec<_> {
            kernel.params.iter().map(|param| (param.offset, param.size)).collect()
        };
        let declared = image.kernels.iter().find(|kernel| kernel.name == built.name);
        if declared.map(layout) != Some(layout(built)) {
            return Err(invalid(format!(
                "the PTX of {} is stale: run `cargo xtask ptx`",
                built.name
            )));
        }
    }
    Ok(Some(library))
}
