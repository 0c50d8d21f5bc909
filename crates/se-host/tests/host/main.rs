//! What only the host promises. The conformance suite has the rest.

mod allocations;
mod closures;
mod foreign;
mod pointers;
mod waiters;

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use rayon_core::{ThreadPool, ThreadPoolBuilder};
use se_core::{Executor, ExecutorOptions, Platform, Result};

fn pool(threads: usize) -> Arc<ThreadPool> {
    Arc::new(ThreadPoolBuilder::new().num_threads(threads).build().expect("threads start"))
}

fn open_with(options: ExecutorOptions) -> Result<Executor> {
    Platform::new(&se_host::REGISTRATION).private_executor(0, &options)
}

fn open(threads: usize) -> Result<Executor> {
    open_with(ExecutorOptions::new().threads(threads))
}

/// An executor whose only compute thread is blocked until the sender is dropped.
fn open_blocked() -> anyhow::Result<(Executor, Sender<()>)> {
    let (pool, (blocker, unblocked), (started, start)) = (pool(1), channel(), channel());
    pool.spawn(move || _ = (started.send(()), unblocked.recv()));
    start.recv()?;
    Ok((open_with(ExecutorOptions::new().thread_pool(pool))?, blocker))
}
