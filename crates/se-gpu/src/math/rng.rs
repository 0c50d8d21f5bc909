//! Random numbers from our own kernel.

use se_core::rng::{Rng, RngCall};
use se_core::{Args, Executor, ModuleSpec, Result, Sink};

use super::Held;

/// The kernel's source, for both vendors.
pub const SOURCE: &str = include_str!("rng.cu");

/// Loads the provider on `executor`.
///
/// # Safety
///
/// `code` is [`SOURCE`], or was compiled from it.
pub unsafe fn open(executor: &Executor, code: &ModuleSpec) -> Result<Box<dyn Rng>> {
    // SAFETY: the caller's promise.
    let [kernel] = unsafe { Held::load(executor, code, ["se_philox"]) }?;
    Ok(Box::new(Provider(kernel)))
}

struct Provider(Held);

impl Rng for Provider {
    fn generate(&self, sink: &Sink, call: RngCall<'_>) -> Result<()> {
        let RngCall { state, distribution, output, .. } = call;
        let (words, mut args) = (output.len() / 4, Args::new());
        args.push(state).scalar(distribution as u32).write(output).scalar(words);
        // SAFETY: the kernel writes that many words, and the output is aligned for them.
        unsafe { self.0.launch_over(sink, words.div_ceil(4), &args) }
    }
}
