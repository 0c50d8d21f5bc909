//! Command buffers as native graphs.
//!
//! Planning lays steps out as an [`Outline`] of nodes. Addresses come only with the first replay, which
//! builds the driver's graph. A later one updates the nodes whose cells have changed, and builds the graph
//! anew if the driver refuses.

mod instance;
mod outline;

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use se_core::backend::{KernelOptions, LoadedModule, Plan, Planner, Step};
use se_core::{Result, error};

use self::instance::Instance;
use self::outline::Outline;
use super::device::GpuDevice;
use super::gpu::Gpu;
use super::module::{Kernel, Module};
use super::routine::Routine;
use super::stream::Kept;
use crate::driver::{Context, FunctionHandle, StreamHandle};

/// The loaded kernel that sets conditions.
pub struct Chooser {
    function: FunctionHandle,
    _module: Module,
}

impl GpuDevice {
    /// Loading can wait for the device, so it is done once, and not under a stream's lock.
    fn chooser(&self) -> Result<Arc<Chooser>> {
        let mut loaded = self.chooser.lock();
        if let Some(chooser) = &*loaded {
            return Ok(chooser.clone());
        }
        let conditionals = self.gpu.conditionals();
        let bytes =
            conditionals.ok_or_else(|| error!(Unsupported, "no conditional nodes"))?.chooser();
        // SAFETY: the code is ours.
        let module = unsafe { Module::load(&self.gpu, bytes, None) }?;
        let kernel: Box<dyn Any> = module.function("se_choose", &KernelOptions::default())?;
        let function = kernel.downcast::<Kernel>().expect("a module gives kernels").handle();
        Ok(loaded.insert(Arc::new(Chooser { function, _module: module })).clone())
    }
}

impl Planner for GpuDevice {
    fn can_plan(&self, step: &Step) -> bool {
        step.bodies().is_empty() || self.gpu.conditionals().is_some()
    }

    fn plan(&self, steps: &[Step]) -> Result<Box<dyn Plan>> {
        let has_choices = steps.iter().any(|step| !step.bodies().is_empty());
        let chooser = has_choices.then(|| self.chooser()).transpose()?;
        let is_exclusive = steps.iter().any(is_exclusive);
        let outline = Outline::new(steps, chooser, self.gpu.can_branch() && !is_exclusive);
        Ok(Box::new(GpuPlan(Arc::new(Shared {
            instance: Mutex::new(None),
            spare_table: Mutex::default(),
            gpu: self.gpu.clone(),
            outline,
            is_exclusive,
        }))))
    }
}

/// Whether it is an exclusive routine, or has one in its bodies.
fn is_exclusive(step: &Step) -> bool {
    let Step::Launch(launch) = step else {
        return step.bodies().iter().flatten().any(is_exclusive);
    };
    let routine = (launch.function() as &dyn Any).downcast_ref::<Routine>();
    routine.is_some_and(|routine| routine.body().is_exclusive)
}

struct GpuPlan(Arc<Shared>);

impl Plan for GpuPlan {}

struct Shared {
    /// First, so that it is destroyed before the outline's modules are unloaded.
    instance: Mutex<Option<Instance>>,
    spare_table: Mutex<Vec<u64>>,
    gpu: Arc<Gpu>,
    outline: Outline,
    is_exclusive: bool,
}

/// One submission of a plan, in a form that can wait on the host.
pub struct Replay {
    plan: Arc<Shared>,
    table: Vec<u64>,
}

impl Replay {
    pub fn new(plan: &dyn Plan, table: &[u64]) -> Self {
        let GpuPlan(plan) = (plan as &dyn Any).downcast_ref().expect("the plan is this device's");
        let mut copy = std::mem::take(&mut *plan.spare_table.lock());
        copy.clear();
        copy.extend_from_slice(table);
        Self { plan: plan.clone(), table: copy }
    }

    pub fn is_exclusive(&self) -> bool {
        self.plan.is_exclusive
    }

    /// Brings the graph up to date and launches it. A graph that it replaces goes to `retire`, to be kept
    /// until the stream's earlier work is done, which includes that graph's last launch.
    ///
    /// # Safety
    ///
    /// The context is bound, `stream` is alive, and the core vouches for the replay.
    pub unsafe fn issue(
        &self,
        context: &dyn Context,
        stream: StreamHandle,
        retire: impl FnOnce(Kept),
    ) -> Result<()> {
        let (Shared { instance, gpu, outline, .. }, table) = (&*self.plan, &self.table);
        let mut instance = instance.lock();
        // SAFETY: the caller's promise, and the lock keeps the graph to this thread.
        unsafe {
            // Whatever stopped an update, building anew either gets round it or reports it.
            if let Some(stale) = instance.take_if(|built| !built.update(context, outline, table)) {
                retire(Arc::new(stale));
            }
            let built = match &mut *instance {
                Some(built) => built,
                vacant => vacant.insert(Instance::build(gpu, outline, table)?),
            };
            context.launch_graph(stream, built.exec())
        }
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        *self.plan.spare_table.lock() = std::mem::take(&mut self.table);
    }
}
