//! The peers that a Rust programmer would write: a rayon pool, with or without a crossbeam channel of
//! boxed closures for each stream. They call the same functions as we do, and track nothing.

use std::hint::black_box;

use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, Sender, unbounded};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use se_platform::Dim3;
use se_platform::host::{CallFrame, KernelArg, KernelFn};

use super::kernels::Kernel;
use super::{Driver, Streams, Work};
use crate::measure::{Entrant, Subject, boxed};

const TALLY: usize = 1;

pub fn entrant(work: Work, inputs: &[Vec<u32>]) -> Entrant {
    let channels = match (work.kernel, work.kernel.buffers()) {
        (Kernel::Saxpy { .. }, _) => return ("par_iter", Inside::subject(work, inputs)),
        (_, 0) => Channels::<0>::subject(work, inputs),
        (_, 3) => Channels::<3>::subject(work, inputs),
        (_, 12) => Channels::<12>::subject(work, inputs),
        (_, 40) => Channels::<40>::subject(work, inputs),
        (_, buffers) => Err(anyhow!("there is no closure for {buffers} buffers")),
    };
    ("channel", channels)
}

/// Words on cache lines of their own, as our buffers are.
struct Aligned {
    arg: KernelArg,
    _storage: Vec<u32>,
}

impl Aligned {
    fn new(words: &[u32]) -> Self {
        const LINE: usize = 128;
        let mut storage = vec![0; words.len() + 2 * LINE / size_of::<u32>()];
        let start = storage.as_ptr().align_offset(LINE);
        let part = &mut storage[start..][..words.len()];
        part.copy_from_slice(words);
        Self { arg: part.into(), _storage: storage }
    }
}

/// One launch with `N` buffers.
#[derive(Clone, Copy)]
struct Call<const N: usize> {
    entry: KernelFn,
    grid: Dim3,
    args: [KernelArg; N],
}

impl<const N: usize> Call<N> {
    /// Call this inside the pool: entering it from outside costs many microseconds.
    ///
    /// # Safety
    ///
    /// The buffers are alive, and nothing else is using the output.
    unsafe fn run(&self) {
        let group = |x, y| {
            let (groups, id) = (&self.grid, &Dim3::new(x, y, 0));
            // SAFETY: the caller's promise, and each group runs once.
            unsafe {
                (self.entry)(&CallFrame { groups, id, arg_count: N, args: self.args.as_ptr() })
            };
        };
        match self.grid.to_array() {
            [1, 1, _] => group(0, 0),
            [width, 1, _] => (0..width).into_par_iter().for_each(|x| group(x, 0)),
            [width, height, _] => {
                (0..height).into_par_iter().for_each(|y| (0..width).for_each(|x| group(x, y)));
            }
        }
    }
}

/// The buffers, and the call for each output.
struct Memory<const N: usize> {
    kernel: Kernel,
    calls: Vec<Call<N>>,
    outputs: Vec<Aligned>,
    _inputs: Vec<Aligned>,
}

impl<const N: usize> Memory<N> {
    fn new(Work { kernel, pattern, .. }: Work, inputs: &[Vec<u32>]) -> Self {
        let inputs: Vec<_> = inputs.iter().map(|words| Aligned::new(words)).collect();
        let zeros = vec![0; kernel.output_len()];
        let outputs: Vec<_> = (0..pattern.outputs()).map(|_| Aligned::new(&zeros)).collect();
        let call = |output| Call {
            entry: black_box(kernel.entry::<TALLY>()),
            grid: kernel.grid().into(),
            args: std::array::from_fn(|index| inputs.get(index).unwrap_or(output).arg),
        };
        Self { kernel, calls: outputs.iter().map(call).collect(), outputs, _inputs: inputs }
    }

    /// # Safety
    ///
    /// No call is running.
    unsafe fn read(&self, output: usize) -> Vec<u32> {
        let (data, len) = (self.outputs[output].arg.data.cast(), self.kernel.output_len());
        // SAFETY: the words are initialised, and the caller promises that nothing writes them.
        let words = unsafe { std::slice::from_raw_parts(data, len) };
        self.kernel.tally::<TALLY>().unwrap_or_else(|| words.to_vec())
    }
}

/// A loop of `par_iter` inside the pool, with no queue at all.
struct Inside {
    pool: ThreadPool,
    memory: Memory<3>,
}

impl Inside {
    fn subject(work: Work, inputs: &[Vec<u32>]) -> Result<Box<dyn Subject>> {
        boxed(Self { pool: ThreadPoolBuilder::new().build()?, memory: Memory::new(work, inputs) })
    }
}

impl Subject for Inside {
    fn run(&mut self, count: usize) -> Result<()> {
        let call = &self.memory.calls[0];
        // SAFETY: the calls run one after another, while `self` is borrowed.
        self.pool.install(|| (0..count).for_each(|_| unsafe { call.run() }));
        Ok(())
    }

    fn check(&mut self, total: usize) -> Result<()> {
        // SAFETY: `run` leaves nothing running.
        self.memory.kernel.check(&unsafe { self.memory.read(0) }, total)
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// A signal from a stream. It is leaked, so that jobs can name it without a reference count.
type Signal = &'static (Sender<()>, Receiver<()>);

fn signal() -> Signal {
    Box::leak(Box::new(unbounded()))
}

/// A channel for each stream, drained by a thread of the pool.
struct Channels<const N: usize> {
    /// Each stream's jobs, and the signal that lets it pass a wait for another stream.
    streams: Vec<(Sender<Job>, Signal)>,
    done: Signal,
    memory: Memory<N>,
    _pool: ThreadPool,
}

impl<const N: usize> Channels<N> {
    fn subject(work: Work, inputs: &[Vec<u32>]) -> Result<Box<dyn Subject>> {
        let count = work.pattern.streams();
        // A stream holds its thread while it waits.
        let threads = count.max(std::thread::available_parallelism()?.get());
        let pool = ThreadPoolBuilder::new().num_threads(threads).build()?;
        let stream = |_| {
            let (sender, jobs) = unbounded::<Job>();
            pool.spawn(move || jobs.into_iter().for_each(|job| job()));
            (sender, signal())
        };
        let (streams, memory) = ((0..count).map(stream).collect(), Memory::new(work, inputs));
        boxed(Driver::new(work, Self { streams, done: signal(), memory, _pool: pool }))
    }

    fn send(&self, stream: usize, job: impl FnOnce() + Send + 'static) -> Result<()> {
        self.streams[stream].0.send(Box::new(job)).map_err(|_| anyhow!("stream {stream} has ended"))
    }

    fn raise(&self, stream: usize, signal: Signal) -> Result<()> {
        self.send(stream, || signal.0.send(()).expect("a signal keeps its receiver"))
    }
}

impl<const N: usize> Streams for Channels<N> {
    fn launch(&mut self, stream: usize, output: usize) -> Result<()> {
        let call = self.memory.calls[output];
        // SAFETY: dropping `self` waits for its jobs, and only this stream writes the output.
        self.send(stream, move || unsafe { call.run() })
    }

    fn launch_after(&mut self, stream: usize, previous: usize) -> Result<()> {
        let (call, signal) = (self.memory.calls[0], self.streams[stream].1);
        self.raise(previous, signal)?;
        self.send(stream, move || {
            signal.1.recv().expect("a signal keeps its sender");
            // SAFETY: as in `launch`, but the signal is what orders the streams' writes.
            unsafe { call.run() }
        })
    }

    fn wait(&mut self) -> Result<()> {
        (0..self.streams.len()).try_for_each(|stream| self.raise(stream, self.done))?;
        Ok(self.streams.iter().try_for_each(|_| self.done.1.recv())?)
    }

    fn read(&mut self, output: usize) -> Result<Vec<u32>> {
        self.wait()?;
        // SAFETY: every job is done.
        Ok(unsafe { self.memory.read(output) })
    }
}

impl<const N: usize> Drop for Channels<N> {
    fn drop(&mut self) {
        // Jobs point into `memory`. A stream ends early only by a panic, at which rayon aborts.
        let _ = self.wait();
    }
}
