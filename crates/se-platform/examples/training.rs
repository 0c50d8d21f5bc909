//! A training loop that fits a line. One thread feeds batches, a stream takes a step on each, and
//! another thread reads the losses. The next batch is transferred while this one is computed on.
//!
//! ```sh
//! cargo run --release -p se-platform --example training
//! ```

use anyhow::{Result, ensure};
use se_platform::transfer::{ArrayLiteral, Infeed, Literal, Outfeed, Shape, ShapedBuffer};
use se_platform::{Chunks, Error, ErrorKind, Executor, HostKernel, In, PlatformId};

const STEPS: usize = 200;
const BATCH: usize = 4096;
const RATE: f32 = 0.2;
/// The slope and intercept that the data follow.
const TRUTH: [f32; 2] = [3.0, -1.0];

fn main() -> Result<()> {
    // Kernels written in Rust run on the CPU. On a GPU, only the kernel and its launch would differ.
    let executor = se_platform::by_id(PlatformId::HOST)?.executor(0)?;
    let (infeed, outfeed) = (Infeed::of(&executor)?, Outfeed::of(&executor)?);

    // Whichever part fails first wakes the other two with its reason.
    let stop = |error: anyhow::Error| {
        let error = Error::with_source(ErrorKind::WorkFailed, "training stopped", error);
        infeed.fail(&error);
        outfeed.fail(&error);
    };
    let model = std::thread::scope(|scope| {
        scope.spawn(|| load(&infeed).map_err(stop));
        scope.spawn(|| log(&outfeed).map_err(stop));
        train(&executor, &infeed, &outfeed).map_err(stop).unwrap_or_default()
    });
    outfeed.status()?;

    println!("y = {:.3} x {:+.3}", model[0], model[1]);
    ensure!(model.iter().zip(TRUTH).all(|(found, truth)| (found - truth).abs() < 1e-3));
    Ok(())
}

/// Stands in for reading a data set. `push` waits whenever the feed is full.
fn load(infeed: &Infeed) -> Result<()> {
    for step in 0..STEPS {
        let x: Vec<_> = (0..BATCH).map(|i| ((step * BATCH + i) as f32).sin()).collect();
        let y = x.iter().map(|x| TRUTH[0] * x + TRUTH[1]).collect();
        let [x, y] = [x, y].map(|values| ArrayLiteral::from_vec(&[BATCH], values));
        infeed.push(&Literal::tuple([x?.into(), y?.into()])?)?;
    }
    Ok(())
}

fn train(executor: &Executor, infeed: &Infeed, outfeed: &Outfeed) -> Result<Vec<f32>> {
    type Descend = HostKernel<(In<f32>, In<f32>, Chunks<f32>, Chunks<f32>)>;
    let descend = Descend::new(executor, "descend", |_, (x, y, mut model, mut loss)| {
        let errors = || x.iter().zip(y).map(|(x, y)| (x, model[0] * x + model[1] - y));
        let mean = |term: fn((&f32, f32)) -> f32| errors().map(term).sum::<f32>() / BATCH as f32;
        loss[0] = mean(|(_, error)| error * error);
        let gradient = [mean(|(x, error)| 2.0 * error * x), mean(|(_, error)| 2.0 * error)];
        model.iter_mut().zip(gradient).for_each(|(weight, slope)| *weight -= RATE * slope);
    })?;

    let stream = executor.stream()?;
    let batch_shape: Shape = format!("(f32[{BATCH}], f32[{BATCH}])").parse()?;
    let mut model = stream.zeros::<f32>(2)?;
    for _ in 0..STEPS {
        // This is the buffer that the loader wrote. It is reused once the step is done with it.
        let batch = infeed.receive(&stream, &batch_shape)?;
        let mut loss = stream.zeros::<f32>(1)?;
        let (x, y) = (batch.array(0)?, batch.array(1)?);
        stream.run(&descend, 1, (x, y, model.chunks_mut(2), loss.chunks_mut(1)))?;
        outfeed.send(&stream, &ShapedBuffer::from_buffer("f32[]".parse()?, loss)?)?;
    }
    Ok(stream.download(&model)?)
}

fn log(outfeed: &Outfeed) -> Result<()> {
    for step in 0..STEPS {
        let loss: f32 = outfeed.receive()?.as_array()?.get(&[])?;
        if step % 20 == 0 {
            println!("step {step:3}: loss {loss:.2e}");
        }
    }
    Ok(())
}

#[test]
fn training_finds_the_line() -> Result<()> {
    main()
}
