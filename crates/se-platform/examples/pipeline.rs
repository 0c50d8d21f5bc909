//! A two-stream pipeline: while one stream computes on a batch, the other uploads the next and
//! downloads the last. There is no `unsafe` and no event: the buffers order the streams themselves.
//!
//! ```sh
//! cargo run --release -p se-platform --example pipeline
//! ```
//!
//! With `SE_TRACE=pipeline.json` it also writes a timeline, which Perfetto opens.

use anyhow::{Result, ensure};
use se_platform::{Buffer, Chunks, Executor, HostBuffer, HostKernel, In, PlatformId};

const BATCHES: usize = 8;
/// Elements in a batch.
const BATCH: usize = 1 << 20;
/// Elements that one work group computes.
const CHUNK: usize = 1 << 14;
const SCALE: f32 = 0.5;

/// The memory of one batch in flight. Two slots take turns, so nothing is allocated on the way.
struct Slot {
    input: HostBuffer<f32>,
    x: Buffer<f32>,
    y: Buffer<f32>,
    output: HostBuffer<f32>,
}

impl Slot {
    fn new(executor: &Executor) -> Result<Self> {
        Ok(Self {
            input: executor.host_zeros(BATCH)?,
            x: executor.zeros(BATCH)?,
            y: executor.zeros(BATCH)?,
            output: executor.host_zeros(BATCH)?,
        })
    }
}

fn main() -> Result<()> {
    // Kernels written in Rust run on the CPU. On a GPU, only the kernel and its launch would differ.
    let executor = se_platform::by_id(PlatformId::HOST)?.executor(0)?;
    let (transfers, compute) = (executor.stream()?, executor.stream()?);
    transfers.set_name("transfers");
    compute.set_name("compute");

    // Each group sees all of `x`, and only its own chunk of `y`, so groups cannot race.
    type ScaledRoot = HostKernel<(f32, In<f32>, Chunks<f32>)>;
    let scaled_root = ScaledRoot::new(&executor, "scaled_root", |_, (scale, x, mut y)| {
        let x = &x[y.range()];
        y.iter_mut().zip(x).for_each(|(y, x)| *y = scale * x.sqrt());
    })?;

    let submit = |batch: usize, slot: &mut Slot| -> Result<()> {
        produce(batch, slot.input.as_mut_slice()?);
        transfers.copy_to_device(&slot.input, &mut slot.x)?;
        // This reads `x`, so it runs after that copy, although it is on another stream.
        let arguments = (SCALE, &slot.x, slot.y.chunks_mut(CHUNK));
        Ok(compute.run(&scaled_root, BATCH.div_ceil(CHUNK), arguments)?)
    };

    let mut slots = [Slot::new(&executor)?, Slot::new(&executor)?];
    submit(0, &mut slots[0])?;
    for batch in 0..BATCHES {
        let [current, next] = &mut slots;
        // The next upload goes first. Behind this batch's download it would wait for the kernel.
        if batch + 1 < BATCHES {
            submit(batch + 1, next)?;
        }
        transfers.copy_to_host(&current.y, &mut current.output)?;
        // This waits for the download, and returns the error of any work that it depended on.
        check(batch, current.output.as_slice()?)?;
        slots.swap(0, 1);
    }

    println!("{BATCHES} batches of {BATCH} values are right, on {}", executor.description().name);
    Ok(())
}

/// Stands in for reading a batch. Its values are their own positions in the whole.
fn produce(batch: usize, values: &mut [f32]) {
    values.iter_mut().zip(batch * BATCH..).for_each(|(value, position)| *value = position as f32);
}

fn check(batch: usize, results: &[f32]) -> Result<()> {
    for (&result, position) in results.iter().zip(batch * BATCH..) {
        let expected = SCALE * (position as f32).sqrt();
        ensure!(result == expected, "value {position} is {result}, not {expected}");
    }
    Ok(())
}

#[test]
fn the_pipeline_computes_every_value() -> Result<()> {
    main()
}
