//! The script of `cargo xtask bundle`, with the real `se` and stand-ins for the other programs.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::{Folder, SE};

const SUITE: &str = r#"#!/bin/sh
case $1 in
    --list) printf 'gpu::first::a: test\ngpu::first::b: test\ngpu::second::c: test\n' ;;
    gpu::first::) kill -ABRT $$ ;;
esac
"#;
const BENCH: &str =
    "#!/bin/sh\n[ $1 = --list ] && printf 'enqueue\\ngpu-a\\ngpu-a/variant\\n'; true\n";

/// Whether the script succeeded, and its report.
fn run(arguments: &str, devices: &str) -> (bool, String) {
    let folder = Folder::new();
    folder.write("run.sh", include_str!("../../../../ci/bundle.sh"));
    folder.write("revision", "test");
    symlink(SE, folder.path("se")).unwrap();
    for (name, text) in
        [("conformance-cuda", SUITE), ("conformance-rocm", SUITE), ("se-bench", BENCH)]
    {
        folder.write(name, text);
        fs::set_permissions(folder.path(name), Permissions::from_mode(0o755)).unwrap();
    }
    let mut bash = folder.command_with(se_sim_driver::command("bash").unwrap(), arguments);
    let output = bash.env("SE_SIM_DEVICES", devices).output().unwrap();
    (output.status.success(), fs::read_to_string(folder.path("report.txt")).unwrap())
}

#[test]
fn it_fails_with_no_device_and_with_only_a_simulated_one() {
    for (arguments, devices) in [("run.sh", "0"), ("run.sh --rehearse", "0"), ("run.sh", "1")] {
        let (succeeded, report) = run(arguments, devices);
        assert!(!succeeded && report.contains("FAILED: no GPU was found"), "{report}");
    }
}

#[test]
fn it_keeps_going_after_a_crash_and_labels_a_rehearsal() {
    let (succeeded, report) = run("run.sh --rehearse", "1");
    let summary = report.split_once("=== Summary\n").expect(&report).1;
    let failed: Vec<_> = summary.lines().map(|line| line.contains("FAILED")).collect();
    let platform = [false, true, false];
    assert_eq!(failed, [&platform[..], &platform, &[false; 2]].concat(), "{report}");
    assert!(summary.contains("benchmark gpu-a ") && summary.contains("2 steps failed"), "{report}");
    assert!(!succeeded && summary.contains("on the SIMULATED driver"), "{report}");
}
