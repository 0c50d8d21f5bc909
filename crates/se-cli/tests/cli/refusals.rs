use std::fs;

use crate::{Folder, LIBRARY};

#[test]
fn a_bad_array_file_is_named_with_its_cause() {
    let folder = Folder::new();
    folder.write("empty.npy", "");
    folder.write("text.npy", "1,2,3,4\n");
    folder.write("cut.npy", &fs::read(folder.path("x.npy")).unwrap()[..20]);
    folder.write_npy("claims.npy", "<f4", "False", "(1000000000000,)", &[0; 16]);
    folder.write_npy("objects.npy", "|O", "False", "(1,)", &[0; 16]);
    for (file, cause) in [
        ("missing.npy", "missing.npy: cannot open the file: No such file"),
        ("empty.npy", "empty.npy: the file is empty"),
        ("text.npy", "text.npy: not a .npy file"),
        ("cut.npy", "cut.npy: the file is truncated"),
        ("claims.npy", "4000000000000 bytes, but 16 follow"),
        ("objects.npy", "objects.npy: the"),
        (".", "Is a directory"),
    ] {
        folder.refuses(&format!("launch k.so copy --in {file} --out f32[4]=y.npy"), cause);
    }
}

#[test]
fn bad_code_is_named_with_its_cause() {
    let folder = Folder::new();
    folder.write("empty.so", "");
    folder.write("cut.so", &LIBRARY[..LIBRARY.len() / 2]);
    folder.write("k.c", include_str!("kernels.c"));
    folder.write("k.ptx", ".version 8.0\n");
    for (line, cause) in [
        ("missing.so copy", "cannot read missing.so: No such file"),
        (". copy", "not a regular file"),
        ("empty.so copy", "empty.so is empty"),
        ("cut.so copy", "truncated"),
        ("x.npy copy", "x.npy is not a shared library"),
        ("k.c copy", "build a shared library"),
        ("k.ptx copy --platform host", "another platform"),
        ("k.so paste", "no symbol `paste`"),
        ("k.so mangled", "no symbol `mangled`, but there is the C++ name `_Z7mangledPK5frame`"),
        ("k.so saxpy --out f32[4]=./k.so", "an output would replace the code, k.so"),
        ("k.so copy --platform tpu", "no platform `tpu`"),
        ("k.so copy --device 1", "no host device 1"),
        ("k.so copy --block 2", "block axis x is 2"),
        ("k.so copy --shared 16", "shared memory is 16 bytes"),
    ] {
        folder.refuses(&format!("launch {line} --out f32[4]=z.npy"), cause);
    }
}

#[test]
fn a_malformed_value_is_a_usage_error() {
    let folder = Folder::new();
    for (option, cause) in [
        ("--grid 1,2,3,4", "at most three"),
        ("--grid -1", "`-1` is not a whole number"),
        ("--grid 2x2", "`2x2` is not a whole number"),
        ("--grid 4294967296,4294967296", "overflows"),
        ("--out f32[4]", "expected SHAPE=FILE"),
        ("--out f32[4]=", "expected SHAPE=FILE"),
        ("--out float[4]=z.npy", "unknown element type"),
        ("--out f32[4294967296,4294967296]=z.npy", "overflows"),
        ("--out f32[<=4]=z.npy", "fixed sizes"),
        ("--out f32[2,2]{0,1}=z.npy", "row-major"),
        ("--inout y.npy", "expected FILE=FILE"),
        ("--scalar u8=256", "from 0 to 255"),
        ("--repeat 0", "not in 1..=1000000"),
    ] {
        folder.fails(&mut folder.se(&format!("launch k.so copy {option}")), 2, cause);
    }
}

#[test]
fn an_output_too_large_for_memory_is_refused() {
    let cause = "out of memory: the arrays would take 4000000000000000 bytes";
    Folder::new().refuses("launch k.so fail --out f32[1000000000000000]=z.npy", cause);
}

#[test]
fn a_kernel_that_fails_or_crashes_changes_no_file() {
    let folder = Folder::new();
    for repeat in ["", "--repeat 3"] {
        let rest = format!("--grid 64 --inout y.npy=y.npy --out f32[4]=z.npy {repeat}");
        folder.refuses(&format!("launch k.so fail {rest}"), "`fail`");
        folder.refuses(&format!("launch k.so crash {rest}"), "the kernel crashed");
    }
}
