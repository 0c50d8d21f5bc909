//! The GPU rows with no GPU: on the simulator, and with no device at all.

use std::process::Output;

fn bench(only: &str, settings: &[(&str, &str)]) -> Output {
    let mut command = se_sim_driver::command(env!("CARGO_BIN_EXE_se-bench")).unwrap();
    let arguments = ["--only", only, "--json", "/dev/stdout"];
    command.args(arguments).envs(settings.iter().copied()).output().unwrap()
}

#[track_caller]
fn report(only: &str, settings: &[(&str, &str)]) -> String {
    let output = bench(only, settings);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn on_the_simulator_every_subject_is_checked_and_no_time_is_given() {
    let report = report("gpu-enqueue,gpu-round-trip,gpu-alloc/,gpu-alloc/mixed,gpu-upload/1m", &[]);
    let checked = "not measured: simulated, with right results from \
        se, raw-driver, cudarc-tracked, cudarc-untracked";
    assert_eq!(report.matches(checked).count(), 15, "{report}");
    assert!(report.ends_with("\n[]\n"), "{report}");
}

#[test]
fn on_the_simulator_replays_are_checked_beside_a_raw_graph_and_raw_launches() {
    let report = report("gpu-replay/kernels-10,gpu-replay/launches/rebind", &[]);
    for peer in ["raw-graph", "raw-driver"] {
        assert!(report.contains(&format!("right results from se, {peer}")), "{report}");
    }
}

#[test]
fn on_the_simulator_both_subjects_multiply_rightly() {
    let report = report("gpu-gemm", &[]);
    assert_eq!(report.matches("right results from se, cublas").count(), 7, "{report}");
}

#[test]
fn a_failing_peer_fails_the_run() {
    let output = bench("gpu-upload/4k", &[("SE_SIM_FAIL", "cuMemcpyHtoD:2")]);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("raw-driver"), "{output:?}");
}

#[test]
fn with_no_device_the_rows_are_not_measured() {
    let report = report("gpu-enqueue/,gpu-upload/", &[("SE_SIM_DEVICES", "0")]);
    assert_eq!(report.matches("not measured: there is no CUDA device").count(), 2, "{report}");
}

#[test]
fn driver_calls_are_counted_for_us_and_the_peers() {
    let report = report("costs/driver-calls", &[]);
    assert!(report.contains("2.05 met"), "{report}");
    assert!(report.contains("tracked 16.00, cudarc-untracked 2.00, raw-driver 1.00"), "{report}");
}
