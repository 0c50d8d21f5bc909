//! `se run`.

use se_platform::transfer::bf16;

use crate::Folder;

const PROGRAM: &str = "HloModule f
ENTRY main {
  x = f32[4] parameter(0)
  y = f32[4] parameter(1)
  sum = f32[4] add(x, y)
  halves = bf16[4] convert(x)
  count = s32[7] iota(), iota_dimension=0
  inner = (bf16[4], s32[7]) tuple(halves, count)
  ROOT all = (f32[4], (bf16[4], s32[7])) tuple(sum, inner)
}";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("f.hlo", PROGRAM);
    folder
}

#[test]
fn each_leaf_is_summarised_and_written() {
    let folder = folder();
    assert_eq!(
        folder.run("run f.hlo x.npy y.npy --out-dir new/out --platform host"),
        "ran on host:0
result0: f32[4] {11.0, 22.0, 33.0, 44.0}
result1: bf16[4] {1.0, 2.0, 3.0, 4.0}
result2: s32[7] {0, 1, 2, 3, 4, 5, ...} min 0.0, mean 3.0, max 6.0
"
    );
    assert_eq!(folder.load::<f32>("new/out/result0.npy"), [11.0, 22.0, 33.0, 44.0]);
    assert_eq!(folder.load::<bf16>("new/out/result1.npy"), Folder::X.map(bf16::from_f32));
    assert_eq!(folder.load::<i32>("new/out/result2.npy"), [0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_program_saved_on_windows_gives_the_same() {
    let (folder, text) = (folder(), format!("\u{feff}{}", PROGRAM.replace('\n', "\r\n")));
    let clean = folder.run("run f.hlo x.npy y.npy");
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        folder.write("f.hlo", bytes);
        assert_eq!(folder.run("run f.hlo x.npy y.npy"), clean);
    }
}

#[test]
fn repeating_prints_times_and_changes_no_result() {
    let folder = folder();
    let printed = folder.run("run f.hlo x.npy y.npy --out-dir . --repeat 3 --trace t.json");
    assert!(printed.contains("device time of 3 runs") && printed.contains("map_0"), "{printed}");
    assert_eq!(folder.load::<f32>("result0.npy"), [11.0, 22.0, 33.0, 44.0]);
    assert!(std::fs::read_to_string(folder.path("t.json")).unwrap().contains("map_0"));
}

#[test]
fn the_example_runs_on_the_same_random_inputs_each_time() {
    let folder = Folder::new();
    folder.write("t.hlo", include_str!("../../../se-compiler/examples/transformer.hlo"));
    let printed = folder.run("run t.hlo");
    assert!(printed.contains("with seeded random inputs\nresult0: f32[16,64] {"), "{printed}");
    assert!(!printed.contains("NaN"), "{printed}");
    assert_eq!(folder.run("run t.hlo"), printed);
}

#[test]
fn a_failure_names_its_cause_and_leaves_no_file_or_folder() {
    let folder = folder();
    folder.save("short.npy", &[1f32; 3]);
    folder.save("y", &Folder::Y);
    folder.save("wide.npy", &[1f64; 4]);
    folder.write("bad.hlo", PROGRAM.replace("add(", "sort("));
    folder.write("huge.hlo", "HloModule f ENTRY main { x = f64[1099511627776] parameter(0) }");
    let feed = "HloModule f ENTRY main { t = token[] after-all() x = (f32[], token[]) infeed(t) }";
    folder.write("feed.hlo", feed);
    for (words, cause) in [
        ("none.hlo", "cannot read none.hlo"),
        ("x.npy", "cannot read x.npy: a program is HLO text in UTF-8"),
        ("f.hlo --trace ./f.hlo", "an output would replace the code, f.hlo"),
        ("f.hlo --trace x.npy", "--trace takes the JSON file to write, and x.npy is an array"),
        ("f.hlo x.npy y --trace ./y", "./y is an array"),
        ("bad.hlo", "bad.hlo:5:16: `sum`: the operation `sort` is not supported"),
        ("f.hlo x.npy", "the program takes 2 inputs (f32[4], f32[4]), and is given 1"),
        ("f.hlo x.npy short.npy", "input 1 must be f32[4]: short.npy holds f32[3]"),
        ("f.hlo wide.npy y.npy", "input 0 must be f32[4]: wide.npy: the file holds f64"),
        ("huge.hlo", "huge.hlo: slot `input0` has 8796093022208 bytes"),
        ("feed.hlo", "`se run` has no feeds"),
    ] {
        folder.refuses(&format!("run {words} --out-dir new/out"), cause);
    }
}

#[test]
fn it_takes_a_simulated_gpu_when_there_is_one() {
    se_sim_driver::isolated(|_| {
        for (option, device) in [("", "cuda:0"), ("--platform rocm --device 1", "rocm:1")] {
            let printed = folder().run(&format!("run f.hlo x.npy y.npy {option}"));
            let start = format!("ran on {device}\nresult0: f32[4] {{11.0, 22.0, 33.0, 44.0}}");
            assert!(printed.starts_with(&start), "{printed}");
        }
    });
}
