//! What cargo says of the workspace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::{command, read};

pub fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

pub fn metadata() -> Result<Value> {
    Ok(serde_json::from_str(&read(&mut command("cargo metadata --no-deps --format-version 1"))?)?)
}

pub fn target_directory() -> Result<PathBuf> {
    Ok(metadata()?["target_directory"].as_str().context("there is no target directory")?.into())
}
