//! Recording a schedule, and giving each node memory for as long as it is live.
//!
//! The recorder lays out one scratch arena: a placeholder takes a range, and gives it back when it is
//! dropped. So planning is holding each for the right time, and choosing what to compute in place.

use std::rc::Rc;

use se_core::{Args, Buffer, Kernel, LaunchDims, Recorder, Result, View, ViewMut};
use se_transfer::{Infeed, Outfeed};

use crate::graph::{Id, Node, Op};
use crate::nest::Nest;
use crate::schedule::{Schedule, Step};

pub type Placeholder = Rc<Buffer<u8>>;

/// What is the same for a program's graphs at every depth.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub recorder: &'a Recorder,
    pub nests: &'a [Rc<Nest>],
    pub kernels: &'a [(Kernel, LaunchDims)],
}

/// A placeholder as one graph sees it. Each live node in it holds a reference.
struct Memory {
    buffer: Placeholder,
    owner: Owner,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// It may only be read.
    Caller,
    /// It is scratch memory.
    Graph,
    /// A result must end up in it, and [`Frame::targets`] holds one more reference.
    Result,
}

/// The recording of one graph.
struct Frame<'a> {
    program: Program<'a>,
    schedule: &'a Schedule,
    memory: Vec<Option<Rc<Memory>>>,
    /// Where each result must end up.
    targets: Vec<Rc<Memory>>,
    /// The result that each node is, or could become in place.
    wishes: Vec<Option<usize>>,
    /// The step being recorded.
    time: usize,
}

fn writable(buffer: &Buffer<u8>) -> ViewMut<'_, u8> {
    // SAFETY: a frame writes only memory that no live node still needs.
    unsafe { buffer.view().assume_mut() }
}

impl Program<'_> {
    /// Records `schedule`. A parameter may be in the memory of a result, and is then overwritten.
    pub fn record(
        self,
        schedule: &Schedule,
        parameters: &[Placeholder],
        results: &[Placeholder],
    ) -> Result<()> {
        let memory =
            |buffer: &Placeholder, owner| Rc::new(Memory { buffer: buffer.clone(), owner });
        let (targets, len) =
            (results.iter().map(|it| memory(it, Owner::Result)), schedule.graph.nodes.len());
        let (targets, wishes) = (targets.collect(), wishes(schedule));
        let mut frame =
            Frame { program: self, schedule, memory: vec![None; len], targets, wishes, time: 0 };
        let targets = frame.targets.iter().map(|target| (Rc::as_ptr(&target.buffer), target));
        let targets: rustc_hash::FxHashMap<_, _> = targets.collect();
        for (id, buffer) in
            parameters.iter().enumerate().filter(|it| schedule.last_uses[it.0].is_some())
        {
            let target = targets.get(&Rc::as_ptr(buffer)).copied().cloned();
            frame.memory[id] = Some(target.unwrap_or_else(|| memory(buffer, Owner::Caller)));
        }
        for step in &schedule.steps {
            frame.step(step)?;
            let used = step.reads.iter().chain(&step.writes);
            used.filter(|&&id| schedule.last_uses[id] == Some(frame.time))
                .for_each(|&id| frame.memory[id] = None);
            frame.time += 1;
        }
        frame.finish()
    }
}

/// Follows each result back through the updates and loops that make it.
fn wishes(Schedule { graph, steps, last_uses }: &Schedule) -> Vec<Option<usize>> {
    let mut wishes = vec![None; graph.nodes.len()];
    graph.results.iter().enumerate().rev().for_each(|(result, &id)| wishes[id] = Some(result));
    for (time, Step { node, .. }) in steps.iter().enumerate().rev() {
        if let Node { op: Op::Update(_) | Op::While(_), inputs, .. } = &graph.nodes[*node] {
            for (&input, output) in inputs.iter().zip(graph.outputs(*node)) {
                if last_uses[input] == Some(time) {
                    wishes[input] = wishes[input].or(wishes[output]);
                }
            }
        }
    }
    wishes
}

impl<'a> Frame<'a> {
    fn node(&self, id: Id) -> &'a Node {
        &self.schedule.graph.nodes[id]
    }

    fn buffer(&self, id: Id) -> &Placeholder {
        &self.memory[id].as_ref().expect("a node is written before it is used").buffer
    }

    fn buffers(&self, ids: &[Id]) -> Vec<Placeholder> {
        ids.iter().map(|&id| self.buffer(id).clone()).collect()
    }

    fn views(&self, ids: &[Id]) -> Vec<View<'_, u8>> {
        ids.iter().map(|&id| self.buffer(id).view()).collect()
    }

    fn scratch(&self, bytes: usize) -> Result<Placeholder> {
        // SAFETY: the step that is given it writes all of it, or else the updates that follow do.
        unsafe { self.program.recorder.uninit(bytes) }.map(Rc::new)
    }

    fn copy(&self, from: &Placeholder, to: &Placeholder) -> Result<()> {
        if Rc::ptr_eq(from, to) {
            Ok(())
        } else {
            self.program.recorder.copy(&**from, writable(to))
        }
    }

    /// The memory of `id`, if nothing needs its contents after this step.
    fn spent(&self, id: Id) -> Option<&Rc<Memory>> {
        let memory = self.memory[id].as_ref().filter(|memory| memory.owner != Owner::Caller)?;
        let nodes = Rc::strong_count(memory) - usize::from(memory.owner == Owner::Result);
        (nodes == 1 && self.schedule.last_uses[id] == Some(self.time)).then_some(memory)
    }

    /// Finds memory for `id`, which this step could write over any of `donors`.
    fn place(&mut self, id: Id, donors: impl Iterator<Item = Id> + Clone) -> Result<()> {
        let bytes = self.node(id).bytes();
        let mut spent =
            donors.filter_map(|it| self.spent(it)).filter(|it| it.buffer.len() == bytes);
        let wish = self.wishes[id].map(|result| &self.targets[result]).filter(|&target| {
            Rc::strong_count(target) == 1 || spent.clone().any(|memory| Rc::ptr_eq(memory, target))
        });
        self.memory[id] = Some(match wish.or_else(|| spent.find(|it| it.owner == Owner::Graph)) {
            Some(memory) => memory.clone(),
            None => Rc::new(Memory { buffer: self.scratch(bytes)?, owner: Owner::Graph }),
        });
        Ok(())
    }

    /// Finds memory for `id` that starts with the contents of `first`. `is_read` says that the step
    /// also needs those to stay as they are.
    fn continue_from(&mut self, id: Id, first: Id, is_read: bool) -> Result<()> {
        if let Some(memory) = self.spent(first).filter(|_| !is_read) {
            self.memory[id] = Some(memory.clone());
            return Ok(());
        }
        self.place(id, [].into_iter())?;
        self.copy(self.buffer(first), self.buffer(id))
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        let (recorder, Step { reads, writes, .. }) = (self.program.recorder, step);
        if let Some((number, arguments)) = &step.kernel {
            return self.launch(step, *number, arguments);
        }
        match &self.node(step.node).op {
            Op::Data(bytes) => {
                let buffer = recorder.constant(recorder.executor().upload(bytes)?)?.into();
                self.memory[step.node] = Some(Rc::new(Memory { buffer, owner: Owner::Caller }));
                Ok(())
            }
            Op::While(_) => self.repeat(step),
            Op::Case(_) => self.branch(step),
            op => {
                writes.iter().try_for_each(|&id| self.place(id, [].into_iter()))?;
                let mut outputs = writes.iter().map(|&id| writable(self.buffer(id)));
                match op {
                    Op::Infeed(shape) => Infeed::of(recorder.executor())?.receive_into_arrays(
                        recorder,
                        shape,
                        &mut Vec::from_iter(outputs),
                    ),
                    Op::Outfeed(shape) => Outfeed::of(recorder.executor())?.send_arrays(
                        recorder,
                        shape,
                        &self.views(reads),
                    ),
                    Op::Splat(0) => outputs.try_for_each(|out| recorder.fill(out, 0)),
                    Op::Splat(bits) => {
                        outputs.try_for_each(|out| recorder.fill(out.cast()?, *bits as u32))
                    }
                    Op::Library(call) => {
                        outputs.try_for_each(|out| call.record(recorder, &self.views(reads), out))
                    }
                    _ => unreachable!("everything else is a kernel"),
                }
            }
        }
    }

    fn launch(&mut self, step: &Step, number: usize, arguments: &[Id]) -> Result<()> {
        let (nest, root) = (&self.program.nests[number], self.node(step.node));
        let is_written = |&argument: &usize| nest.arguments[argument].is_written;
        let (written, read): (Vec<_>, Vec<_>) = (0..arguments.len()).partition(is_written);
        for output in written {
            let id = arguments[output];
            if id != step.node || !matches!(root.op, Op::Update(_)) {
                let base = matches!(root.op, Op::Update(_)).then(|| root.inputs[0]);
                let donors = read.iter().filter(|&&input| nest.can_overwrite(input, output));
                self.place(
                    id,
                    donors.map(|&input| arguments[input]).filter(|&it| Some(it) != base),
                )?;
            } else if self.node(root.inputs[0]).op == Op::Undefined {
                self.place(id, [].into_iter())?;
            } else {
                self.continue_from(id, root.inputs[0], arguments.contains(&root.inputs[0]))?;
            }
        }
        let mut args = Args::new();
        for (argument, &id) in nest.arguments.iter().zip(arguments) {
            let buffer = &**self.buffer(id);
            _ = if argument.is_written { args.write_shared(buffer) } else { args.read(buffer) };
        }
        let (kernel, dims) = &self.program.kernels[number];
        // SAFETY: the kernel was made for these nodes, and lowering keeps every index within them.
        unsafe { self.program.recorder.launch_dynamic(kernel, *dims, &args) }
    }

    fn repeat(&mut self, Step { reads, writes, bodies, .. }: &Step) -> Result<()> {
        let is_carried = |&place: &usize| place == 0 || bodies[0].graph.results[place] != place;
        let (carried, constant): (Vec<_>, Vec<_>) = (0..reads.len()).partition(is_carried);
        // These go first, so that nothing else takes their memory.
        for place in constant {
            self.memory[writes[place]] = self.memory[reads[place]].clone();
        }
        for place in carried {
            self.continue_from(writes[place], reads[place], false)?;
        }
        let state = self.buffers(writes);
        let body = |_| self.program.record(&bodies[0], &state, &state);
        self.program.recorder.repeat_while(writable(&state[0]), body)
    }

    fn branch(&mut self, Step { reads, writes, bodies, .. }: &Step) -> Result<()> {
        for &id in writes {
            self.place(id, reads[1..].iter().copied())?;
        }
        let (inputs, outputs) = (self.buffers(reads), self.buffers(writes));
        let mut rest = &inputs[1..];
        self.program.recorder.case(inputs[0].view().cast()?, bodies.len(), |branch| {
            let parameters;
            (parameters, rest) = rest.split_at(bodies[branch].graph.parameters);
            self.program.record(&bodies[branch], parameters, &outputs)
        })
    }

    /// Copies the results that are not yet in their places.
    fn finish(self) -> Result<()> {
        let mut moves = Vec::new();
        for (&id, target) in self.schedule.graph.results.iter().zip(&self.targets) {
            let mut source = self.buffer(id).clone();
            if Rc::ptr_eq(&source, &target.buffer) {
                continue;
            }
            // One that is in another's place might be overwritten before its turn.
            if self.memory[id].as_ref().is_some_and(|memory| memory.owner == Owner::Result) {
                source = self.scratch(source.len())?;
                self.copy(self.buffer(id), &source)?;
            }
            moves.push((source, &target.buffer));
        }
        moves.iter().try_for_each(|(source, target)| self.copy(source, target))
    }
}
