//! Running the host's C++ compiler, with a cache that processes share.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use super::rewrite::rewrite;

const PRELUDE: &str = include_str!("prelude.h");
const LINK: &str = "-Wl,-Bsymbolic,-z,defs,--version-script=exports";

/// What the caller gave the run-time compiler.
#[derive(Clone)]
pub(crate) struct Source {
    pub name: String,
    pub text: String,
    /// Each header's name and text.
    pub headers: Vec<(String, String)>,
}

pub(crate) struct Built {
    pub log: String,
    /// `None` if the source does not compile.
    pub library: Option<Vec<u8>>,
}

/// Builds a shared library. `preprocessor` holds `-D`, `-U` and `-I` options.
pub(crate) fn build(source: &Source, preprocessor: &[String], fuse: bool) -> io::Result<Built> {
    let work = tempfile::tempdir()?;
    let work = work.path();
    write_files(work, source)?;
    let mut compiler =
        Compiler { program: env::var_os("CXX").unwrap_or("c++".into()), work, log: String::new() };

    let mut arguments =
        vec!["-E", "-nostdinc", "-Iinclude", "-include", "prelude.h", "main.cc", "-o", "main.ii"];
    arguments.extend(preprocessor.iter().map(String::as_str));
    if !compiler.run(&arguments)? {
        return Ok(Built { log: compiler.log, library: None });
    }
    let text = rewrite(&String::from_utf8_lossy(&fs::read(work.join("main.ii"))?));

    // Each loaded copy must use its own variables, whatever else the process has loaded.
    let mut arguments = vec!["main.ii", "-o", "main.so", "-O2", "-shared", "-fPIC", LINK];
    arguments.extend([
        "-fno-exceptions",
        "-fno-rtti",
        "-fno-strict-aliasing",
        "-fno-threadsafe-statics",
    ]);
    arguments.push(if fuse { "-ffp-contract=fast" } else { "-ffp-contract=off" });
    #[cfg(target_arch = "x86_64")]
    arguments.extend(is_x86_feature_detected!("fma").then_some("-mfma"));

    let mut hasher = DefaultHasher::new();
    (&compiler.program, &arguments, &text).hash(&mut hasher);
    let cached = cache_folder()?.join(format!("{:016x}.so", hasher.finish()));
    if let Ok(library) = fs::read(&cached) {
        return Ok(Built { log: compiler.log, library: Some(library) });
    }
    fs::write(work.join("main.ii"), text)?;
    if !compiler.run(&arguments)? {
        return Ok(Built { log: compiler.log, library: None });
    }
    let library = fs::read(work.join("main.so"))?;
    // A build with warnings is not kept, so that they are given every time. Renaming is atomic,
    // and processes that race to it have built the same thing.
    if compiler.log.is_empty() {
        fs::rename(work.join("main.so"), cached)?;
    }
    Ok(Built { log: compiler.log, library: Some(library) })
}

fn write_files(work: &Path, source: &Source) -> io::Result<()> {
    let without_mark = |text: &'_ str| text.trim_start_matches('\u{feff}').to_owned();
    let name = source.name.replace(|c: char| c.is_control() || "\"\\".contains(c), "_");
    fs::write(
        work.join("main.cc"),
        format!("#line 1 \"{name}\"\n{}\n", without_mark(&source.text)),
    )?;
    fs::write(work.join("prelude.h"), PRELUDE)?;
    fs::write(work.join("exports"), "{ local: _Z*; };")?;
    let built_in = ("hip/hip_runtime.h".to_owned(), String::new());
    for (name, text) in [&built_in].into_iter().chain(&source.headers) {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::other(format!(
                "the header name {name:?} is not a plain relative path"
            )));
        }
        let path = work.join("include").join(name);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, text)?;
    }
    Ok(())
}

/// The cache holds code that will run, so it must be this user's alone.
fn cache_folder() -> io::Result<PathBuf> {
    // SAFETY: `geteuid` has no preconditions.
    let user = unsafe { libc::geteuid() };
    let folder = env::temp_dir().join(format!("se-sim-driver-{user}"));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let metadata = fs::symlink_metadata(&folder)?;
    if metadata.uid() != user || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!("others can write to {}", folder.display())));
    }
    Ok(folder)
}

struct Compiler<'a> {
    program: OsString,
    work: &'a Path,
    log: String,
}

impl Compiler<'_> {
    /// Returns whether it succeeded.
    fn run(&mut self, arguments: &[&str]) -> io::Result<bool> {
        let mut command = Command::new(&self.program);
        command.arg("-std=c++17").args(arguments).current_dir(self.work).env("LC_ALL", "C");
        let output = command.output().map_err(|error| {
            io::Error::other(format!("cannot run the C++ compiler {:?}: {error}", self.program))
        })?;
        self.log += &String::from_utf8_lossy(&output.stderr);
        Ok(output.status.success())
    }
}
