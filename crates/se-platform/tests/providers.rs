//! Providers of a math library that are registered from outside the workspace's crates.

use se_platform::library::{Library, Provider};
use se_platform::rng::{Philox, Rng, RngCall};
use se_platform::{
    Binding, ErrorKind, Executor, ExecutorOptions, PlatformId, Result, Sink, register_provider,
};

/// Always gives the word 4.
struct Dice;

impl Rng for Dice {
    fn generate(&self, sink: &Sink, call: RngCall<'_>) -> Result<()> {
        sink.fill(call.output.cast::<u32>()?, 4)
    }
}

fn dice(_: &Executor) -> Result<Box<dyn Rng>> {
    Ok(Box::new(Dice))
}

fn missing(_: &Executor) -> Result<Box<dyn Rng>> {
    Err(se_core::error!(Unavailable, "cannot find libentropy.so"))
}

register_provider!(Provider::rng(PlatformId::HOST, "dice", dice).rank(-1));
register_provider!(Provider::rng(PlatformId::HOST, "entropy", missing).rank(1));
register_provider!(Provider::rng(PlatformId::HOST, "twin", dice).rank(-2));
register_provider!(Provider::rng(PlatformId::HOST, "twin", dice).rank(-2));

fn choosing(name: &str) -> ExecutorOptions {
    ExecutorOptions::new().provider(Library::Rng, name)
}

fn open(options: &ExecutorOptions) -> Result<Executor> {
    se_platform::by_id(PlatformId::HOST)?.private_executor(0, options)
}

#[test]
fn a_named_provider_gets_the_calls_of_streams_and_recorders() -> Result<()> {
    let executor = open(&choosing("Dice"))?;
    let (stream, recorder) = (executor.stream()?, executor.recorder());
    let mut words = stream.zeros::<u32>(4)?;
    stream.random_bits(Philox::new(1), words.slice_mut(..1)?)?;
    recorder.random_bits(Philox::new(1), &mut recorder.slot("words", 2)?)?;
    stream.submit(&recorder.finish()?, [Binding::write("words", words.slice_mut(2..)?)])?;
    assert_eq!(
        (executor.provider(Library::Rng)?, stream.download(&words)?),
        ("dice", vec![4, 0, 4, 4])
    );
    Ok(())
}

#[test]
fn the_default_is_the_best_that_opens() -> Result<()> {
    let all = Provider::registered(PlatformId::HOST);
    let names = all.iter().filter(|it| it.library() == Library::Rng).map(Provider::name);
    assert_eq!(Vec::from_iter(names), ["entropy", "native", "dice", "twin", "twin"]);
    assert_eq!(open(&ExecutorOptions::new())?.provider(Library::Rng)?, "native");
    Ok(())
}

#[test]
fn a_provider_that_cannot_open_disables_only_its_library() -> Result<()> {
    let executor = open(&choosing("entropy"))?;
    let stream = executor.stream()?;
    let mut words = stream.upload(&[7u32])?;
    let error = stream.random_bits(Philox::new(1), &mut words).unwrap_err();
    assert!(error.to_string().contains("`entropy`: cannot find libentropy.so"), "{error}");
    for &library in Library::ALL {
        assert_eq!(executor.supports(library), library != Library::Rng);
    }
    assert_eq!(stream.download(&words)?, [7]);
    Ok(())
}

#[test]
fn an_ambiguous_name_or_a_conflict_with_the_open_executor_is_refused() -> Result<()> {
    assert_eq!(open(&choosing("twin")).unwrap_err().kind(), ErrorKind::FailedPrecondition);
    let host = se_platform::by_id(PlatformId::HOST)?;
    let shared = host.executor_with(0, &choosing("dice"))?;
    assert_eq!(host.executor(0)?, shared);
    let error = host.executor_with(0, &choosing("native")).unwrap_err();
    assert!(error.to_string().contains("`dice`, not `native`"), "{error}");
    Ok(())
}
