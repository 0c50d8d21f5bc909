//! Graphs: building and capturing them, and updating and launching their executable form.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use super::stream::{Command, Point, Work};
use super::{Driver, End, Handle, Launch, bad_handle, new_handle};
use crate::error::{Code, Result, require};
use crate::{Rule, Vendor};

/// `CU_STREAM_CAPTURE_MODE_THREAD_LOCAL` and `hipStreamCaptureModeThreadLocal`.
const THREAD_LOCAL: u32 = 1;

/// A node as the caller gives it.
pub(crate) enum NodeParams {
    /// Its stream is not used.
    Launch(Launch),
    Copy {
        to: End,
        from: End,
        bytes: usize,
    },
    Fill {
        address: usize,
        value: u32,
        size: usize,
        count: usize,
    },
    Child(Handle),
}

#[derive(Clone)]
pub(super) enum Task {
    Command(Arc<Command>),
    Child(Arc<Program>),
    Conditional { condition: Handle, is_loop: bool, bodies: std::ops::Range<usize> },
}

#[derive(Clone)]
pub(super) struct Node {
    pub task: Task,
    /// How many nodes of its body it follows, and which follow it.
    pub waits: usize,
    pub followers: Vec<usize>,
}

/// A graph's contents. Copies share it until one is changed, so a change never reaches a launch.
#[derive(Clone)]
pub(super) struct Program {
    /// The graph itself, then the bodies of its conditional nodes at any depth.
    pub bodies: Vec<Vec<Node>>,
    /// Each node's body and position.
    places: BTreeMap<Handle, (usize, usize)>,
}

pub(super) struct Graph {
    pub device: usize,
    program: Arc<Program>,
    /// The conditions that no node has yet, each with the body that it was made for.
    unused: BTreeMap<Handle, usize>,
    /// The handles of each conditional node's bodies, where the caller can read them.
    body_handles: Vec<Box<[Handle]>>,
}

pub(super) struct Exec {
    pub device: usize,
    graph: Handle,
    program: Arc<Program>,
    last_launch: Option<Point>,
}

pub(super) struct Capture {
    thread: ThreadId,
    /// `None` once a call has invalidated it.
    commands: Option<Vec<Command>>,
}

impl Program {
    fn new() -> Self {
        Self { bodies: vec![Vec::new()], places: BTreeMap::new() }
    }

    fn add(&mut self, body: usize, after: &[Handle], task: Task) -> Result<Handle> {
        let position_of = |node: &Handle| match self.places.get(node) {
            Some(&(owner, position)) if owner == body => Ok(position),
            _ => Err(bad_handle("node of this graph", *node)),
        };
        let earlier = after.iter().map(position_of).collect::<Result<BTreeSet<_>>>()?;
        require(earlier.len() == after.len(), Code::INVALID_VALUE)?;
        let (nodes, handle) = (&mut self.bodies[body], new_handle());
        let position = nodes.len();
        earlier.iter().for_each(|&node| nodes[node].followers.push(position));
        nodes.push(Node { task, waits: earlier.len(), followers: Vec::new() });
        self.places.insert(handle, (body, position));
        Ok(handle)
    }

    fn task(&mut self, node: Handle) -> Result<&mut Task> {
        let &(body, position) = self.places.get(&node).ok_or_else(|| bad_handle("node", node))?;
        Ok(&mut self.bodies[body][position].task)
    }

    fn find_uses(&self, uses: &mut BTreeSet<usize>) {
        for node in self.bodies.iter().flatten() {
            match &node.task {
                Task::Command(command) => uses.extend(&command.uses),
                Task::Child(child) => child.find_uses(uses),
                Task::Conditional { .. } => {}
            }
        }
    }
}

impl Task {
    /// Whether an executable graph can change this into `new`.
    fn can_become(&self, new: &Self) -> bool {
        match (self, new) {
            (Self::Command(old), Self::Command(new)) => match (&old.work, &new.work) {
                (Work::Launch(_), Work::Launch(_)) => true,
                (Work::Transfer(old), Work::Transfer(new)) => old.can_become(new),
                _ => false,
            },
            (Self::Child(old), Self::Child(new)) => {
                let (old, new) = (&old.bodies[0], &new.bodies[0]);
                let fits = |(a, b): (&Node, &Node)| {
                    a.followers == b.followers && a.task.can_become(&b.task)
                };
                old.len() == new.len() && old.iter().zip(new).all(fits)
            }
            _ => false,
        }
    }
}

impl Driver {
    pub fn create_graph(&mut self, flags: u32) -> Result<Handle> {
        require(flags == 0, Code::INVALID_VALUE)?;
        self.keep_graph(Program::new())
    }

    fn keep_graph(&mut self, program: Program) -> Result<Handle> {
        let (device, handle, program) = (self.current_healthy()?, new_handle(), Arc::new(program));
        let graph = Graph { device, program, unused: BTreeMap::new(), body_handles: Vec::new() };
        self.graphs.insert(handle, graph);
        Ok(handle)
    }

    /// A body belongs to its node, and cannot be destroyed.
    pub fn destroy_graph(&mut self, handle: Handle) -> Result {
        let graph = self.graphs.remove(&handle).ok_or_else(|| bad_handle("graph", handle))?;
        graph.body_handles.iter().flatten().for_each(|body| _ = self.bodies.remove(body));
        Ok(())
    }

    /// The outermost graph of a graph or body, and which of its bodies that is.
    fn graph(&mut self, handle: Handle) -> Result<(&mut Graph, usize)> {
        let (outermost, body) = self.bodies.get(&handle).copied().unwrap_or((handle, 0));
        let device = self.graphs.get(&outermost).ok_or_else(|| bad_handle("graph", handle))?.device;
        self.require_current(device, "graph")?;
        self.healthy(device)?;
        Ok((self.graphs.get_mut(&outermost).ok_or(Code::INVALID_HANDLE)?, body))
    }

    fn check_node(&mut self, params: NodeParams) -> Result<Task> {
        let device = self.current_healthy()?;
        let command = match params {
            NodeParams::Launch(launch) => self.check_launch(device, &launch)?,
            NodeParams::Copy { to, from, bytes } => {
                require(bytes > 0, Code::INVALID_VALUE)?;
                let (command, is_pageable) = self.check_copy(device, to, from, bytes, 1)?;
                return refuse_pageable(is_pageable).map(|()| Task::Command(Arc::new(command)));
            }
            NodeParams::Fill { address, value, size, count } => {
                require(count > 0 && [1, 2, 4].contains(&size), Code::INVALID_VALUE)?;
                self.check_fill(device, address, value, size, count)?
            }
            NodeParams::Child(child) => {
                let (graph, body) = self.graph(child)?;
                require(body == 0 && graph.program.bodies.len() == 1, Code::NOT_SUPPORTED)?;
                return Ok(Task::Child(Arc::clone(&graph.program)));
            }
        };
        Ok(Task::Command(Arc::new(command)))
    }

    pub fn add_node(
        &mut self,
        graph: Handle,
        after: &[Handle],
        params: NodeParams,
    ) -> Result<Handle> {
        let task = self.check_node(params)?;
        let (graph, body) = self.graph(graph)?;
        Arc::make_mut(&mut graph.program).add(body, after, task)
    }

    /// Checks a cluster's shape against a kernel node. A cluster changes nothing else here.
    pub fn set_node_cluster(&mut self, node: Handle, cluster: [u32; 3]) -> Result {
        let task = self.graphs.values().find_map(|Graph { program, .. }| {
            program.places.get(&node).map(|&(body, position)| &program.bodies[body][position].task)
        });
        match task.ok_or_else(|| bad_handle("node", node))? {
            Task::Command(command) if let Work::Launch(job) = &command.work => {
                job.check_cluster(cluster)
            }
            _ => Err(Code::INVALID_VALUE),
        }
    }

    pub fn create_condition(&mut self, graph: Handle, context: Handle) -> Result<Handle> {
        self.require_current(self.context(context)?, "context")?;
        let ((graph, body), condition) = (self.graph(graph)?, new_handle());
        graph.unused.insert(condition, body);
        Ok(condition)
    }

    /// Gives the node, and the address of its `count` bodies' handles.
    pub fn add_conditional(
        &mut self,
        handle: Handle,
        after: &[Handle],
        condition: Handle,
        is_loop: bool,
        count: usize,
    ) -> Result<(Handle, usize)> {
        require(count == 1 || (count > 1 && !is_loop), Code::INVALID_VALUE)?;
        let outermost = self.bodies.get(&handle).map_or(handle, |&(outermost, _)| outermost);
        let (graph, body) = self.graph(handle)?;
        if graph.unused.remove(&condition).is_none_or(|owner| owner != body && owner != 0) {
            return Err(bad_handle("unused condition of this graph", condition));
        }
        let program = Arc::make_mut(&mut graph.program);
        let bodies = program.bodies.len()..program.bodies.len() + count;
        let task = Task::Conditional { condition, is_loop, bodies: bodies.clone() };
        let node = program.add(body, after, task)?;
        program.bodies.resize_with(bodies.end, Vec::new);
        let handles: Box<[_]> = bodies.clone().map(|_| new_handle()).collect();
        graph.body_handles.push(handles.clone());
        let address = graph.body_handles.last().map_or(0, |kept| kept.as_ptr() as usize);
        self.bodies.extend(handles.into_iter().zip(bodies.map(|body| (outermost, body))));
        Ok((node, address))
    }

    pub fn instantiate(&mut self, handle: Handle, flags: u64) -> Result<Handle> {
        require(flags == 0, Code::NOT_SUPPORTED)?;
        let (graph, body) = self.graph(handle)?;
        require(body == 0 && graph.unused.is_empty(), Code::INVALID_VALUE)?;
        let (device, program, exec) = (graph.device, Arc::clone(&graph.program), new_handle());
        if self.vendor == Vendor::Hip {
            check_for_hip(&program.bodies[0]);
        }
        // A graph with conditional nodes has one executable form at a time.
        let is_second = || self.execs.values().any(|exec| exec.graph == handle);
        require(program.bodies.len() == 1 || !is_second(), Code::NOT_SUPPORTED)?;
        self.execs.insert(exec, Exec { device, graph: handle, program, last_launch: None });
        Ok(exec)
    }

    fn exec(&mut self, handle: Handle) -> Result<&mut Exec> {
        let device =
            self.execs.get(&handle).ok_or_else(|| bad_handle("executable graph", handle))?.device;
        self.require_current(device, "graph")?;
        self.execs.get_mut(&handle).ok_or(Code::INVALID_HANDLE)
    }

    /// CUDA lets unfinished launches go on. HIP does not say that it does.
    pub fn destroy_exec(&mut self, handle: Handle) -> Result {
        let Exec { device, last_launch, .. } = *self.exec(handle)?;
        self.execs.remove(&handle);
        let is_running = last_launch.is_some_and(|point| !self.reached(point));
        if self.vendor == Vendor::Hip && is_running && self.healthy(device).is_ok() {
            Rule::InUse.report("the executable graph has an unfinished launch");
        }
        Ok(())
    }

    pub fn update_node(&mut self, exec: Handle, node: Handle, params: NodeParams) -> Result {
        let (new, graph) = (self.check_node(params)?, self.exec(exec)?.graph);
        self.graph(graph)?;
        let old = Arc::make_mut(&mut self.exec(exec)?.program).task(node)?;
        require(old.can_become(&new), Code::INVALID_VALUE)?;
        *old = new;
        Ok(())
    }

    pub fn launch_graph(&mut self, handle: Handle, stream: Handle) -> Result {
        self.admit(stream)?;
        let Exec { program, last_launch, .. } = self.exec(handle)?;
        let (program, last_launch, mut uses) = (Arc::clone(program), *last_launch, BTreeSet::new());
        program.find_uses(&mut uses);
        let is_live = |key: &&usize| {
            self.regions.contains_key(key)
                || self.modules.contains_key(key)
                || self.objects.contains_key(key)
        };
        if let Some(gone) = uses.iter().find(|key| !is_live(key)) {
            let message = format!("a node uses {gone:#x}, which was released");
            return Err(Rule::BadAddress.refuse(Code::INVALID_VALUE, message));
        }
        if let Some(last) = last_launch.filter(|&last| last.stream != stream && !self.reached(last))
        {
            if self.vendor == Vendor::Cuda {
                self.push(stream, Command { work: Work::Wait(last), uses: Vec::new() })?;
            } else if self.stream(stream)?.after.get(&last.stream).is_none_or(|&n| n < last.count) {
                Rule::Race.report("the stream does not wait for the graph's launch on another");
            }
        }
        self.push(
            stream,
            Command { work: Work::Graph(program), uses: uses.into_iter().collect() },
        )?;
        self.exec(handle)?.last_launch = Some(self.tail(stream)?);
        Ok(())
    }

    pub fn begin_capture(&mut self, handle: Handle, mode: u32) -> Result {
        self.admit(handle)?;
        if mode != THREAD_LOCAL {
            Rule::Trap
                .report("a capture that is not thread-local restricts other threads, or none");
        }
        require(!self.captures.contains_key(&handle), Code::ILLEGAL_STATE)?;
        let capture = Capture { thread: thread::current().id(), commands: Some(Vec::new()) };
        self.captures.insert(handle, capture);
        Ok(())
    }

    pub fn end_capture(&mut self, handle: Handle) -> Result<Handle> {
        self.stream(handle)?;
        let Capture { thread, commands } =
            self.captures.remove(&handle).ok_or(Code::ILLEGAL_STATE)?;
        require(thread == thread::current().id(), Code::CAPTURE_WRONG_THREAD)?;
        let (mut program, mut last) = (Program::new(), None);
        for command in commands.ok_or(Code::CAPTURE_INVALIDATED)? {
            last = Some(program.add(0, last.as_slice(), Task::Command(Arc::new(command)))?);
        }
        self.keep_graph(program)
    }

    /// Refuses a call that a capture by this thread forbids, and invalidates the capture.
    pub(super) fn forbid_in_capture(&mut self) -> Result {
        let mut captures = self.captures.values_mut();
        let Some(capture) = captures.find(|capture| capture.thread == thread::current().id())
        else {
            return Ok(());
        };
        capture.commands = None;
        Err(Rule::Trap.refuse(Code::CAPTURE_UNSUPPORTED, "this thread is capturing a stream"))
    }
}

impl Capture {
    pub fn add(&mut self, command: Command) -> Result {
        let commands = self.commands.as_mut().ok_or(Code::CAPTURE_INVALIDATED)?;
        require(matches!(command.work, Work::Launch(_) | Work::Transfer(_)), Code::NOT_SUPPORTED)?;
        commands.push(command);
        Ok(())
    }
}

/// HIP loses edges between the streams that it spreads branches over, and recurses along a chain.
fn check_for_hip(nodes: &[Node]) {
    const FRAME: usize = 128;
    if (1..).zip(nodes).any(|(next, node)| next < nodes.len() && node.followers != [next]) {
        Rule::Trap.report("the graph is not one chain");
    }
    let (mut attributes, mut stack) = (std::mem::MaybeUninit::uninit(), usize::MAX);
    // SAFETY: the attributes are read and destroyed only if the first call has made them.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstacksize(attributes.as_ptr(), &mut stack);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    if nodes.len() * FRAME > stack {
        Rule::Trap.report(format!("{} nodes overflow a stack of {stack} bytes", nodes.len()));
    }
}

/// A graph reads such memory when it runs, and cannot stage it.
pub(super) fn refuse_pageable(is_pageable: bool) -> Result {
    if is_pageable {
        return Err(Rule::BadAddress.refuse(Code::INVALID_VALUE, "a graph copies pageable memory"));
    }
    Ok(())
}
