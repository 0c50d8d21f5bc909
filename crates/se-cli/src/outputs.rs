//! Output files: checked before the work, and afterwards replaced all together or not at all.
//!
//! Each is written beside its target under a temporary name, and renamed once all are whole.

use std::collections::HashSet;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access};
use se_platform::transfer::{ArrayLiteral, npy};
use tempfile::{Builder, NamedTempFile, TempPath};

const TEMPORARY_PREFIX: &str = ".se-";

/// What goes in an output.
pub enum Contents {
    Array(ArrayLiteral),
    /// All the bytes of another file.
    Copy(File),
}

impl Contents {
    fn write(&self, mut to: File) -> Result<()> {
        match self {
            Self::Array(array) => npy::write(to, array)?,
            Self::Copy(from) => {
                let mut from = from;
                from.rewind()?;
                io::copy(&mut from, &mut to)?;
            }
        }
        Ok(())
    }
}

impl From<ArrayLiteral> for Contents {
    fn from(array: ArrayLiteral) -> Self {
        Self::Array(array)
    }
}

/// Places that arrays can be written to.
pub struct Outputs(Vec<Output>);

struct Output {
    /// As the user gave it.
    path: PathBuf,
    /// `None` for a device or pipe, which is written in place.
    file: Option<Target>,
}

/// A regular file, which need not exist yet.
struct Target {
    /// Absolute, with no symbolic link in it.
    path: PathBuf,
    existing: Option<Metadata>,
}

impl Outputs {
    /// Checks that every path can be written, and that no two are one file. It leaves no trace.
    pub fn check<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        let mut taken = HashSet::new();
        let outputs = paths.into_iter().map(|path| {
            let file = Target::check(path).with_context(|| cannot_write(path))?;
            if let Some(file) = &file {
                let is_free = taken.insert(file.path.clone());
                ensure!(is_free, "two outputs go to one file, {}", file.path.display());
            }
            Ok(Output { path: path.into(), file })
        });
        outputs.collect::<Result<_>>().map(Self)
    }

    /// Writes one item to each path. Items are drawn one by one, so that few are held at once.
    pub fn write(self, items: impl IntoIterator<Item = Result<impl Into<Contents>>>) -> Result<()> {
        let (mut staged, mut streams) = (Vec::new(), Vec::new());
        for (Output { path, file }, item) in self.0.into_iter().zip(items) {
            let contents = item?.into();
            match file {
                Some(file) => {
                    let written = file.stage(&contents).with_context(|| cannot_write(&path))?;
                    staged.push((file, written));
                }
                None => streams.push((path, contents)),
            }
        }
        // These cannot be taken back, so they come as late as they can.
        for (path, contents) in streams {
            let stream = File::options().write(true).open(&path);
            let stream = stream.with_context(|| cannot_write(&path))?;
            contents.write(stream).with_context(|| cannot_write(&path))?;
        }
        commit(staged)
    }
}

impl Target {
    fn check(path: &Path) -> Result<Option<Self>> {
        let existing = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            metadata => Some(metadata?),
        };
        if let Some(metadata) = &existing {
            ensure!(!metadata.is_dir(), "it is a folder");
            // Renaming would replace even a write-protected file.
            access(path, Access::WRITE_OK)?;
            if !metadata.is_file() {
                return Ok(None);
            }
        }
        let target = Self { path: resolve(path)?, existing };
        target.temporary()?;
        Ok(Some(target))
    }

    fn folder(&self) -> &Path {
        self.path.parent().expect("a resolved path ends in a file name")
    }

    fn temporary(&self) -> Result<NamedTempFile<File>> {
        let mode = self.existing.as_ref().map_or(0o666, |_| 0o600);
        let mut builder = Builder::new();
        builder.prefix(TEMPORARY_PREFIX).permissions(Permissions::from_mode(mode));
        // The library's message would name the temporary file, which means nothing to the user.
        let file =
            builder.tempfile_in(self.folder()).map_err(|error| io::Error::from(error.kind()));
        file.with_context(|| format!("cannot create a file in {}", self.folder().display()))
    }

    fn stage(&self, contents: &Contents) -> Result<TempPath> {
        let (file, path) = self.temporary()?.into_parts();
        if let Some(existing) = &self.existing {
            // Only root may give a file away, and only members may give it to a group.
            let _ = fchown(&file, None, Some(existing.gid()));
            let _ = fchown(&file, Some(existing.uid()), None);
            file.set_permissions(existing.permissions())?;
        }
        // Writing into reserved blocks is faster. Any real trouble shows in the write itself.
        #[cfg(target_os = "linux")]
        if let Contents::Array(array) = contents {
            let bytes = array.as_bytes().len() as u64;
            let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes);
        }
        contents.write(file)?;
        Ok(path)
    }

    /// A second name for the present contents, if there are any.
    fn backup(&self) -> io::Result<Option<TempPath>> {
        let keep = |backup: &Path| match fs::hard_link(&self.path, backup) {
            // Some file systems have no hard links.
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                fs::copy(&self.path, backup).map(drop)
            }
            linked => linked,
        };
        let make = |_| Builder::new().prefix(TEMPORARY_PREFIX).make_in(self.folder(), keep);
        Ok(self.existing.as_ref().map(make).transpose()?.map(NamedTempFile::into_temp_path))
    }
}

/// Where writing to `path` would put the bytes. Unlike `canonicalize`, this takes a missing file.
///
/// The caller's `metadata` has already refused a cycle of links.
fn resolve(path: &Path) -> Result<PathBuf> {
    let ends_in = |name: &&std::ffi::OsStr| path.as_os_str().as_bytes().ends_with(name.as_bytes());
    let (Some(name), Some(folder)) = (path.file_name().filter(ends_in), path.parent()) else {
        bail!("it does not end in a file name");
    };
    let folder = Path::new(".").join(folder).canonicalize().context("cannot find its folder")?;
    match fs::read_link(path) {
        Ok(link) => resolve(&folder.join(link)),
        Err(_) => Ok(folder.join(name)),
    }
}

/// Renames the staged files into place. If one rename fails, the earlier ones are undone.
fn commit(staged: Vec<(Target, TempPath)>) -> Result<()> {
    let (count, mut replaced) = (staged.len(), Vec::new());
    let result = staged.into_iter().try_for_each(|(target, written)| {
        let context = || cannot_write(&target.path);
        let is_last = replaced.len() + 1 == count;
        let backup = if is_last { None } else { target.backup().with_context(context)? };
        written.persist(&target.path).map_err(io::Error::from).with_context(context)?;
        replaced.push((target.path, backup));
        Ok(())
    });
    if result.is_err() {
        for (path, backup) in replaced {
            // The first error is the one to report. A backup that cannot go back is at least kept.
            let _ = match backup {
                Some(mut backup) => {
                    backup.disable_cleanup(true);
                    fs::rename(&backup, path)
                }
                None => fs::remove_file(path),
            };
        }
    }
    result
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_rename_undoes_the_earlier_ones() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let paths = ["old", "new", "blocked"].map(|name| folder.path().join(name));
        fs::write(&paths[0], "before")?;
        let outputs = Outputs::check(paths.iter().map(PathBuf::as_path))?;
        fs::create_dir(&paths[2])?;

        let error = outputs.write([1, 2, 3].map(|n| Ok(ArrayLiteral::scalar(n)))).unwrap_err();
        assert!(error.to_string().ends_with("blocked"), "{error}");
        assert_eq!(fs::read(&paths[0])?, b"before");
        assert_eq!(fs::read_dir(&folder)?.count(), 2);
        Ok(())
    }
}
