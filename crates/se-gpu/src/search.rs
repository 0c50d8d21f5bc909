//! The folders where users have vendor libraries, beyond the loader's path.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, iter};

/// Where a vendor's libraries may be installed.
///
/// ```
/// use se_gpu::library::{Library, Places};
///
/// let error = Library::find(&["libabsent.so.1"], &Places::ROCM).unwrap_err();
/// assert!(error.to_string().contains("ROCM_PATH"));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Places {
    /// Environment variables that name an installation, the usual one first.
    variables: &'static [&'static str],
    /// The installer's default.
    root: &'static str,
    /// Library folders within an installation or a conda environment.
    folders: &'static [&'static str],
    /// Patterns of library folders within `site-packages`.
    packages: &'static [&'static str],
    /// Whether to ask `python3` for its packages. That takes tens of milliseconds, which listing the
    /// platforms of a machine with no GPU must not pay.
    ask_python: bool,
}

impl Places {
    /// NVIDIA's toolkit: the compiler and the math libraries.
    pub const CUDA: Self = Self {
        variables: &["CUDA_HOME", "CUDA_PATH"],
        root: "/usr/local/cuda",
        folders: &["lib64", "lib"],
        packages: &["nvidia/*/lib"],
        ask_python: true,
    };

    /// NVIDIA's driver, which only the compatibility packages put off the loader's path.
    pub const CUDA_DRIVER: Self = Self {
        folders: &["lib64", "lib", "compat", "cuda-compat"],
        packages: &[],
        ask_python: false,
        ..Self::CUDA
    };

    /// All of AMD's libraries.
    pub const ROCM: Self = Self {
        variables: &["ROCM_PATH", "HIP_PATH"],
        root: "/opt/rocm",
        folders: &["lib", "lib64"],
        packages: &["_rocm_sdk_*/lib"],
        ask_python: false,
    };

    /// The same places, but for those that only `python3` can tell.
    #[must_use]
    pub const fn without_asking_python(self) -> Self {
        Self { ask_python: false, ..self }
    }

    /// The folders in order of preference. Python runs only if the iterator gets that far.
    pub(crate) fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let python = iter::once_with(|| if self.ask_python { python_path() } else { Vec::new() });
        (self.chosen_folders(|name| env::var_os(name)).into_iter())
            .chain(matches(Path::new(self.root), self.folders))
            .chain(python.flatten().flat_map(|site| matches(&site, self.packages)))
    }

    /// The folders that the user's environment points at.
    fn chosen_folders(&self, variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
        // An empty variable must not turn into the working directory.
        let root =
            |name: &&str| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let mut folders = Vec::new();
        for installation in self.variables.iter().filter_map(root) {
            folders.extend(matches(&installation, self.folders));
        }
        for environment in ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(root) {
            for site in matches(&environment, &["lib/python*/site-packages"]) {
                folders.extend(matches(&site, self.packages));
            }
            folders.extend(matches(&environment, self.folders));
        }
        folders
    }

    /// The places in words, for an error.
    pub(crate) fn summary(&self) -> String {
        format!(
            "the loader's path, ${}, the active Python or conda environment, or {}",
            self.variables[0], self.root
        )
    }
}

/// What exists under `root` and matches one of `patterns`.
pub(crate) fn matches(root: &Path, patterns: &[&str]) -> Vec<PathBuf> {
    let root = glob::Pattern::escape(&root.to_string_lossy());
    let found = patterns.iter().filter_map(|pattern| glob::glob(&format!("{root}/{pattern}")).ok());
    found.flatten().flatten().collect()
}

/// Where the `python3` on `PATH` imports from. Only it can tell: it may be a version manager's shim.
fn python_path() -> Vec<PathBuf> {
    let output = Command::new("python3")
        .args(["-c", "import sys; print(*sys.path, sep='\\n')"])
        .stdin(Stdio::null())
        .output();
    let listing = output.map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    listing.lines().map(PathBuf::from).filter(|path| path.is_absolute()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installation_comes_before_python_and_conda_environments() {
        let root = tempfile::Builder::new().prefix("odd [name]*").tempdir().unwrap();
        let expected = [
            "CUDA_HOME/lib64",
            "VIRTUAL_ENV/lib/python3.12/site-packages/nvidia/cu13/lib",
            "VIRTUAL_ENV/lib",
            "CONDA_PREFIX/lib",
        ]
        .map(|folder| root.path().join(folder));
        expected.iter().for_each(|folder| std::fs::create_dir_all(folder).unwrap());
        assert_eq!(
            Places::CUDA.chosen_folders(|name| Some(root.path().join(name).into())),
            expected
        );
    }

    #[test]
    fn an_empty_variable_names_no_folder() {
        assert_eq!(Places::CUDA.chosen_folders(|_| Some(OsString::new())), [] as [PathBuf; 0]);
    }
}
