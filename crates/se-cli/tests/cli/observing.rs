//! `--trace`, the first launch's check, and the variables that switch both on in any program.

use std::process::Command;

use serde_json::Value;

use crate::{Folder, SE, succeeds};

const SAXPY: &str = "saxpy --scalar f32=2 --in x.npy --inout y.npy=z.npy";
const SOURCE: &str = r#"
extern "C" __global__ void saxpy(float a, const float* x, float* y) { y[blockIdx.x] += a * x[blockIdx.x]; }
"#;

/// Calls `test` with a maker of commands that launch on each platform, the GPUs being simulated.
fn on_each_platform(test: impl Fn(&Folder, &dyn Fn(&str) -> Command)) {
    for code in ["k.so", "k.cu", "k.hip"] {
        let folder = Folder::new();
        ["k.cu", "k.hip"].into_iter().for_each(|name| folder.write(name, SOURCE));
        let program = || se_sim_driver::command(SE).unwrap();
        test(&folder, &|rest| folder.command_with(program(), &format!("launch {code} {rest}")));
    }
}

fn kernels(folder: &Folder, name: &str) -> usize {
    let trace: Value = serde_json::from_slice(&std::fs::read(folder.path(name)).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert!(events.iter().any(|event| event["args"]["name"] == "launch"), "{trace}");
    events.iter().filter(|event| event["name"] == "saxpy").count()
}

#[test]
fn the_option_and_the_variable_each_trace_every_execution() {
    on_each_platform(|folder, launch| {
        let mut command = launch(&format!("{SAXPY} --grid 4 --repeat 3 --trace a.json"));
        let printed = String::from_utf8(succeeds(command.env("SE_TRACE", "b.json"))).unwrap();
        assert_eq!([kernels(folder, "a.json"), kernels(folder, "b.json")], [3, 3]);
        let row: Vec<_> = printed.lines().nth(2).unwrap().split_whitespace().collect();
        assert_eq!([row[0], row[1], row[6]], ["100.0%", "3", "saxpy"]);
        assert_eq!(folder.load::<f32>("z.npy"), [12.0, 24.0, 36.0, 48.0]);
    });
}

#[test]
fn a_grid_that_is_too_large_is_caught_and_leaves_no_file() {
    on_each_platform(|folder, launch| {
        let cause = "error: stream `launch`: kernel `saxpy` wrote past the end of argument 2 \
                     (16 bytes), at byte offset 1";
        folder.fails(&mut launch(&format!("{SAXPY} --grid 5 --trace t.json")), 1, cause);
        folder.fails(&mut launch(&format!("{SAXPY} --grid 16 --repeat 2")), 1, cause);
    });
}

#[test]
fn a_write_into_an_input_is_caught_unless_that_is_turned_off() {
    let folder = Folder::new();
    let line = "launch k.so saxpy --grid 4 --scalar f32=2 --in x.npy --in y.npy";
    folder.refuses(line, "wrote into read-only argument 2 (16 bytes)");
    folder.run(&format!("{line} --no-check"));
}

#[test]
fn the_variable_has_every_execution_checked() {
    let folder = Folder::new();
    for (value, checks) in [("0", 1), ("1", 3)] {
        let mut command = folder.se(&format!("launch k.so {SAXPY} --repeat 3 --trace t.json"));
        succeeds(command.env("SE_CHECK", value));
        let trace = std::fs::read_to_string(folder.path("t.json")).unwrap();
        assert_eq!(trace.matches(r#""name":"check""#).count(), checks);
    }
}

#[test]
fn a_bad_trace_path_or_variable_is_refused() {
    let (folder, line) = (Folder::new(), format!("launch k.so {SAXPY}"));
    folder.refuses(&format!("{line} --trace absent/t.json"), "cannot write absent/t.json");
    folder.refuses(&format!("{line} --trace z.npy"), "two outputs");
    folder.fails(folder.se(&line).env("SE_TRACE", "absent/t.json"), 1, "SE_TRACE: cannot write");
    folder.fails(folder.se(&line).env("SE_CHECK", "yes"), 1, "SE_CHECK is `yes`, not 0 or 1");
}

#[test]
fn a_streams_name_reaches_an_installed_nvtx() {
    let folder = Folder::new();
    folder.write("k.cu", SOURCE);
    folder.write(
        "nvtx.c",
        r#"int printf(const char *, ...);
        void nvtxNameCuStreamA(void *stream, const char *name) { if (stream) printf("%s", name); }"#,
    );
    std::fs::create_dir(folder.path("lib")).unwrap();
    let cc = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    succeeds(&mut folder.command_with(cc, "-shared -fPIC nvtx.c -o lib/libnvtx3interop.so.1"));
    let program = se_sim_driver::command(SE).unwrap();
    let mut launch = folder.command_with(program, &format!("launch k.cu {SAXPY}"));
    assert_eq!(succeeds(launch.env("CUDA_HOME", folder.path(""))), b"launch");
}
