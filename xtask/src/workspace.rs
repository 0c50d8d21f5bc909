//! What cargo says of the workspace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::{command, read};

/// These link to HIP, so only the vendor tier can test them.
const LINKING_FEATURES: [&str; 2] = ["hip-sys", "rocm-link"];

pub fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

fn metadata() -> Result<Value> {
    Ok(serde_json::from_str(&read(&mut command("cargo metadata --no-deps --format-version 1"))?)?)
}

pub fn target_directory() -> Result<PathBuf> {
    Ok(metadata()?["target_directory"].as_str().context("there is no target directory")?.into())
}

pub fn packages() -> Result<Vec<Value>> {
    Ok(serde_json::from_value(metadata()?["packages"].take())?)
}

/// The argument that turns on every feature of the packages that `wanted` picks by name.
pub fn features(wanted: impl Fn(&str) -> bool) -> Result<String> {
    let mut features = Vec::new();
    for package in packages()? {
        let name = package["name"].as_str().context("a package has no name")?;
        let own = package["features"].as_object().into_iter().flat_map(|features| features.keys());
        let own = own.filter(|it| wanted(name) && !LINKING_FEATURES.contains(&it.as_str()));
        features.extend(own.map(|feature| format!("{name}/{feature}")));
    }
    Ok(format!("--features={}", features.join(",")))
}
