//! Where the rows that compare us with JAX run.

use anyhow::Result;
use se_platform::{Executor, PlatformId};

use crate::gpu;
use crate::measure::{Case, Entrant};

/// The least that an operation with no target of its own should reach.
pub const FLOOR: f64 = 0.7;

#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    Host,
    Cuda,
}

impl Device {
    pub fn executor(self) -> Result<Executor> {
        let platform = if self == Self::Host { PlatformId::HOST } else { PlatformId::CUDA };
        Ok(se_platform::by_id(platform)?.executor(0)?)
    }

    /// Its platform, as JAX names it.
    pub fn jax_name(self) -> &'static str {
        if self == Self::Host { "cpu" } else { "cuda" }
    }

    /// A row of the host, or its counterpart `cuda-NAME`, which has only the floor for a target.
    pub fn row<P: Copy + 'static>(
        self,
        name: &str,
        target: f64,
        entrants: impl Fn(P) -> Vec<Entrant> + Copy + 'static,
        headline: P,
        variants: &[(&str, P)],
    ) -> Vec<Case> {
        if self == Self::Host {
            return crate::rows::row(name, target, entrants, headline, variants);
        }
        let entrants = move |parameter| gpu::on_hardware(|| entrants(parameter));
        crate::rows::row(&format!("cuda-{name}"), FLOOR, entrants, headline, variants)
    }
}
