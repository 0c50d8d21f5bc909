//! C kernels in shared libraries.

use std::path::PathBuf;

use se_conformance::support::*;
use se_core::internal::float_mode_is_default;
use se_core::{
    Binding, ErrorKind, Executor, HostKernel, In, InOut, KernelSpec, ModuleSpec, Out, Result,
    Signature, TypedKernel,
};
use tempfile::TempDir;

use crate::open;

fn build(folder: &TempDir, options: &[&str]) -> Outcome<PathBuf> {
    let path = folder.path().join("kernels.so");
    build_library("c", include_str!("kernels.c"), &path, options).map(|()| path)
}

fn spec(symbol: &str) -> Outcome<KernelSpec> {
    let code = std::fs::read(build(&TempDir::new()?, &[])?)?;
    Ok(KernelSpec::new(ModuleSpec::bytes(code), symbol))
}

fn load<S: Signature>(executor: &Executor, spec: &KernelSpec) -> Result<TypedKernel<S>> {
    // SAFETY: the code is ours, and runs nothing when it is loaded.
    unsafe { executor.load_kernel(spec) }
}

#[test]
fn the_frame_is_laid_out_as_xla_expects_and_buffers_need_64_bytes_by_default() -> Outcome {
    let stream = open(2)?.stream()?;
    let describe = load::<(u16, In<u8>, Out<u64>)>(stream.executor(), &spec("describe-frame")?)?;
    let (x, mut out) = (stream.zeros::<u8>(77)?, stream.zeros(8)?);
    // SAFETY: one group writes eight elements.
    let mut launch = |x| unsafe { stream.launch(&describe, [2, 3, 4], (513, x, &mut out)) };
    assert_invalid(launch(x.slice(32..)?), &["argument 1", "64 bytes"]);
    launch(x.slice(64..)?)?;
    assert_eq!(stream.download(&out)?, [2, 3, 4, 3, 513, 2, 13, 0]);
    Ok(())
}

#[test]
fn a_status_that_is_not_null_fails_the_stream_and_names_the_group() -> Outcome {
    let stream = open(2)?.stream()?;
    // SAFETY: the kernel touches no memory.
    unsafe { stream.launch(&load::<()>(stream.executor(), &spec("fail_in_group_3")?)?, 8, ())? };
    assert_error(stream.synchronize(), ErrorKind::WorkFailed, &["`fail_in_group_3`", "(3, 0, 0)"]);
    Ok(())
}

#[test]
fn denormals_are_flushed_on_every_thread_for_that_kernel_and_no_other_code() -> Outcome {
    const GROUPS: usize = 256;
    let (stream, spec) = (open(4)?.stream()?, spec("halve")?);
    let executor = stream.executor();
    let plain = load::<(InOut<f32>,)>(executor, &spec)?;
    let flushing = load::<(InOut<f32>,)>(executor, &spec.flush_denormals(true))?;
    let check = HostKernel::<()>::new(executor, "check", |_, ()| assert!(float_mode_is_default()))?;
    for (kernel, bits) in [(&flushing, 0), (&plain, 1 << 22)].repeat(3) {
        let mut y = stream.upload(&[f32::MIN_POSITIVE; GROUPS])?;
        // SAFETY: each group has an element.
        unsafe { stream.launch(kernel, GROUPS, (&mut y,))? };
        stream.run(&check, GROUPS, ())?;
        assert_eq!(stream.download(&y.cast::<u32>()?)?, [bits; GROUPS]);
        assert!(float_mode_is_default());
    }
    Ok(())
}

#[test]
fn each_recorded_kernel_has_its_own_mode_and_a_failure_stops_the_rest() -> Outcome {
    let (executor, halve, fail) = (open(1)?, spec("halve")?.alignment(4), spec("fail")?);
    let halve = |flush| load::<(InOut<f32>,)>(&executor, &halve.clone().flush_denormals(flush));
    for flush in [false, true] {
        let (recorder, stream) = (executor.recorder(), executor.stream()?);
        let (mut y, modes) = (recorder.slot("y", 6)?, [true, true, false, false, true, flush]);
        // SAFETY: each launch has an element or touches none.
        unsafe {
            for (at, mode) in modes.into_iter().enumerate() {
                if at == 5 {
                    let fail = load::<()>(&executor, &fail.clone().flush_denormals(flush))?;
                    recorder.launch(&fail, 1, ())?;
                }
                recorder.launch(&halve(mode)?, 1, (y.slice_mut(at..)?,))?;
            }
        }
        let mut y = stream.upload(&[f32::MIN_POSITIVE; 6])?;
        stream.submit(&recorder.finish()?, [Binding::write("y", &mut y)])?;
        assert_error(stream.synchronize(), ErrorKind::WorkFailed, &["kernel `fail`"]);
        assert!(float_mode_is_default());
        // SAFETY: nothing uses the buffer any more. It is poisoned, so it cannot be downloaded.
        let bits = unsafe { y.address().as_ptr::<[u32; 6]>().read() };
        assert_eq!(bits, [0, 0, 1 << 22, 1 << 22, 0, 1 << 23]);
    }
    Ok(())
}

#[test]
fn a_loaded_kernel_survives_the_truncation_of_its_file_which_then_is_refused() -> Outcome {
    let (stream, folder) = (open(1)?.stream()?, TempDir::new()?);
    let path = build(&folder, &[])?;
    let spec = KernelSpec::new(ModuleSpec::file(&path), "halve");
    let halve = load::<(InOut<f32>,)>(stream.executor(), &spec)?;
    let file = std::fs::File::options().write(true).open(&path)?;
    for len in (16..file.metadata()?.len()).rev().step_by(397) {
        file.set_len(len)?;
        assert_invalid(load::<()>(stream.executor(), &spec), &["kernels.so", "truncated"]);
    }
    let mut y = stream.upload(&[3.0])?;
    // SAFETY: the group has an element.
    unsafe { stream.launch(&halve, 1, (&mut y,))? };
    assert_eq!(stream.download(&y)?, [1.5]);
    Ok(())
}

#[test]
fn an_import_is_found_beside_its_library_or_else_named_at_load() -> Outcome {
    let (stream, folder) = (open(1)?.stream()?, TempDir::new()?);
    let kernel = |path, symbol| {
        load::<(Out<i32>,)>(stream.executor(), &KernelSpec::new(ModuleSpec::file(path), symbol))
    };
    assert_invalid(kernel(build(&folder, &["-DIMPORTS"])?, "halve"), &["imported"]);

    build_library("c", "int imported(void) { return 7; }", &folder.path().join("libdep.so"), &[])?;
    let search = format!("-L{}", folder.path().display());
    let path = build(&folder, &["-DIMPORTS", &search, "-ldep", "-Wl,-rpath,$ORIGIN"])?;
    assert_error(kernel(path.clone(), "imported"), ErrorKind::NotFound, &["imported"]);
    let mut out = stream.zeros(1)?;
    // SAFETY: one group writes one element.
    unsafe { stream.launch(&kernel(path, "call_import")?, 1, (&mut out,))? };
    assert_eq!(stream.download(&out)?, [7]);
    Ok(())
}
