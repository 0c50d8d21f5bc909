//! The ways to get the project, and copies of crates that get it so.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{command, read, run};
use crate::workspace::{packages, root, target_directory};

pub const EXAMPLE: &str = "se-example-backend";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A temporary folder outside the checkout, whose crates depend on the project.
pub struct Source {
    pub name: &'static str,
    folder: tempfile::TempDir,
    /// What stands in a dependency for its path.
    dependency: String,
    /// What tells `cargo install` where `se-cli` is.
    pub install: Vec<PathBuf>,
    target: PathBuf,
}

impl Source {
    fn new(name: &'static str, dependency: String) -> Result<Self> {
        // It outlives the run and serves every consumer, so that each dependency is built once.
        let target = target_directory()?.join("consumer");
        Ok(Self { name, folder: tempfile::tempdir()?, dependency, install: Vec::new(), target })
    }

    /// A git URL, of one commit that has the working tree as it is now.
    pub fn git() -> Result<Self> {
        let repository = target_directory()?.join("consumer/repository.git");
        run(command("git init --quiet --bare --initial-branch main").arg(&repository))?;
        let git = |line: &str| {
            let mut git = command("git --work-tree . -c user.name=xtask -c user.email=xtask");
            git.arg("--git-dir").arg(&repository).args(line.split(' '));
            // The same files then make the same commit, which cargo has already built.
            git.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "@0 +0000")));
            read(&mut git).map(|output| output.trim().to_owned())
        };
        git("add --all")?;
        let commit = git(&format!("commit-tree -m snapshot {}", git("write-tree")?))?;
        git(&format!("update-ref HEAD {commit}"))?;

        let url = format!("file://{}", repository.display());
        let mut source = Self::new("git", format!("git = {url:?}"))?;
        source.install = ["--git", &url, "se-cli"].map(From::from).into();
        source.copy_consumers()
    }

    /// What `cargo package` makes of each published crate, in place of a registry's copy.
    pub fn packages() -> Result<Self> {
        let mut source = Self::new("packages", format!("version = \"={VERSION}\""))?;
        let packages = packages()?;
        let published = packages.iter().filter(|package| package["publish"].is_null());
        let names = Vec::from_iter(published.filter_map(|package| package["name"].as_str()));
        let mut package = command("cargo package --allow-dirty --no-verify --target-dir");
        run(package.arg(&source.target).args(names.iter().flat_map(|name| ["-p", name])))?;

        let mut patches = String::from("[patch.crates-io]\n");
        for name in names {
            let folder = format!("{name}-{VERSION}");
            let archive = source.target.join(format!("package/{folder}.crate"));
            run(command("tar -xzf").arg(archive).arg("-C").arg(source.path("")))?;
            ensure!(source.path(&folder).join("LICENSE").is_file(), "{name} has no LICENSE");
            patches += &format!("{name} = {{ path = {folder:?} }}\n");
        }
        fs::create_dir(source.path(".cargo"))?;
        fs::write(source.path(".cargo/config.toml"), patches)?;
        source.install = vec!["--path".into(), source.path(&format!("se-cli-{VERSION}"))];
        source.copy_consumers()
    }

    fn copy_consumers(self) -> Result<Self> {
        for from in ["xtask/consumers/app", "xtask/consumers/numpy", &format!("crates/{EXAMPLE}")] {
            run(command("cp -R").arg(root().join(from)).arg(self.path("")))?;
            let name = from.rsplit('/').next().context("a crate has no folder")?;
            let manifest = self.path(name).join("Cargo.toml");
            fs::write(&manifest, redirect(&fs::read_to_string(&manifest)?, &self.dependency))?;
        }
        Ok(self)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// A file in the shared target directory.
    pub fn built(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.target.join(relative)
    }

    /// A command in the folder of one of the crates.
    pub fn command(&self, consumer: &str, line: &str) -> Command {
        let mut command = command(line);
        command.current_dir(self.path(consumer)).env("CARGO_TARGET_DIR", &self.target);
        command.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
        command
    }
}

/// A manifest with `dependency` for each path into the checkout. The example is copied beside it.
fn redirect(manifest: &str, dependency: &str) -> String {
    let redirect = |line: &str| {
        let (name, rest) = line.split_once(" = { path = \"")?;
        let example = format!("path = \"../{EXAMPLE}\"");
        let source = if name == EXAMPLE { &example } else { dependency };
        Some(format!("{name} = {{ {source}{}", rest.split_once('"')?.1))
    };
    manifest.lines().map(|line| redirect(line).unwrap_or(line.into()) + "\n").collect()
}
