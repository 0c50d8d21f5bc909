//! Image checks, on files built here from the formats' layouts.

use se_core::{Architecture, Dim3, ErrorKind, error};
use se_gpu::image::{Format, Image};
use serde_json::json;

const PTX: &str = "// A comment with a { and .target sm_10
.version 8.0
.target sm_80, debug
.file 1 \"odd{//name.cu\"
.visible .entry add(.param .u64 x /* } */)
.reqntid 32, 4
{ { ret; } }
.visible .entry free() { ret; }";

fn sm(capability: u32) -> Architecture {
    Architecture::Cuda { major: capability / 10, minor: capability % 10 }
}

fn amd(target: &str) -> Architecture {
    let mut parts = target.split(':').map(str::to_owned);
    Architecture::Rocm { gfx: parts.next().unwrap(), features: parts.collect() }
}

#[track_caller]
fn refusal(bytes: &[u8], device: &Architecture) -> String {
    let error = Image::new(bytes, device).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
    error.to_string()
}

/// Little-endian fields, each given as its value and size.
fn pack(fields: &[(usize, usize)]) -> Vec<u8> {
    let bytes =
        |&(value, size): &(usize, usize)| value.to_le_bytes().into_iter().chain([0; 64]).take(size);
    fields.iter().flat_map(bytes).collect()
}

/// An ELF file with one section besides its string table.
fn elf(machine: usize, abi: usize, flags: usize, name: &str, kind: usize, data: &[u8]) -> Vec<u8> {
    let names = format!("\0{name}\0").into_bytes();
    let section = |name, kind, offset, size| {
        pack(&[(name, 4), (kind, 4), (0, 16), (offset, 8), (size, 8), (0, 8), (4, 8), (0, 8)])
    };
    [
        b"\x7fELF\x02\x01\x01\0".to_vec(),
        pack(&[(abi, 8), (2, 2), (machine, 2), (1, 4), (0, 16), (64, 8), (flags, 4)]),
        pack(&[(64, 2), (0, 4), (64, 2), (3, 2), (2, 2), (0, 64)]),
        section(1, kind, 256, data.len()),
        section(0, 3, 256 + data.len(), names.len()),
        data.to_vec(),
        names,
    ]
    .concat()
}

fn cubin(abi: usize, flags: usize) -> Vec<u8> {
    let skipped = [(0x1b03, 2), (255, 2), (0x3704, 2), (4, 2), (0x000c_1004, 4)];
    let required = [(0x1004, 2), (12, 2), (128, 4), (2, 4), (1, 4)];
    elf(190, abi, flags, ".nv.info.add", 0x7000_0000, &pack(&[skipped, required].concat()))
}

fn code_object(flags: usize) -> Vec<u8> {
    let argument = |size, kind| json!({".size": size, ".value_kind": kind});
    let arguments = [
        argument(8, "global_buffer"),
        argument(4, "by_value"),
        argument(4, "hidden_block_count_x"),
    ];
    let metadata = json!({"amdhsa.version": [1, 2], "amdhsa.kernels": [
        {".name": "add", ".args": arguments, ".reqd_workgroup_size": [64, 1, 1], ".max_flat_workgroup_size": 64},
        {".name": "_Z4barev"},
    ]});
    let metadata = rmp_serde::to_vec(&metadata).unwrap();
    let mut note =
        [pack(&[(7, 4), (metadata.len(), 4), (32, 4)]), b"AMDGPU\0\0".to_vec(), metadata].concat();
    note.resize(note.len().next_multiple_of(4), 0);
    elf(224, 3, flags, ".note", 7, &note)
}

fn bundle(entries: &[&[u8]]) -> Vec<u8> {
    let mut file = [b"__CLANG_OFFLOAD_BUNDLE__".to_vec(), pack(&[(entries.len(), 8)])].concat();
    let mut offset = file.len() + 27 * entries.len();
    for entry in entries {
        file.extend(pack(&[(offset, 8), (entry.len(), 8), (3, 8)]).iter().chain(b"hip"));
        offset += entry.len();
    }
    [file, entries.concat()].concat()
}

fn compressed(bundle: &[u8], version: usize, zstd: bool) -> Vec<u8> {
    let packed = match zstd {
        true => {
            ruzstd::encoding::compress_to_vec(bundle, ruzstd::encoding::CompressionLevel::Fastest)
        }
        false => miniz_oxide::deflate::compress_to_vec_zlib(bundle, 6),
    };
    let sizes = match version {
        1 => pack(&[(bundle.len(), 4)]),
        2 => pack(&[(24 + packed.len(), 4), (bundle.len(), 4)]),
        _ => pack(&[(32 + packed.len(), 8), (bundle.len(), 8)]),
    };
    [b"CCOB".into(), pack(&[(version, 2), (zstd.into(), 2)]), sizes, vec![0; 8], packed].concat()
}

/// Entries of a kind (1 for PTX, 2 for a cubin) and a capability.
fn fatbin(entries: &[(usize, usize)]) -> Vec<u8> {
    let entry =
        |&(kind, capability)| pack(&[(kind, 4), (64, 4), (8, 20), (capability, 36), (0, 8)]);
    let body: Vec<u8> = entries.iter().flat_map(entry).collect();
    [pack(&[(0xba55_ed50, 4), (1, 2), (16, 2), (body.len(), 8)]), body].concat()
}

fn binaries() -> [(Format, Vec<u8>, Architecture); 5] {
    [
        (
            Format::OffloadBundle,
            compressed(&bundle(&[&code_object(0x54c)]), 3, true),
            amd("gfx942"),
        ),
        (Format::Cubin, cubin(8, 90 << 8), sm(90)),
        (Format::Fatbin, fatbin(&[(2, 80), (2, 90)]), sm(90)),
        (Format::AmdCodeObject, code_object(0x54c), amd("gfx942")),
        (Format::OffloadBundle, bundle(&[b"", &code_object(0x54c)]), amd("gfx942")),
    ]
}

#[test]
fn formats_are_told_by_their_contents() {
    for (format, bytes, _) in binaries() {
        assert_eq!(Format::of(&bytes), Some(format));
    }
    assert_eq!(Format::of(PTX.as_bytes()), Some(Format::Ptx));
    assert_eq!(Format::of(&elf(62, 0, 0, ".text", 1, b"")), Some(Format::HostLibrary));
    assert_eq!(Format::of(b"// .version\nvoid f();"), Some(Format::Source));
    assert_eq!(Format::of(b"\x93NUMPY\x01\0v"), None);
    assert_eq!(Format::of(b""), None);
}

#[test]
fn ptx_as_editors_save_it_equals_the_clean_text() {
    let utf16 = format!("\u{feff}{PTX}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}{}", PTX.replace('\n', "\r\n")).into_bytes();
    for saved in [
        PTX.into(),
        format!("{PTX}\0\0").into_bytes(),
        windows,
        PTX.replace('\n', "\r").into(),
        utf16,
    ] {
        let image = Image::new(&saved, &sm(90)).unwrap();
        // SAFETY: an image ends in a NUL.
        assert_eq!(unsafe { std::ffi::CStr::from_ptr(image.as_ptr().cast()) }.to_str(), Ok(PTX));
    }
    let latin1 = [b"// caf\xe9\n", PTX.as_bytes()].concat();
    assert!(Image::new(&latin1, &sm(90)).unwrap().bytes().is_ascii());
}

#[test]
fn required_block_sizes_are_read_from_ptx_and_cubins() {
    let block = |bytes: &[u8], name| {
        Image::new(bytes, &sm(90)).unwrap().declaration(name).unwrap().required_block
    };
    assert_eq!(block(PTX.as_bytes(), c"add"), Some(Dim3::new(32, 4, 1)));
    assert_eq!(block(PTX.as_bytes(), c"free"), None);
    assert_eq!(block(&cubin(8, 90 << 8), c"add"), Some(Dim3::new(128, 2, 1)));
}

#[test]
fn amd_parameters_leave_out_the_hidden_ones() {
    let image = Image::new(&code_object(0x54c), &amd("gfx942")).unwrap();
    let add = image.declaration(c"add").unwrap();
    assert_eq!(add.parameter_sizes, Some(vec![8, 4]));
    assert_eq!((add.required_block, add.max_threads), (Some(64.into()), Some(64)));
    assert_eq!(image.declaration(c"_Z4barev").unwrap().parameter_sizes, Some(vec![]));
}

#[test]
fn nvidia_code_runs_only_where_its_target_allows() {
    let ptx = |target| PTX.replace("sm_80", target).into_bytes();
    for (code, target, runs_on) in [
        (ptx("sm_86"), "sm_86", &[86, 89, 90, 100, 103, 120][..]),
        (ptx("sm_90a"), "sm_90a", &[90]),
        (ptx("sm_100f"), "sm_100f", &[100, 103]),
        (cubin(7, 0x0056_0556), "sm_86", &[86, 89]),
        (cubin(8, 0x0600_5a04), "sm_90", &[90]),
        (fatbin(&[(2, 86), (1, 103)]), "sm_86, sm_103", &[86, 89, 103, 120]),
    ] {
        for device in [80, 86, 89, 90, 100, 103, 120] {
            if runs_on.contains(&device) {
                Image::new(&code, &sm(device)).unwrap();
            } else {
                let expected = format!("is for {target}, and the device is sm_{device}");
                assert!(refusal(&code, &sm(device)).ends_with(&expected));
            }
        }
    }
}

#[test]
fn amd_code_needs_its_processor_and_features() {
    let device = amd("gfx942:sramecc+:xnack-");
    Image::new(&code_object(0xe4c), &device).unwrap();
    assert!(
        refusal(&code_object(0x53f), &device).contains("is for gfx90a, and the device is gfx942")
    );
    assert!(refusal(&code_object(0x74c), &device).contains("is for gfx942:xnack+, and"));
    assert!(refusal(&code_object(0x5f0), &device).contains("is for processor 0xf0, and"));
    Image::new(&code_object(0x5f0), &amd("gfx9999")).unwrap();
}

#[test]
fn a_bundle_gives_the_exact_processor_before_its_family() {
    let (exact, generic) = (code_object(0x41), code_object(0x54));
    let file = bundle(&[b"", &exact, &generic]);
    assert_eq!(Image::new(&file, &amd("gfx1100")).unwrap().bytes(), exact);
    assert_eq!(Image::new(&file, &amd("gfx1101")).unwrap().bytes(), generic);
    assert!(refusal(&file, &amd("gfx942")).contains("is for gfx1100, gfx11-generic, and"));
}

#[test]
fn a_compressed_bundle_of_any_version_gives_its_code_object() {
    let object = code_object(0x54c);
    for (version, zstd) in (1..=3).flat_map(|version| [(version, false), (version, true)]) {
        let file = compressed(&bundle(&[b"", &object]), version, zstd);
        assert_eq!(Image::new(&file, &amd("gfx942")).unwrap().bytes(), object);
    }
    let not_a_bundle = compressed(&object, 2, true);
    assert!(refusal(&not_a_bundle, &amd("gfx942")).contains("does not expand to a bundle"));
    let error = Image::new(&compressed(&object, 4, true), &amd("gfx942")).unwrap_err();
    assert!(error.to_string().ends_with("unknown version 4"));
}

#[test]
fn code_for_another_platform_is_named() {
    assert!(refusal(PTX.as_bytes(), &amd("gfx942")).starts_with("the PTX is code for the cuda"));
    assert!(
        refusal(&code_object(0x54c), &sm(90))
            .starts_with("the AMD code object is code for the rocm")
    );
    assert!(refusal(&elf(62, 0, 0, ".text", 1, b""), &sm(90)).contains("for the host platform"));
    assert!(refusal(b"__global__ void f() {}", &sm(90)).contains("compiled first"));
}

#[test]
fn every_truncation_of_a_binary_is_refused() {
    for (_, bytes, device) in binaries() {
        Image::new(&bytes, &device).unwrap();
        for len in 0..bytes.len() {
            let message = refusal(&bytes[..len], &device);
            assert!(len < 24 || message.contains("truncated"), "{len}: {message}");
        }
    }
}

#[test]
fn ptx_that_is_cut_inside_a_kernel_is_refused() {
    for len in PTX.find("add(").unwrap()..PTX.rfind('\n').unwrap() {
        assert!(refusal(&PTX.as_bytes()[..len], &sm(90)).contains("truncated"));
    }
    assert!(refusal(PTX.replace(".file", "\0").as_bytes(), &sm(90)).contains("NUL"));
}

#[test]
fn random_damage_gives_an_image_or_an_error_but_no_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for (_, bytes, device) in binaries().into_iter().chain([(Format::Ptx, PTX.into(), sm(90))]) {
        for _ in 0..3000 {
            let mut bytes = bytes.clone();
            let (at, any) = (random.usize(..bytes.len()), random.u8(..));
            let byte = random.choice([0, 0xff, any]).unwrap();
            bytes[at..].iter_mut().take(random.usize(1..=8)).for_each(|old| *old = byte);
            if let Err(error) = Image::new(&bytes, &device) {
                assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
            }
        }
    }
}

#[test]
fn a_missing_kernel_is_reported_with_those_present() {
    let image = Image::new(&code_object(0x54c), &amd("gfx942")).unwrap();
    assert_eq!(
        image.explain_lookup(c"bare", &error!(NotFound, "not found")).to_string(),
        "no kernel `bare` in code that has _Z4barev, add (declare it `extern \"C\"` to keep its name): not found"
    );
}
