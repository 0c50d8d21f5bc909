//! Runs the built `se` as a user would, on kernels that the tests compile.

mod bundle;
mod devices;
mod gpu;
mod launch;
mod observing;
mod outputs;
mod refusals;
mod run;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use se_platform::transfer::{ArrayLiteral, NativeType, npy};
use tempfile::TempDir;

const SE: &str = env!("CARGO_BIN_EXE_se");

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let (source, library) = (folder.path().join("k.c"), folder.path().join("k.so"));
    fs::write(&source, include_str!("kernels.c")).unwrap();
    let mut cc = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    let status = cc.args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source).status();
    assert!(status.expect("the tests need a C compiler").success());
    fs::read(library).unwrap()
});

/// A working folder that starts with the kernels in `k.so`, and `x.npy` and `y.npy`.
struct Folder(TempDir);

impl Folder {
    const X: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
    const Y: [f32; 4] = [10.0, 20.0, 30.0, 40.0];

    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("k.so", &*LIBRARY);
        folder.save("x.npy", &Self::X);
        folder.save("y.npy", &Self::Y);
        folder
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Writes a `.npy` file with any header.
    fn write_npy(&self, name: &str, dtype: &str, fortran: &str, shape: &str, data: &[u8]) {
        let header =
            format!("{{'descr': '{dtype}', 'fortran_order': {fortran}, 'shape': {shape}}}\n");
        let length = (header.len() as u16).to_le_bytes();
        self.write(name, [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat());
    }

    fn save<T: NativeType>(&self, name: impl AsRef<Path>, values: &[T]) {
        let array = ArrayLiteral::from_slice(&[values.len()], values).unwrap();
        npy::write(File::create(self.path(name)).unwrap(), &array).unwrap();
    }

    fn load<T: NativeType>(&self, name: impl AsRef<Path>) -> Vec<T> {
        npy::load(self.path(name), Some(T::TYPE)).unwrap().to_vec().unwrap()
    }

    /// `program`, to run here with `line` split at white space.
    fn command_with(&self, mut program: Command, line: &str) -> Command {
        program.args(line.split_whitespace()).current_dir(&self.0);
        program
    }

    fn se(&self, line: &str) -> Command {
        self.command_with(Command::new(SE), line)
    }

    /// Runs `se`, which must succeed, and gives what it printed.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        String::from_utf8(succeeds(&mut self.se(line))).unwrap()
    }

    /// Runs a command that must end with `status` and one message that has `cause`, and change no file.
    #[track_caller]
    fn fails(&self, command: &mut Command, status: i32, cause: &str) {
        let before = self.files();
        let output = command.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{command:?}: {message}");
        assert!(message.starts_with("error: "), "{command:?}: {message}");
        assert_eq!(message.matches(cause).count(), 1, "{command:?}: {message}");
        assert!(self.files() == before, "{command:?} changed the folder");
    }

    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) {
        self.fails(&mut self.se(line), 1, cause);
    }

    fn files(&self) -> BTreeMap<OsString, Option<Vec<u8>>> {
        let entries = fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        entries.map(|entry| (entry.file_name(), fs::read(entry.path()).ok())).collect()
    }
}

/// The standard output of a command that must succeed with no message.
#[track_caller]
fn succeeds(command: &mut Command) -> Vec<u8> {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let message = String::from_utf8_lossy(&stderr);
    assert!(status.success() && message.is_empty(), "{command:?}: {status}: {message}");
    stdout
}
