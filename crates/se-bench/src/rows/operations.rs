//! The calls that no other row covers, each beside the plainest code that does its job: a thread and
//! a channel for a stream, and a `Vec` for a buffer. They have no targets, and show cliffs.

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use anyhow::{Result, ensure};
use se_platform::{Buffer, Element, Stream};

use crate::launch::ours::executor;
use crate::measure::{Case, OURS, Subject, boxed};

type Setup = fn(usize) -> Result<Box<dyn Subject>>;

const STREAMS: &[usize] = &[1, 8, 64];
/// In 32-bit words.
const LENGTHS: &[usize] = &[16, 1 << 10, 1 << 18, 1 << 24];

pub fn cases() -> Vec<Case> {
    let streams: [(_, _, Setup, Setup); 6] = [
        ("stream", STREAMS, new_stream, new_thread),
        ("event", STREAMS, event, shared_counter),
        ("callback", STREAMS, callbacks, jobs),
        ("await", STREAMS, awaiting, replies),
        ("timer", &[1], timer, clock),
        ("live-buffers", &[100, 100_000], live_buffers, live_vectors),
    ];
    let memory: [(_, _, Setup, Setup); 6] = [
        ("upload", LENGTHS, upload, to_vec),
        ("upload-into", LENGTHS, upload_into, copy_from_slice),
        ("download", LENGTHS, download, to_vec),
        ("download-into", LENGTHS, download_into, copy_from_slice),
        ("fill", LENGTHS, fill::<u32>, fill_slice::<u32>),
        ("fill-u64", LENGTHS, fill::<u64>, fill_slice::<u64>),
    ];
    let cases = |(name, sizes, ours, plain): (&'static str, &'static [usize], Setup, Setup)| {
        sizes.iter().map(move |&size| Case {
            name: format!("operations/{name}-{size}"),
            target: None,
            count: None,
            entrants: Box::new(move || vec![(OURS, ours(size)), ("plain", plain(size))]),
        })
    };
    streams.into_iter().chain(memory).flat_map(cases).collect()
}

/// An operation on some state, and a way to wait for all so far and count those that took effect.
struct Counted<S, O, D> {
    state: S,
    operate: O,
    done: D,
    started: usize,
    finished: usize,
}

impl<S, O: Fn(&mut S, usize) -> Result<()>, D: Fn(&mut S) -> Result<usize>> Subject
    for Counted<S, O, D>
{
    fn run(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            self.started += 1;
            (self.operate)(&mut self.state, self.started)?;
        }
        self.finished = (self.done)(&mut self.state)?;
        Ok(())
    }

    fn check(&mut self, total: usize) -> Result<()> {
        ensure!(self.finished == total, "{} of {total} operations took effect", self.finished);
        Ok(())
    }
}

/// `operate` is given the operation's number, from 1.
fn counted<S: 'static>(
    state: S,
    operate: impl Fn(&mut S, usize) -> Result<()> + 'static,
    done: impl Fn(&mut S) -> Result<usize> + 'static,
) -> Result<Box<dyn Subject>> {
    boxed(Counted { state, operate, done, started: 0, finished: 0 })
}

/// An operation that is over when it returns, and says whether its result was right.
fn each<S: 'static>(
    state: S,
    operate: impl Fn(&mut S, usize) -> Result<bool> + 'static,
) -> Result<Box<dyn Subject>> {
    let operate = move |(state, right): &mut (S, usize), number| {
        *right += usize::from(operate(state, number)?);
        Ok(())
    };
    counted((state, 0), operate, |(_, right)| Ok(*right))
}

fn streams(count: usize) -> Result<Vec<Stream>> {
    (0..count).map(|_| Ok(executor()?.stream()?)).collect()
}

type Job = Box<dyn FnOnce() + Send>;

/// The plainest stream.
fn thread() -> mpsc::Sender<Job> {
    let (sender, jobs) = mpsc::channel::<Job>();
    std::thread::spawn(move || jobs.into_iter().for_each(|job| job()));
    sender
}

fn threads(count: usize) -> Vec<mpsc::Sender<Job>> {
    (0..count).map(|_| thread()).collect()
}

/// Has `thread` answer with `number`.
fn ask(thread: &mpsc::Sender<Job>, number: usize) -> Result<usize> {
    let (reply, answer) = mpsc::channel();
    ensure!(thread.send(Box::new(move || _ = reply.send(number))).is_ok(), "the thread has ended");
    Ok(answer.recv()?)
}

/// Replaces one of the streams, and has the new one do something.
fn new_stream(count: usize) -> Result<Box<dyn Subject>> {
    each((streams(count)?, executor()?.zeros(1)?), move |(streams, word), number| {
        let stream = &mut streams[number % count];
        *stream = stream.executor().stream()?;
        stream.fill(&mut *word, number)?;
        Ok(stream.download(&*word)? == [number])
    })
}

fn new_thread(count: usize) -> Result<Box<dyn Subject>> {
    each(threads(count), move |threads, number| {
        threads[number % count] = thread();
        Ok(ask(&threads[number % count], number)? == number)
    })
}

fn event(count: usize) -> Result<Box<dyn Subject>> {
    each(streams(count)?, move |streams, number| {
        Ok(streams[number % count].record().is_complete()?)
    })
}

fn shared_counter(count: usize) -> Result<Box<dyn Subject>> {
    let counters: Vec<_> = (0..count).map(|_| Arc::new(AtomicUsize::new(0))).collect();
    each(counters, move |counters, number| {
        Ok(black_box(counters[number % count].clone()).load(Relaxed) == 0)
    })
}

fn callbacks(count: usize) -> Result<Box<dyn Subject>> {
    let enqueue = move |(streams, calls): &mut (Vec<Stream>, Arc<AtomicUsize>), number: usize| {
        let calls = calls.clone();
        Ok(streams[number % count].callback(move || {
            calls.fetch_add(1, Relaxed);
            Ok(())
        })?)
    };
    counted((streams(count)?, Arc::default()), enqueue, |(streams, calls)| {
        streams.iter().try_for_each(Stream::synchronize)?;
        Ok(calls.load(Relaxed))
    })
}

fn jobs(count: usize) -> Result<Box<dyn Subject>> {
    let send = move |(threads, calls): &mut (Vec<mpsc::Sender<Job>>, Arc<AtomicUsize>),
                     number: usize| {
        let calls = calls.clone();
        let sent = threads[number % count].send(Box::new(move || _ = calls.fetch_add(1, Relaxed)));
        ensure!(sent.is_ok(), "the thread has ended");
        Ok(())
    };
    counted((threads(count), Arc::default()), send, |(threads, calls)| {
        threads.iter().try_for_each(|thread| ask(thread, 0).map(drop))?;
        Ok(calls.load(Relaxed))
    })
}

fn awaiting(count: usize) -> Result<Box<dyn Subject>> {
    each((streams(count)?, executor()?.zeros(1)?), move |(streams, word), number| {
        let stream = &streams[number % count];
        stream.fill(&mut *word, number as u32)?;
        pollster::block_on(stream.record())?;
        Ok(stream.download(&*word)? == [number as u32])
    })
}

fn replies(count: usize) -> Result<Box<dyn Subject>> {
    each(
        threads(count),
        move |threads, number| Ok(ask(&threads[number % count], number)? == number),
    )
}

fn timer(_: usize) -> Result<Box<dyn Subject>> {
    each(executor()?.stream()?, |stream, _| Ok(stream.timer()?.stop()?.elapsed.as_secs() < 60))
}

fn clock(_: usize) -> Result<Box<dyn Subject>> {
    each((), |(), _| Ok(std::time::Instant::now().elapsed().as_secs() < 60))
}

/// Replaces a random one of `live` allocations, of 16 bytes to 16 KiB, with another.
fn churn<B: 'static>(
    live: usize,
    allocate: impl Fn(usize) -> Result<B> + 'static,
    len: fn(&B) -> usize,
) -> Result<Box<dyn Subject>> {
    let mut random = fastrand::Rng::with_seed(1);
    let size = |random: &mut fastrand::Rng| random.usize(16..32) << random.u8(..10);
    let blocks = (0..live).map(|_| allocate(size(&mut random))).collect::<Result<Vec<_>>>()?;
    each((blocks, random), move |(blocks, random), _| {
        let (index, bytes) = (random.usize(..live), size(random));
        blocks[index] = allocate(bytes)?;
        Ok(len(&blocks[index]) == bytes)
    })
}

fn live_buffers(live: usize) -> Result<Box<dyn Subject>> {
    let stream = executor()?.stream()?;
    // SAFETY: nothing reads the buffers.
    churn(live, move |bytes| Ok(unsafe { stream.uninit::<u8>(bytes) }?), Buffer::len)
}

fn live_vectors(live: usize) -> Result<Box<dyn Subject>> {
    churn(live, |bytes| Ok(Vec::<u8>::with_capacity(bytes)), Vec::capacity)
}

/// A buffer and two vectors of ones. An operation puts its number in the last word of its source.
struct Memory {
    stream: Stream,
    buffer: Buffer<u32>,
    from: Vec<u32>,
    to: Vec<u32>,
}

impl Memory {
    fn new(len: usize) -> Result<Self> {
        let (stream, from) = (executor()?.stream()?, vec![1; len]);
        Ok(Self { buffer: stream.upload(&from)?, stream, to: from.clone(), from })
    }

    fn last_on_device(&mut self) -> Result<usize> {
        Ok(self.stream.download(self.buffer.slice(self.buffer.len() - 1..)?)?[0] as usize)
    }
}

fn upload(len: usize) -> Result<Box<dyn Subject>> {
    let upload = move |memory: &mut Memory, number| {
        memory.from[len - 1] = number as u32;
        memory.buffer = memory.stream.upload(&memory.from)?;
        Ok(())
    };
    counted(Memory::new(len)?, upload, Memory::last_on_device)
}

fn upload_into(len: usize) -> Result<Box<dyn Subject>> {
    let upload = move |memory: &mut Memory, number| {
        memory.from[len - 1] = number as u32;
        Ok(memory.stream.upload_into(&memory.from, &mut memory.buffer)?)
    };
    counted(Memory::new(len)?, upload, Memory::last_on_device)
}

fn download(len: usize) -> Result<Box<dyn Subject>> {
    each(Memory::new(len)?, move |memory, _| {
        Ok(memory.stream.download(&memory.buffer)?[len - 1] == 1)
    })
}

fn download_into(len: usize) -> Result<Box<dyn Subject>> {
    each(Memory::new(len)?, move |Memory { stream, buffer, to, .. }, _| {
        to[len - 1] = 0;
        stream.download_into(&*buffer, to)?;
        Ok(to[len - 1] == 1)
    })
}

fn to_vec(len: usize) -> Result<Box<dyn Subject>> {
    each(vec![1u32; len], move |from, _| Ok(black_box(from.to_vec())[len - 1] == 1))
}

fn copy_from_slice(len: usize) -> Result<Box<dyn Subject>> {
    each((vec![1u32; len], vec![1; len]), move |(from, to), number| {
        from[len - 1] = number as u32;
        black_box(&mut *to).copy_from_slice(from);
        Ok(to[len - 1] == number as u32)
    })
}

fn fill<T: Element + From<u32>>(len: usize) -> Result<Box<dyn Subject>> {
    let fill = |memory: &mut Memory, number| {
        Ok(memory.stream.fill(memory.buffer.view_mut().cast()?, T::from(number as u32))?)
    };
    counted(Memory::new(len)?, fill, move |memory| {
        Ok(memory.stream.download(memory.buffer.slice(len - 2..len - 1)?)?[0] as usize)
    })
}

fn fill_slice<T: Element + From<u32> + PartialEq>(len: usize) -> Result<Box<dyn Subject>> {
    each(vec![T::from(0); len * size_of::<u32>() / size_of::<T>()], |values, number| {
        black_box(&mut *values).fill(T::from(number as u32));
        Ok(values.last() == Some(&T::from(number as u32)))
    })
}
