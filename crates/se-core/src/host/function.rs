//! Host functions, and the loop that calls one for a range of groups.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::call_list::{Call, FIRST_GROUP};
use super::{CallFrame, KernelArg, KernelFn};
use crate::backend::{KernelOptions, Owner};
use crate::callback::{as_user_work, guarded, work_failed};
use crate::{Dim3, Error, Result};

/// A range of a grid's groups, in the order of their indices: x varies fastest.
pub(super) struct Groups<'a> {
    pub grid: &'a Dim3,
    indices: Range<usize>,
    /// The group being run, which names it if it fails or panics.
    current: &'a Cell<Dim3>,
}

impl Groups<'_> {
    /// Calls `group` with each index until it fails. The inner loop stores only x.
    #[inline(always)]
    pub fn try_for_each<E>(
        &self,
        mut group: impl FnMut(Dim3, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let (Dim3 { x: width, y: height, .. }, Range { start: mut index, end }) =
            (*self.grid, self.indices.clone());
        let mut id = if index < width {
            Dim3::new(index, 0, 0)
        } else {
            Dim3::new(index % width, index / width % height, index / width / height)
        };
        while index < end {
            self.current.set(id);
            for x in id.x..width.min(id.x + (end - index)) {
                // SAFETY: the cell is this thread's, and nothing holds a reference into it.
                unsafe { (*self.current.as_ptr()).x = x };
                group(Dim3 { x, ..id }, index)?;
                index += 1;
            }
            id = if id.y + 1 < height {
                Dim3::new(0, id.y + 1, id.z)
            } else {
                Dim3::new(0, 0, id.z + 1)
            };
        }
        Ok(())
    }
}

/// A Rust closure together with its loop over groups.
pub(super) trait Closure: Send + Sync {
    /// # Safety
    ///
    /// `args` were made for this closure's signature and this grid, and no group is run twice at once.
    unsafe fn run(&self, groups: &Groups<'_>, args: &[KernelArg]) -> anyhow::Result<()>;
}

struct Untyped<F>(F);

impl<F: Fn(Dim3, &[KernelArg]) -> anyhow::Result<()> + Send + Sync> Closure for Untyped<F> {
    unsafe fn run(&self, groups: &Groups<'_>, args: &[KernelArg]) -> anyhow::Result<()> {
        groups.try_for_each(|id, _| self.0(id, args))
    }
}

#[derive(Clone)]
enum Body {
    Foreign { entry: KernelFn, _owner: Option<Owner> },
    Rust(Arc<dyn Closure>),
}

/// A function with the [host kernel ABI](super), and whatever keeps its code alive.
///
/// Load it with [`KernelSpec::host`](crate::KernelSpec::host) to launch it on streams, or call it here.
///
/// ```
/// use se_core::host::{CallFrame, HostFunction, KernelStatus};
///
/// unsafe extern "C" fn iota(frame: *const CallFrame) -> KernelStatus {
///     // SAFETY: the caller passes one `usize` for each group.
///     unsafe {
///         let x = (*(*frame).id).x;
///         (*(*frame).args).data.cast::<usize>().add(x).write(x);
///     }
///     std::ptr::null()
/// }
///
/// let mut values = [0usize; 3];
/// // SAFETY: three groups write three elements.
/// unsafe { HostFunction::new("iota", iota).call(3, &[values.as_mut_slice().into()])? };
/// assert_eq!(values, [0, 1, 2]);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone)]
pub struct HostFunction {
    body: Body,
    flush_denormals: bool,
    name: Arc<str>,
}

impl HostFunction {
    /// A function whose code is never unloaded.
    pub fn new(name: &str, entry: KernelFn) -> Self {
        Self {
            body: Body::Foreign { entry, _owner: None },
            flush_denormals: false,
            name: name.into(),
        }
    }

    /// A function whose code lives as long as `owner`, such as a JIT's module. The owner is dropped
    /// when no handle or unfinished launch needs it.
    pub fn with_owner(name: &str, entry: KernelFn, owner: impl Send + Sync + 'static) -> Self {
        Self {
            body: Body::Foreign { entry, _owner: Some(Arc::new(owner)) },
            ..Self::new(name, entry)
        }
    }

    /// A closure that gets each group's coordinates and the raw arguments. Unlike a C function it can
    /// own data, and its error or panic reaches the stream with its message.
    pub fn from_fn(
        name: &str,
        body: impl Fn(Dim3, &[KernelArg]) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::from_closure(name, Arc::new(Untyped(body)))
    }

    pub(super) fn from_closure(name: &str, closure: Arc<dyn Closure>) -> Self {
        Self { body: Body::Rust(closure), flush_denormals: false, name: name.into() }
    }

    /// Runs it with denormals flushed to zero. It must not be Rust code.
    #[must_use]
    pub fn flush_denormals(self, flush: bool) -> Self {
        Self { flush_denormals: flush, ..self }
    }

    /// This function with the name and mode of `options`.
    #[must_use]
    pub fn configured(&self, options: &KernelOptions) -> Self {
        Self { name: options.name.as_str().into(), ..self.clone() }
            .flush_denormals(options.flush_denormals)
    }

    /// The name that errors give it.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn flushes_denormals(&self) -> bool {
        self.flush_denormals
    }

    /// Calls it on this thread, as the one group of its grid.
    ///
    /// # Safety
    ///
    /// As for [`call`](Self::call).
    #[inline]
    pub unsafe fn call_once(&self, args: &[KernelArg]) -> Result<()> {
        let Some(entry) = self.entry() else {
            // SAFETY: the caller's promise.
            return unsafe { self.call_groups(&Dim3::ONE, 0..1, args) };
        };
        let call = [Call::once(entry, args)];
        // SAFETY: the caller's promise. A C function cannot unwind.
        let failed = as_user_work(|| unsafe { Call::make(&call, self.flush_denormals) });
        failed.map_or(Ok(()), |_| Err(self.failed_once()))
    }

    /// `None` for a Rust closure.
    #[inline]
    pub(super) fn entry(&self) -> Option<KernelFn> {
        if let Body::Foreign { entry, .. } = self.body { Some(entry) } else { None }
    }

    #[cold]
    pub(super) fn failed_once(&self) -> Error {
        self.failure(FIRST_GROUP, returned_error())
    }

    #[cold]
    fn failure(&self, group: Dim3, cause: anyhow::Error) -> Error {
        work_failed(format_args!("kernel `{}` failed in group {group}", self.name), cause)
    }

    /// Calls it on this thread for each group of `grid`, and stops at the first that fails.
    ///
    /// # Safety
    ///
    /// The function is sound to call with this grid and these arguments, aligned as it expects.
    pub unsafe fn call(&self, grid: impl Into<Dim3>, args: &[KernelArg]) -> Result<()> {
        let grid = grid.into();
        // SAFETY: the caller's promise.
        unsafe { self.call_groups(&grid, 0..grid.groups()?, args) }
    }

    /// Calls it on this thread for the groups with these indices, where x varies fastest.
    ///
    /// # Safety
    ///
    /// As for [`call`](Self::call). The indices are within the grid, and no group is run twice at once.
    #[inline]
    pub unsafe fn call_groups(
        &self,
        grid: &Dim3,
        indices: Range<usize>,
        args: &[KernelArg],
    ) -> Result<()> {
        if indices.is_empty() {
            return Ok(());
        }
        let current = Cell::new(Dim3::new(0, 0, 0));
        let groups = Groups { grid, indices, current: &current };
        let frame = CallFrame {
            groups: grid,
            id: current.as_ptr(),
            arg_count: args.len(),
            args: args.as_ptr(),
        };
        let check = |status: super::KernelStatus| if status.is_null() { Ok(()) } else { Err(()) };
        // SAFETY: the caller's promise; the frame and all that it points at outlive the calls.
        let outcome = guarded(|| unsafe {
            match self.body {
                Body::Rust(ref closure) => return closure.run(&groups, args),
                Body::Foreign { entry, .. } if self.flush_denormals => {
                    let call = [Call { frame, entry }];
                    groups.try_for_each(|_, _| Call::make(&call, true).map_or(Ok(()), |_| Err(())))
                }
                Body::Foreign { entry, .. } => groups.try_for_each(|_, _| check(entry(&frame))),
            }
            .map_err(|()| returned_error())
        });
        outcome.map_err(|error| self.failure(current.get(), error))
    }
}

#[cold]
fn returned_error() -> anyhow::Error {
    anyhow::anyhow!("it returned an error")
}

impl fmt::Debug for HostFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostFunction(`{}`)", self.name)
    }
}
