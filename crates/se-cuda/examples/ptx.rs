//! Regenerates the workspace's checked-in PTX. It needs NVRTC 13.0: run `cargo xtask ptx`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Each source and its PTX, from the folder of crates.
const FILES: [(&str, &str); 6] = [
    ("se-gpu/src/choose.cu", "se-cuda/src/choose.ptx"),
    ("se-gpu/src/delay.cu", "se-cuda/src/delay.ptx"),
    ("se-gpu/src/math/dnn/dnn.cu", "se-cuda/src/math/dnn.ptx"),
    ("se-gpu/src/math/fft.cu", "se-cuda/src/math/fft.ptx"),
    ("se-gpu/src/math/rng.cu", "se-cuda/src/math/rng.ptx"),
    ("se-bench/src/gpu/kernels.cu", "se-bench/src/gpu/kernels.ptx"),
];

/// Each checked-in file, and what it should hold.
pub fn generate() -> Result<Vec<(PathBuf, String)>> {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let generate = |(source, target)| {
        let text = fs::read_to_string(crates.join(source)).context(source)?;
        let ptx = String::from_utf8(se_cuda::compile(&text, "compute_75", &[])?)?;
        // NVRTC stamps its own PTX version, which older drivers refuse. The kernels need nothing newer
        // than the version that introduced their target. The banner goes too: it names NVRTC's build.
        let (_, body) = ptx.split_once("\n.target ").context("the PTX has no .target")?;
        let banner = format!("// Generated from {source} by `cargo xtask ptx`.");
        Ok((
            crates.join(target),
            format!("{banner}\n\n.version 6.3\n.target {}\n", body.trim_end()),
        ))
    };
    FILES.into_iter().map(generate).collect()
}

fn main() -> Result<()> {
    generate()?.into_iter().try_for_each(|(path, ptx)| Ok(fs::write(path, ptx)?))
}
