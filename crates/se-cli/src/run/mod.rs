//! `se run`.

mod values;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use se_compiler::Executable;
use se_platform::transfer::{ArrayLiteral, ArrayShape, Infeed, Outfeed, TransferManager, npy};
use se_platform::{Error, ErrorKind, Executor};

use crate::launch::ensure_free;
use crate::timing::{self, Timing};

/// Also what stops the reading of an endless file.
const MAX_PROGRAM_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  se run model.hlo weights.npy x.npy --out-dir results")]
pub struct Run {
    /// HLO text: jax.jit(f, keep_unused=True).lower(*args).compiler_ir("hlo").as_hlo_text(True)
    #[arg(value_name = "PROGRAM.hlo")]
    program: PathBuf,
    /// One for each array that the program takes [default: seeded random arrays]
    #[arg(value_name = "INPUT.npy")]
    inputs: Vec<PathBuf>,
    /// Write result0.npy, result1.npy, ... there
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// host, cuda or rocm [default: the best that is present]
    #[arg(long, value_name = "NAME")]
    platform: Option<String>,
    /// The device's number in `se devices`
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,
    #[command(flatten)]
    timing: Timing,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let name = self.program.display().to_string();
        let text = read(&self.program).with_context(|| format!("cannot read {name}"))?;
        let platform =
            self.platform.as_deref().map_or_else(se_platform::best, se_platform::by_name);
        let executor = platform?.executor(self.device)?;
        let executable = Executable::compile(&executor, &name, &text)?;
        drop(text);

        let folders = self.out_dir.iter().flat_map(|folder| folder.ancestors());
        let missing = Vec::from_iter(folders.filter(|folder| !folder.exists()));
        let outcome = self.execute(&executor, &executable);
        if outcome.is_err() {
            // This removes only those that are empty.
            missing.into_iter().for_each(|folder| _ = fs::remove_dir(folder));
        }
        outcome
    }

    fn execute(&self, executor: &Executor, executable: &Executable) -> Result<()> {
        let mut paths = Vec::new();
        if let Some(folder) = &self.out_dir {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
            paths.extend(
                (0..executable.results().len()).map(|at| folder.join(format!("result{at}.npy"))),
            );
        }
        let [inputs, paths] = [&self.inputs, &paths].map(|it| it.iter().map(PathBuf::as_path));
        let outputs = self.timing.check_outputs(&self.program, inputs, paths)?;
        // Nothing is at their other ends, so a program that used one would wait for ever.
        let no_feeds = Error::new(ErrorKind::Unsupported, "`se run` has no feeds");
        Infeed::of(executor)?.fail(&no_feeds);
        Outfeed::of(executor)?.fail(&no_feeds);

        let trace = self.timing.start_trace(executor)?;
        let (stream, manager) = (executor.stream()?, TransferManager::of(executor)?);
        stream.set_name("run");
        let upload =
            |array: Result<ArrayLiteral>| Ok(manager.upload_blocking(executor, &array?.into())?);
        let inputs = self.inputs(executor, executable)?.map(upload).collect::<Result<Vec<_>>>()?;
        let mut results = executable.run(&stream, &inputs)?;
        stream.synchronize()?;

        let mut lines = vec![format!("ran on {executor}")];
        if self.inputs.is_empty() && !inputs.is_empty() {
            lines[0] += ", with seeded random inputs";
        }
        let mut times = None;
        if let Some(count) = self.timing.repeat {
            let mut again = || executable.run_into(&stream, &inputs, &mut results);
            let whole = (0..count).map(|_| timing::measure(&stream, &mut again));
            times = Some(timing::report(
                whole.collect::<Result<_>>()?,
                &timing::profile(&stream, again)?,
            ));
        }
        drop(inputs);

        let mut arrays = Vec::new();
        for (at, result) in results.into_iter().enumerate() {
            let array = manager.download_blocking(&result)?.as_array()?.clone();
            lines.push(format!("result{at}: {}", values::summary(&array)));
            arrays.extend(self.out_dir.is_some().then_some(Ok(array)));
        }
        lines.extend(times);
        crate::print(&lines.join("\n"))?;
        outputs.write(trace.after(arrays.into_iter()))
    }

    /// They are drawn one by one, so that few are held at once.
    fn inputs<'a>(
        &'a self,
        executor: &Executor,
        executable: &'a Executable,
    ) -> Result<impl Iterator<Item = Result<ArrayLiteral>> + use<'a>> {
        let (shapes, given) = (executable.inputs(), self.inputs.len());
        if given > 0 && given != shapes.len() {
            let mut list = Vec::from_iter(shapes.iter().take(16).map(ToString::to_string));
            list.extend((shapes.len() > list.len()).then(|| "...".into()));
            let (needs, list) = (shapes.len(), list.join(", "));
            let plural = if needs == 1 { "" } else { "s" };
            bail!("the program takes {needs} input{plural} ({list}), and is given {given}");
        }
        let sizes = shapes.iter().chain(executable.results()).map(|it| it.device_size() as u64);
        ensure_free(executor, sizes.fold(0, u64::saturating_add), "the inputs and results")?;
        let mut random = fastrand::Rng::with_seed(0);
        Ok(shapes.iter().enumerate().map(move |(at, shape)| match self.inputs.get(at) {
            Some(path) => load(path, shape).with_context(|| format!("input {at} must be {shape}")),
            None => values::random(shape, &mut random),
        }))
    }
}

fn read(path: &Path) -> Result<String> {
    let mut text = Vec::new();
    let bytes = File::open(path)?.take(MAX_PROGRAM_BYTES + 1).read_to_end(&mut text)?;
    ensure!(bytes as u64 <= MAX_PROGRAM_BYTES, "it is over the limit of {MAX_PROGRAM_BYTES} bytes");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&text);
    ensure!(
        !is_malformed,
        "a program is HLO text in UTF-8 or UTF-16, and this is not. It may be a serialized module \
         or an input"
    );
    Ok(text.into_owned())
}

fn load(path: &Path, shape: &ArrayShape) -> Result<ArrayLiteral> {
    let array = npy::load(path, Some(shape.element()))?;
    ensure!(array.shape().is_compatible(shape), "{} holds {}", path.display(), array.shape());
    Ok(array)
}
