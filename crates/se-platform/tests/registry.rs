//! Finding platforms, with outside back ends in the registry beside ours.

#![cfg(feature = "host")]

use std::sync::Arc;

use se_core::backend::{Backend, Device, Registration};
use se_core::error;
use se_platform::{DeviceDescription, ErrorKind, ExecutorOptions, PlatformId, Result};

/// A back end with this many devices, or with no driver. Opening a device fails the test.
struct Outside(Option<usize>);

impl Backend for Outside {
    fn device_count(&self) -> Result<usize> {
        self.0.ok_or_else(|| error!(Unavailable, "libabacus.so is missing"))
    }

    fn describe(&self, _: usize) -> Result<DeviceDescription> {
        Err(error!(Unsupported, "it has no description"))
    }

    fn open(&self, _: usize, _: &ExecutorOptions) -> Result<Arc<dyn Device>> {
        panic!("a device was opened")
    }
}

macro_rules! register {
    ($($item:ident: $name:literal, $rank:literal, $devices:expr;)*) => {$(
        static $item: Registration =
            Registration::new(PlatformId::new($name), $rank, &Outside($devices));
        se_core::register_backend!($item);
    )*};
}

register! {
    NO_DRIVER: "abacus", 900, None;
    NO_DEVICE: "empty", 800, Some(0);
    WORKING: "tpu", 700, Some(2);
    TWIN: "twin", -1, Some(1);
    OTHER_TWIN: "twin", -1, Some(1);
}

#[track_caller]
fn assert_error<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = result.unwrap_err();
    let text = error.to_string();
    assert!(error.kind() == kind && words.iter().all(|word| text.contains(word)), "{error:?}");
}

#[test]
fn a_platform_is_found_by_id_or_by_name_in_any_case() -> Result<()> {
    for (id, name) in [(PlatformId::HOST, "hOsT"), (PlatformId::new("tpu"), "TPU")] {
        let platform = se_platform::by_id(id)?;
        assert_eq!((platform.id(), se_platform::by_name(name)?), (id, platform));
    }
    Ok(())
}

#[test]
fn an_unknown_platform_lists_those_compiled_in_and_the_features() {
    let words = &["`metal`", "abacus, empty, tpu", "host", "cargo feature", "`cuda`"];
    assert_error(se_platform::by_name("metal"), ErrorKind::NotFound, words);
    assert_error(se_platform::by_id(PlatformId::new("metal")), ErrorKind::NotFound, words);
}

#[test]
fn a_gpu_platform_is_found_if_its_feature_is_on_and_else_names_it() {
    for (id, on) in
        [(PlatformId::CUDA, cfg!(feature = "cuda")), (PlatformId::ROCM, cfg!(feature = "rocm"))]
    {
        match se_platform::by_id(id) {
            found if on => assert_eq!(found.unwrap().id(), id),
            missing => assert_error(missing, ErrorKind::NotFound, &[&format!("feature `{id}`")]),
        }
    }
}

#[test]
fn two_registrations_of_one_id_are_an_error() {
    for result in [se_platform::by_name("Twin"), se_platform::by_id(PlatformId::new("twin"))] {
        assert_error(result, ErrorKind::FailedPrecondition, &["2 back ends"]);
    }
}

#[test]
fn listing_goes_by_rank_has_each_platform_once_and_opens_no_device() {
    let names = se_platform::platforms().into_iter().map(|platform| platform.name());
    let names: Vec<_> = names.filter(|name| !["cuda", "rocm"].contains(name)).collect();
    assert_eq!(names, ["abacus", "empty", "tpu", "host", "twin", "twin"]);
}

#[test]
fn the_best_platform_is_the_highest_ranked_one_with_a_device() -> Result<()> {
    assert_eq!(se_platform::best()?.name(), "tpu");
    Ok(())
}

#[test]
fn an_unavailable_platform_gives_its_reason_and_the_others_work() -> Result<()> {
    let abacus = se_platform::by_name("abacus")?;
    assert_error(abacus.executor(0), ErrorKind::Unavailable, &["libabacus.so"]);
    assert_error(abacus.describe(0), ErrorKind::Unavailable, &["libabacus.so"]);
    let host = se_platform::by_id(PlatformId::HOST)?.executor(0)?;
    assert_eq!(host.download(&host.upload(&[7u8])?)?, [7]);
    Ok(())
}
