//! Loading code.

use std::fs;

use se_core::{ErrorKind, KernelSpec, ModuleSpec};

use crate::KERNELS;
use crate::rig::{load, typed};
use crate::runner::cases;
use crate::support::*;

cases!(
    fn loading_the_same_module_twice_loads_it_once(rig: &Rig) {
        let copy = ModuleSpec::bytes(rig.image(1)?.to_vec());
        assert_eq!(load(&rig.executor, &copy)?, rig.module);
        let other = ModuleSpec::bytes(rig.image(2)?);
        let modules = on_threads(4, |_| Ok(load(&rig.executor, &other)?))?;
        assert!(modules.iter().all(|module| *module == modules[0] && *module != rig.module));
        assert_eq!(modules[0].executor(), &rig.executor);
    }

    fn a_file_that_changed_is_loaded_anew_and_the_old_code_still_runs(rig: &Rig) {
        let file = tempfile::NamedTempFile::new()?;
        let (code, stream) = (ModuleSpec::file(file.path()), rig.executor.stream()?);
        fs::write(&file, rig.image(1)?)?;
        let old = load(&rig.executor, &code)?;
        let version =
            typed::<(se_core::Out<u32>,)>(&rig.executor, &KernelSpec::in_module(&old, "version"))?;
        assert_eq!(load(&rig.executor, &code)?, old);

        fs::write(&file, rig.image(2)?)?;
        assert_eq!(rig.version_of(code)?, 2);
        let mut out = stream.zeros(1)?;
        // SAFETY: one thread writes one element.
        unsafe { stream.launch(&version, 1, (&mut out,))? };
        assert_eq!(stream.download(&out)?, [1]);
    }

    fn code_for_this_architecture_is_preferred_to_generic_code(rig: &Rig) {
        let architecture = rig.executor.description().architecture.to_string();
        let [generic, special] = [rig.image(1)?, rig.image(2)?].map(ModuleSpec::bytes);
        let generic = generic.or_for("abacus", special.clone());
        assert_eq!(rig.version_of(generic.clone())?, 1);
        assert_eq!(rig.version_of(generic.or_for(&architecture, special))?, 2);

        let folder = tempfile::tempdir()?;
        let path = folder.path().join("kernels.bin");
        fs::write(&path, rig.image(1)?)?;
        assert_eq!(rig.version_of(ModuleSpec::file(&path))?, 1);
        fs::write(folder.path().join(format!("kernels.{architecture}.bin")), rig.image(2)?)?;
        assert_eq!(rig.version_of(ModuleSpec::file(&path))?, 2);
    }

    fn a_global_is_shared_with_kernels_and_keeps_its_module_loaded(rig: &Rig) {
        let (stream, other) = (rig.executor.stream()?, rig.with_other_module()?);
        // SAFETY: one stream orders the kernel, which touches only the global, with the buffer's uses.
        let counters = unsafe {
            let mut counters = other.module.global::<u32>("counters")?;
            assert_eq!(stream.download(&counters)?, [1, 2, 3, 4]);
            stream.fill(counters.slice_mut(..1)?, 50)?;
            stream.launch(&other.kernel::<(u32,)>("bump")?, 1, (10,))?;
            counters
        };
        drop(other);
        stream.synchronize()?;
        rig.executor.trim();
        assert_eq!(stream.download(&counters)?, [60, 12, 13, 14]);

        drop(counters);
        // SAFETY: no kernel of the new module runs.
        let fresh = unsafe { rig.with_other_module()?.module.global::<u32>("counters")? };
        assert_eq!(stream.download(&fresh)?, [1, 2, 3, 4], "the module was not unloaded");
    }

    fn a_missing_symbol_is_named(rig: &Rig) {
        assert_error(rig.kernel::<(u32,)>("absent"), ErrorKind::NotFound, &["absent"]);
        // SAFETY: there is no such global.
        let global = unsafe { rig.module.global::<u32>("absent") };
        assert_error(global, ErrorKind::NotFound, &["absent"]);
        assert!(
            rig.kernel::<(u32,)>("bump\0").is_err() && rig.kernel::<(u32,)>("counters").is_err()
        );
    }

    fn a_missing_file_or_a_folder_is_named(rig: &Rig) {
        let folder = tempfile::tempdir()?;
        let missing = ModuleSpec::file(folder.path().join("absent.bin"));
        assert_error(load(&rig.executor, &missing), ErrorKind::NotFound, &["absent.bin"]);
        assert_invalid(
            load(&rig.executor, &ModuleSpec::file(folder.path())),
            &["not a regular file"],
        );
    }

    fn a_truncated_file_is_refused_as_such(rig: &Rig) {
        let (folder, image) = (tempfile::tempdir()?, rig.image(1)?);
        let path = folder.path().join("cut.bin");
        for len in [40, image.len() / 3, image.len() / 2, image.len() - 16] {
            fs::write(&path, &image[..len])?;
            assert_invalid(
                load(&rig.executor, &ModuleSpec::file(&path)),
                &["cut.bin", "truncated"],
            );
        }
        assert_eq!(rig.version_of(ModuleSpec::bytes(image))?, 1);
    }

    fn what_is_not_code_for_this_platform_is_refused(rig: &Rig) {
        // The header of a 64-bit ELF shared library for SPARC, with no sections.
        let mut sparc = [0; 64];
        sparc[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        (sparc[16], sparc[18], sparc[20], sparc[52]) = (3, 43, 1, 64);
        for bytes in [&sparc[..], b"", b"\xff\xfe not code"] {
            assert_invalid(load(&rig.executor, &ModuleSpec::bytes(bytes)), &["cannot load"]);
        }
    }

    #[needs(Source)]
    fn source_is_compiled_with_its_options(rig: &Rig) {
        assert_eq!(rig.version_of(ModuleSpec::source(KERNELS))?, 1);
        assert_eq!(rig.version_of(ModuleSpec::source(KERNELS).compile_with(["-DVERSION=7"]))?, 7);
    }

    #[needs(Source)]
    fn a_compile_error_carries_the_compilers_log(rig: &Rig) {
        let source = r#"extern "C" __global__ void broken(int* out) { *out = never_declared; }"#;
        assert_invalid(load(&rig.executor, &ModuleSpec::source(source)), &["never_declared"]);
    }
);
