use se_platform::transfer::npy;

use crate::Folder;

const SAXPY: &str = "launch k.so saxpy --grid 4 --scalar f32=2 --in x.npy";

#[test]
fn arguments_arrive_in_the_order_given() {
    let folder = Folder::new();
    assert_eq!(folder.run(&format!("{SAXPY} --inout y.npy=z.npy")), "");
    assert_eq!(folder.load::<f32>("z.npy"), [12.0, 24.0, 36.0, 48.0]);
    assert_eq!(folder.load::<f32>("y.npy"), Folder::Y);

    folder.run("launch k.so copy --scalar s32=-7 --out s32[]=a.npy --out u8[4]=b.npy");
    assert_eq!(folder.load::<i32>("a.npy"), [-7]);
    assert_eq!(folder.load::<u8>("b.npy"), (-7i32).to_ne_bytes());
}

#[test]
fn every_group_of_a_3d_grid_runs() {
    let folder = Folder::new();
    folder.run("launch k.so group-ids --grid 3,2,2 --out s32[2,2,3]=ids.npy");
    let ids = npy::load(folder.path("ids.npy"), None).unwrap();
    assert_eq!(ids.shape().to_string(), "s32[2,2,3]");
    assert_eq!(ids.to_vec::<i32>().unwrap(), [0, 1, 2, 10, 11, 12, 100, 101, 102, 110, 111, 112]);
}

#[test]
fn arrays_of_any_size_arrive_whole_and_aligned() {
    let folder = Folder::new();
    for len in [0, 1, 1000, 600_000] {
        let values: Vec<_> = (0..len).map(|n| n as f32).collect();
        folder.save("x.npy", &values);
        folder.run(&format!(
            "launch k.so saxpy --grid {len} --scalar f32=1 --in x.npy --out f32[{len}]=z.npy"
        ));
        assert!(folder.load::<f32>("z.npy") == values, "length {len}");
    }
}

#[test]
fn the_kernel_sees_row_major_data_in_the_machines_byte_order() {
    let folder = Folder::new();
    let columns = [1i16, 4, 2, 5, 3, 6].map(i16::to_be_bytes);
    folder.write_npy("f.npy", ">i2", "True", "(2, 3)", columns.as_flattened());
    folder.run("launch k.so copy --in f.npy --out s16[6]=z.npy");
    assert_eq!(folder.load::<i16>("z.npy"), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn bfloat16_as_numpy_saves_it_keeps_its_bits() {
    let folder = Folder::new();
    folder.write_npy("v.npy", "<V2", "False", "(1,)", &0x3f80u16.to_le_bytes());
    folder.run("launch k.so copy --in v.npy --out bf16[1]=z.npy");
    assert_eq!(folder.load::<u16>("z.npy"), [0x3f80]);
}

#[test]
fn denormals_are_flushed_only_on_request() {
    let folder = Folder::new();
    folder.save("x.npy", &[1e-40f32; 4]);
    for (flag, expected) in [("", 2.0 * 1e-40f32), ("--flush-denormals", 0.0)] {
        folder.run(&format!("{SAXPY} --out f32[4]=z.npy {flag}"));
        assert_eq!(folder.load::<f32>("z.npy"), [expected; 4]);
    }
}

#[test]
fn repeating_leaves_the_outputs_of_one_execution() {
    let folder = Folder::new();
    let printed = folder.run(&format!("{SAXPY} --inout y.npy=z.npy --repeat 5"));
    assert!(printed.starts_with("device time of 5 runs: median "), "{printed}");
    assert_eq!(folder.load::<f32>("z.npy"), [12.0, 24.0, 36.0, 48.0]);

    folder.run(&format!("{SAXPY} --out f32[4]=z.npy --repeat 5"));
    assert_eq!(folder.load::<f32>("z.npy"), [2.0, 4.0, 6.0, 8.0]);
}

#[test]
fn repeating_executes_exactly_that_often() {
    let folder = Folder::new();
    folder.run("launch k.so count_calls --out s32[]=z.npy --repeat 7");
    assert_eq!(folder.load::<i32>("z.npy"), [7]);
}
