//! Machine code for this process, by Cranelift.

mod calls;
mod loops;
mod operations;
mod tiling;
mod vectors;

use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;

use cranelift_codegen::ir::{AbiParam, types};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, ModuleError, default_libcall_names};
use se_core::host::{HostFunction, KernelFn};
use se_core::{ErrorKind, KernelSpec, LaunchDims, Result};

use self::tiling::Tiling;
use crate::nest::Nest;

/// Frees the machine code when the runtime has finished with the last of its kernels.
struct Code(ManuallyDrop<JITModule>);

// SAFETY: nothing is done with the module through a shared reference.
unsafe impl Sync for Code {}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: every function that points into it holds it, and it is not used again.
        unsafe { ManuallyDrop::take(&mut self.0).free_memory() }
    }
}

fn failed(error: ModuleError) -> se_core::Error {
    se_core::Error::new(ErrorKind::Unsupported, format!("Cranelift failed: {error:?}"))
}

pub fn compile(nests: &[Rc<Nest>]) -> Result<Vec<(KernelSpec, LaunchDims)>> {
    // Loops come with their invariants hoisted and their common values shared, so Cranelift's own
    // optimiser would only add to the time.
    let flags = [
        ("opt_level", "none"),
        ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
    ];
    let builder = JITBuilder::with_flags(&flags, default_libcall_names()).map_err(failed)?;
    let mut code = Code(ManuallyDrop::new(JITModule::new(builder)));
    let module = &mut *code.0;
    let isa_flags = module.isa().isa_flags();
    let has_fma =
        isa_flags.iter().all(|flag| flag.name != "has_fma" || flag.as_bool() == Some(true));

    let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    let mut functions = Vec::new();
    for nest in nests {
        let (tiling, signature) = (Tiling::new(nest), &mut context.func.signature);
        signature.params.push(AbiParam::new(types::I64));
        signature.returns.push(AbiParam::new(types::I64));
        let id = module.declare_anonymous_function(signature).map_err(failed)?;
        let builder = FunctionBuilder::new(&mut context.func, &mut scratch);
        loops::emit(builder, nest, &tiling, has_fma).finalize(module.target_config());
        module.define_function(id, &mut context).map_err(failed)?;
        module.clear_context(&mut context);
        functions.push((id, tiling.grid(nest)));
    }
    module.finalize_definitions().map_err(failed)?;

    let code = Arc::new(code);
    let kernels = functions.into_iter().enumerate().map(|(number, (id, grid))| {
        // SAFETY: it takes one pointer and returns one, in the platform's C convention.
        let entry = unsafe {
            std::mem::transmute::<*const u8, KernelFn>(code.0.get_finalized_function(id))
        };
        let function = HostFunction::with_owner(&nests[number].name(number), entry, code.clone());
        (KernelSpec::host(function), LaunchDims::new(grid))
    });
    Ok(kernels.collect())
}
