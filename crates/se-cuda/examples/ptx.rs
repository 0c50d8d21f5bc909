//! Regenerates `src/delay.ptx` from the delay kernel's source. It needs NVRTC 13.0.

/// The checked-in file.
pub const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/delay.ptx");

/// What the file should hold.
pub fn generate() -> anyhow::Result<String> {
    let ptx = String::from_utf8(se_cuda::compile(se_gpu::delay::SOURCE, "compute_75", &[])?)?;
    // NVRTC stamps its own PTX version, which older drivers refuse. The kernel needs nothing newer
    // than the version that introduced its target. The banner goes too: it names NVRTC's build.
    let (_, body) =
        ptx.split_once("\n.target ").ok_or_else(|| anyhow::anyhow!("no .target in {ptx}"))?;
    Ok(format!(
        "// Generated from se-gpu's delay.cu by `cargo run -p se-cuda --example delay_ptx`.\n\n\
         .version 6.3\n.target {}\n",
        body.trim_end()
    ))
}

fn main() -> anyhow::Result<()> {
    Ok(std::fs::write(PATH, generate()?)?)
}
