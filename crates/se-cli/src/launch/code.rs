//! What a code file is, and so where it runs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use se_gpu::image::Format;
use se_platform::ModuleSpec;

/// A format shows in a file's first bytes, or for PTX after its opening comments.
const HEAD_BYTES: u64 = 1 << 20;

pub struct Code<'a> {
    path: &'a Path,
    format: Format,
}

impl<'a> Code<'a> {
    pub fn inspect(path: &'a Path) -> Result<Self> {
        let name = path.display();
        let head = read_head(path).with_context(|| format!("cannot read {name}"))?;
        ensure!(!head.is_empty(), "{name} is empty");
        let format = Format::of(&head).with_context(|| {
            format!(
                "{name} is not a shared library, PTX, a cubin, a fatbin, an AMD code object or source"
            )
        })?;
        Ok(Self { path, format })
    }

    /// The name of the platform that runs it.
    pub fn platform(&self) -> Result<&'static str> {
        let extension = self.path.extension().unwrap_or_default();
        match self.format.platform() {
            Some(platform) => Ok(platform),
            None if extension.eq_ignore_ascii_case("cu") => Ok("cuda"),
            None if extension.eq_ignore_ascii_case("hip") => Ok("rocm"),
            None => bail!(
                "{} is text, but not PTX. For GPU source, name it .cu or .hip or give --platform; \
                 for the host, build a shared library",
                self.path.display()
            ),
        }
    }

    pub fn module(&self) -> ModuleSpec {
        let module = ModuleSpec::file(self.path);
        if self.format != Format::Source {
            return module;
        }
        // The compiler is given only the text, so it must be told where `#include "..."` looks.
        let folder = Path::new(".").join(self.path).with_file_name("");
        module.compile_with(folder.to_str().map(|folder| format!("-I{folder}")))
    }
}

fn read_head(path: &Path) -> Result<Vec<u8>> {
    // Opening a pipe could wait for ever.
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    let mut head = Vec::new();
    File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}
