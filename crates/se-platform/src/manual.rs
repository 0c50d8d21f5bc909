//! The pages of the manual whose Rust code runs as doctests.

macro_rules! pages {
    ($($(#[$needs:meta])* $name:ident = $path:literal;)*) => {
        $(
            #[cfg(doctest)]
            $(#[$needs])*
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )*
        #[cfg(test)]
        const LISTED: &[&str] = &[$($path),*];
    };
}

pages! {
    readme = "README.md";
    back_ends = "docs/back-ends.md";
    checked_mode = "docs/checked-mode.md";
    command_buffers = "docs/command-buffers.md";
    #[cfg(feature = "dlpack")]
    dlpack = "docs/dlpack.md";
    #[cfg(all(feature = "cuda", feature = "rocm"))]
    gpu = "docs/gpu.md";
    guide = "docs/guide.md";
    #[cfg(all(feature = "dnn", feature = "fft", feature = "rng"))]
    libraries = "docs/libraries.md";
    shapes = "docs/shapes.md";
    #[cfg(all(feature = "cuda", target_os = "linux"))]
    simulator = "docs/simulator.md";
    tracing = "docs/tracing.md";
    transfers = "docs/transfers.md";
}

#[test]
fn every_page_with_rust_code_is_listed() -> anyhow::Result<()> {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let read = |path: &str| std::fs::read_to_string(root.join(path));
    // The compiler runs its own page, so that this crate's tests need no Cranelift.
    let compiler = read("crates/se-compiler/src/lib.rs")?;

    let (mut pending, mut with_code) = (vec!["README.md".to_owned(), "docs".into()], Vec::new());
    while let Some(path) = pending.pop() {
        if root.join(&path).is_dir() {
            for entry in root.join(&path).read_dir()? {
                pending.push(format!("{path}/{}", entry?.file_name().display()));
            }
        } else if path.ends_with(".md") && !compiler.contains(&format!("/{path}\")]")) {
            let text = read(&path)?;
            let tags = text.lines().filter_map(|line| line.trim_start().strip_prefix("```"));
            let rust = Vec::from_iter(tags.filter(|tag| tag.starts_with("rust") || *tag == "rs"));
            let is_skipped = |tag: &&str| tag.contains("ignore") || *tag == "rs";
            assert!(!rust.iter().any(is_skipped), "rustdoc would skip Rust code in {path}");
            with_code.extend((!rust.is_empty()).then_some(path));
        }
    }
    let mut listed = LISTED.to_vec();
    listed.sort_unstable();
    with_code.sort_unstable();
    assert_eq!(listed, with_code, "list the pages that have Rust code in {}", file!());
    Ok(())
}
