//! Starting programs that find the simulator where they look for a vendor's library.

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs, io, thread};

use crate::Simulator;

const FILE_NAME: &str = "libse_sim_driver.so";
/// What it stands in for, each with the version in its file's name.
const LIBRARIES: &[(&str, u32)] = &[
    ("cuda", 1),
    ("nvrtc", 13),
    ("cublas", 13),
    ("cufft", 12),
    ("cudnn", 9),
    ("amdhip64", 7),
    ("hiprtc", 7),
    ("rocblas", 5),
    ("hipfft", 0),
];
const LOADER_PATH: &str = "LD_LIBRARY_PATH";
/// Set in a child of [`rerun`], and in a program that [`choose_device`] started again.
const CHILD: &str = "SE_SIM_CHILD";

/// Finds the `libse_sim_driver.so` that cargo built with the running program, which it does for
/// any package that depends on this one.
pub fn built_library() -> io::Result<PathBuf> {
    let beside = env::current_exe()?.with_file_name("");
    let folders = [beside.join("deps"), beside].into_iter().chain(loader_path());
    folders.map(|folder| folder.join(FILE_NAME)).find(|file| file.is_file()).ok_or_else(|| {
        let message = format!("{FILE_NAME} is neither beside this program nor on {LOADER_PATH}");
        io::Error::new(io::ErrorKind::NotFound, message)
    })
}

/// Fills `folder` with links to `library` under the vendors' file names, creating it if need be.
/// With `folder` first on `LD_LIBRARY_PATH`, a program uses the simulator. Several processes may
/// fill one folder at once.
///
/// ```
/// let folder = tempfile::tempdir()?;
/// se_sim_driver::link_folder(&se_sim_driver::built_library()?, folder.path())?;
/// assert!(folder.path().join("libcuda.so.1").is_file());
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn link_folder(library: &Path, folder: &Path) -> io::Result<()> {
    let library = library.canonicalize()?;
    fs::create_dir_all(folder)?;
    for (stem, version) in LIBRARIES {
        for name in [format!("lib{stem}.so"), format!("lib{stem}.so.{version}")] {
            let link = folder.join(name);
            if fs::read_link(&link).ok().as_ref() != Some(&library) {
                // Renaming leaves no moment in which another process finds the link missing.
                let make = |path: &Path| std::os::unix::fs::symlink(&library, path);
                tempfile::Builder::new().make_in(folder, make)?.persist(link)?;
            }
        }
    }
    Ok(())
}

/// A command that runs `program` against the [built library](built_library).
pub fn command(program: impl AsRef<OsStr>) -> io::Result<Command> {
    let library = built_library()?;
    let folder = library.with_file_name("se-sim-links");
    link_folder(&library, &folder)?;
    let path = env::join_paths([folder].into_iter().chain(loader_path()));
    let mut command = Command::new(program);
    command.env(LOADER_PATH, path.map_err(io::Error::other)?);
    Ok(command)
}

/// Gives a test program a real device if there is one, and else the simulator, by starting it again.
/// Setting `SE_SIM_SEED` always picks the simulator. Call this first in `main`.
///
/// `device` gives the name of the device under test, or the reason that there is none. The choice is
/// printed as `device: hardware NAME` or `device: simulated NAME`.
pub fn choose_device<E: Display>(device: impl FnOnce() -> Result<String, E>) -> io::Result<()> {
    let simulated = Simulator::loaded().is_some();
    let reason = if !simulated && env::var_os("SE_SIM_SEED").is_some() {
        "SE_SIM_SEED is set".to_owned()
    } else {
        match device() {
            Ok(name) => {
                // Tools parse a list of tests.
                if !env::args_os().any(|argument| argument == "--list") {
                    println!("device: {} {name}", if simulated { "simulated" } else { "hardware" });
                }
                return Ok(());
            }
            Err(error) => format!("there is no device: {error}"),
        }
    };
    if simulated || env::var_os(CHILD).is_some() {
        return Err(io::Error::other(format!("even against the simulator, {reason}")));
    }
    let again = env::current_exe().and_then(command);
    let error = again.map_or_else(
        |error| error,
        |mut again| again.args(env::args_os().skip(1)).env(CHILD, "1").exec(),
    );
    Err(io::Error::other(format!("{reason}; and the simulator cannot start: {error}")))
}

/// Runs the calling `#[test]` again, alone, in a child process that has the simulator as its
/// driver. The child calls `test` and gets `None`; the parent gets the child's output.
///
/// # Panics
/// If the child cannot be started, or the caller is not on a test's own thread.
pub fn rerun(test: impl FnOnce(&Simulator)) -> Option<Output> {
    if env::var_os(CHILD).is_some() {
        test(&Simulator::loaded().expect("the simulator is first on the loader's path"));
        return None;
    }
    let thread = thread::current();
    let name = thread.name().expect("the harness names a test's thread after it");
    let arguments = ["--exact", name, "--include-ignored", "--nocapture"];
    let output = env::current_exe()
        .and_then(command)
        .and_then(|mut child| child.args(arguments).env(CHILD, "1").output())
        .expect("the test can start itself against the simulator");
    let ran = String::from_utf8_lossy(&output.stdout).contains("running 1 test");
    assert!(ran, "the child did not run a test named {name}: {output:?}");
    Some(output)
}

/// Like [`rerun`], for a test that should pass.
///
/// # Panics
/// Also if the child fails, which includes ending with a violation that it did not take.
pub fn isolated(test: impl FnOnce(&Simulator)) {
    if let Some(Output { status, stdout, stderr }) = rerun(test) {
        print!("{}", String::from_utf8_lossy(&stdout));
        eprint!("{}", String::from_utf8_lossy(&stderr));
        assert!(status.success(), "against the simulated driver, the test ended with {status}");
    }
}

fn loader_path() -> Vec<PathBuf> {
    env::var_os(LOADER_PATH).map_or_else(Vec::new, |path| env::split_paths(&path).collect())
}
