use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use crate::{Folder, SE, succeeds};

const COPY: &str = "launch k.so copy --in x.npy";

/// `se`, started by a shell that has run `setup`.
fn after(folder: &Folder, setup: &str, line: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setup}; exec \"$0\" \"$@\""), SE]);
    folder.command_with(shell, line)
}

#[test]
fn an_output_may_replace_an_input() {
    let folder = Folder::new();
    folder.run(&format!("{COPY} --inout y.npy=y.npy --out u8[16]=x.npy"));
    assert_eq!(folder.load::<f32>("y.npy"), Folder::X);
    assert_eq!(folder.load::<u8>("x.npy"), Folder::X.map(f32::to_ne_bytes).as_flattened());
    assert_eq!(folder.files().len(), 3);
}

#[test]
fn links_are_written_through_also_when_they_dangle() {
    let folder = Folder::new();
    fs::create_dir(folder.path("links")).unwrap();
    symlink("../y.npy", folder.path("links/old")).unwrap();
    symlink("../z.npy", folder.path("links/new")).unwrap();
    folder.run(&format!("{COPY} --out f32[4]=links/old --out f32[4]=links/new"));
    assert_eq!(folder.load::<f32>("y.npy"), Folder::X);
    assert_eq!(folder.load::<f32>("z.npy"), Folder::X);
    assert!(folder.path("links/old").is_symlink() && folder.path("links/new").is_symlink());
}

#[test]
fn a_replaced_file_keeps_its_mode_and_a_new_one_follows_the_umask() {
    let folder = Folder::new();
    fs::set_permissions(folder.path("y.npy"), Permissions::from_mode(0o604)).unwrap();
    let line = format!("{COPY} --out f32[4]=y.npy --out f32[4]=z.npy");
    succeeds(&mut after(&folder, "umask 027", &line));
    let mode = |name| folder.path(name).metadata().unwrap().mode() & 0o777;
    assert_eq!((mode("y.npy"), mode("z.npy")), (0o604, 0o640));
}

#[test]
fn an_unwritable_output_is_noticed_before_the_kernel_runs() {
    let folder = Folder::new();
    symlink("cycle", folder.path("cycle")).unwrap();
    for (path, cause) in [
        ("missing/z.npy", "cannot write missing/z.npy: cannot find its folder"),
        ("x.npy/z.npy", "Not a directory"),
        (".", "it is a folder"),
        ("new/", "does not end in a file name"),
        ("cycle", "symbolic links"),
        (&"z".repeat(300), "too long"),
    ] {
        folder.refuses(&format!("launch k.so crash --out f32[4]=y.npy --out f32[4]={path}"), cause);
    }
}

#[test]
fn two_outputs_cannot_be_one_file() {
    let folder = Folder::new();
    symlink("z.npy", folder.path("link")).unwrap();
    for other in ["z.npy", "./z.npy", "link"] {
        let line = format!("{COPY} --out f32[4]=z.npy --inout y.npy={other}");
        folder.refuses(&line, "two outputs go to one file");
    }
}

#[test]
fn a_write_that_fails_midway_leaves_every_output_as_it_was() {
    let folder = Folder::new();
    let launch = "launch k.so count_calls --out s32[]=y.npy --out s32[]=z.npy";
    let line = format!("{launch} --out u8[4000000]=x.npy");
    let cause = "cannot write x.npy: cannot write the array: File too large";
    folder.fails(&mut after(&folder, "ulimit -f 1000", &line), 1, cause);
    folder.refuses(&format!("{launch} --out u8[4]=/dev/full"), "No space left");
}

#[test]
fn devices_and_pipes_are_written_in_place() {
    let folder = Folder::new();
    let line =
        format!("{COPY} --out f32[4]=/dev/null --out f32[4]=/dev/null --out f32[4]=/dev/stdout");
    assert_eq!(succeeds(&mut folder.se(&line)), fs::read(folder.path("x.npy")).unwrap());
}

#[test]
fn paths_may_hold_equals_signs_and_any_bytes() {
    let folder = Folder::new();
    let name = OsStr::from_bytes;
    folder.save(name(b"lr=0.1 \xe9.npy"), &Folder::Y);
    let mut se = folder.se(COPY);
    se.arg("--inout").arg(name(b"lr=0.1 \xe9.npy=step=1.npy"));
    succeeds(se.arg("--out").arg(name(b"f32[4]=a=\xff.npy")));
    assert_eq!(folder.load::<f32>("step=1.npy"), Folder::X);
    assert_eq!(folder.load::<f32>(name(b"a=\xff.npy")), Folder::X);
}

#[test]
fn an_ambiguous_inout_is_refused() {
    let folder = Folder::new();
    folder.save("y.npy=a", &Folder::Y);
    let line = format!("{COPY} --inout y.npy=a=b");
    folder.fails(&mut folder.se(&line), 2, "could be y.npy or y.npy=a");
}

#[test]
fn a_reader_that_left_is_no_failure_but_a_full_disk_is() {
    let folder = Folder::new();
    let launch = format!("{COPY} --out f32[4]=z.npy --repeat 2");
    for line in ["devices", &launch] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        folder.fails(folder.se(line).stdout(full), 1, "cannot write to standard output");
        succeeds(folder.se(line).stdout(std::io::pipe().unwrap().1));
    }
    assert_eq!(folder.load::<f32>("z.npy"), Folder::X);
}
