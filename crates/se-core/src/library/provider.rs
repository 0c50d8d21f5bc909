//! The registry of providers, and an executor's choice among them.

use std::cmp::Reverse;
use std::fmt;
use std::sync::OnceLock;

use crate::{Executor, ExecutorOptions, PlatformId, Result, ensure, error};

macro_rules! libraries {
    ($($feature:literal $name:ident $Name:ident,)*) => {
        /// One of the math libraries. It prints as its cargo feature.
        ///
        /// ```
        /// # #[cfg(feature = "blas")] {
        /// let executor = se_platform::by_name("host")?.executor(0)?;
        /// assert!(executor.supports(se_core::library::Library::Blas));
        /// # }
        /// # Ok::<(), se_core::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Library {
            $(#[cfg(feature = $feature)]
            #[doc = concat!("[`", $feature, "`](super::", $feature, ").")]
            $Name,)*
        }

        impl Library {
            /// Those that are compiled in.
            pub const ALL: &[Self] = &[$(#[cfg(feature = $feature)] Self::$Name,)*];
        }

        impl fmt::Display for Library {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match *self { $(#[cfg(feature = $feature)] Self::$Name => $feature,)* })
            }
        }

        #[derive(Clone, Copy, Debug)]
        enum Opener {
            $(#[cfg(feature = $feature)] $Name(Open<dyn super::$name::$Name>),)*
        }

        /// An executor's open providers.
        #[derive(Default)]
        pub(crate) struct Libraries {
            $(#[cfg(feature = $feature)] $name: OnceLock<Opened<dyn super::$name::$Name>>,)*
        }

        impl Provider {
            $(#[cfg(feature = $feature)]
            #[doc = concat!("A provider of [`", $feature, "`](super::", $feature, "), with rank 0.")]
            pub const fn $name(
                platform: PlatformId,
                name: &'static str,
                open: fn(&Executor) -> Result<Box<dyn super::$name::$Name>>,
            ) -> Self {
                Self { platform, name, rank: 0, library: Library::$Name, opener: Opener::$Name(open) }
            })*
        }

        impl Executor {
            $(#[cfg(feature = $feature)]
            #[inline]
            pub(super) fn $name(&self) -> Result<&Opened<dyn super::$name::$Name>> {
                let slot = &self.0.libraries.$name;
                #[allow(unreachable_patterns, reason = "it may be the only library compiled in")]
                let opener = |provider: &Provider| match provider.opener {
                    Opener::$Name(open) => Some(open),
                    _ => None,
                };
                slot.get().map_or_else(|| self.open_library(slot, Library::$Name, opener), Ok)
            })*

            /// The name of this executor's provider of `library`, which this opens if need be. An
            /// error says why there is none.
            pub fn provider(&self, library: Library) -> Result<&'static str> {
                match library {
                    $(#[cfg(feature = $feature)] Library::$Name => Ok(self.$name()?.name),)*
                }
            }
        }
    };
}

libraries! {
    "blas" blas Blas,
    "fft" fft Fft,
    "rng" rng Rng,
    "dnn" dnn Dnn,
}

type Open<L> = fn(&Executor) -> Result<Box<L>>;

pub(super) struct Opened<L: ?Sized> {
    name: &'static str,
    pub provider: Box<L>,
}

/// An implementation of one library for one platform. Submit it with
/// [`register_provider!`](crate::register_provider).
///
/// An executor opens it on first use and keeps it until it closes. A handle inside it would keep the
/// executor open for ever, so it holds kernels in [`KernelCell`](crate::KernelCell)s.
///
/// ```
/// use se_core::PlatformId;
/// use se_core::library::Provider;
///
/// for provider in Provider::registered(PlatformId::HOST) {
///     println!("{}: {}", provider.library(), provider.name());
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Provider {
    platform: PlatformId,
    library: Library,
    name: &'static str,
    rank: i32,
    opener: Opener,
}

inventory::collect!(Provider);

/// Adds a [`Provider`](crate::library::Provider), given as a constant expression, to the registry.
///
/// Call it beside [`register_backend!`](crate::register_backend), or in another module that programs
/// refer to. Otherwise the linker can drop it from a static library.
#[macro_export]
macro_rules! register_provider {
    ($provider:expr) => {
        $crate::internal::inventory::submit!($provider);
    };
}

impl Provider {
    /// Sets its rank. Unless options name a provider, the highest that opens is used.
    #[must_use]
    pub const fn rank(self, rank: i32) -> Self {
        Self { rank, ..self }
    }

    /// The providers of every library for `platform`, best first.
    pub fn registered(platform: PlatformId) -> Vec<Self> {
        let all = inventory::iter::<Self>().filter(|provider| provider.platform == platform);
        let mut all: Vec<Self> = all.copied().collect();
        all.sort_by_key(|provider| (provider.library, Reverse(provider.rank), provider.name));
        all
    }

    /// The library that it provides.
    pub fn library(&self) -> Library {
        self.library
    }

    /// The name that options choose it by.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Those to try, in order: the one called `name`, or else all.
    fn candidates(platform: PlatformId, library: Library, name: Option<&str>) -> Result<Vec<Self>> {
        let mut all = Self::registered(platform);
        all.retain(|provider| provider.library == library);
        let Some(name) = name else { return Ok(all) };
        let named = all.iter().filter(|provider| provider.name.eq_ignore_ascii_case(name));
        let named: Vec<Self> = named.copied().collect();
        ensure!(
            !named.is_empty(),
            NotFound,
            "{platform} has no {library} provider `{name}` among those compiled in ({})",
            all.iter().map(Self::name).collect::<Vec<_>>().join(", ")
        );
        ensure!(
            named.len() == 1,
            FailedPrecondition,
            "{} {library} providers of {platform} are registered as `{name}`",
            named.len()
        );
        Ok(named)
    }
}

impl Executor {
    /// Whether calls of `library` work here. [`provider`](Self::provider) gives the reason if not.
    pub fn supports(&self, library: Library) -> bool {
        self.provider(library).is_ok()
    }

    /// A failure is not remembered, since its cause may pass.
    #[cold]
    fn open_library<'a, L: ?Sized>(
        &self,
        slot: &'a OnceLock<Opened<L>>,
        library: Library,
        opener: fn(&Provider) -> Option<Open<L>>,
    ) -> Result<&'a Opened<L>> {
        let named = self.options().providers.get(&library).map(String::as_str);
        let candidates = Provider::candidates(self.platform().id(), library, named)?;
        let mut first_error = None;
        for (name, open) in candidates.iter().filter_map(|it| Some((it.name, opener(it)?))) {
            match open(self) {
                Ok(provider) => {
                    // The loser of a race is dropped here, outside the cell's lock.
                    drop(slot.set(Opened { name, provider }));
                    return Ok(slot.wait());
                }
                Err(error) => {
                    let context = format_args!("cannot open the {library} provider `{name}`");
                    first_error.get_or_insert(error.context(context));
                }
            }
        }
        Err(first_error.unwrap_or_else(|| {
            error!(
                Unsupported,
                "{self} has no {library} provider: enable its back end's cargo feature `{library}`"
            )
        }))
    }
}

impl ExecutorOptions {
    /// Chooses the provider of a math library by name, in any letter case.
    #[must_use]
    pub fn provider(mut self, library: Library, name: &str) -> Self {
        self.providers.insert(library, name.into());
        self
    }

    pub(crate) fn check_providers_exist(&self, platform: PlatformId) -> Result<()> {
        self.providers.iter().try_for_each(|(&library, name)| {
            Provider::candidates(platform, library, Some(name)).map(drop)
        })
    }

    pub(crate) fn check_providers_agree_with(&self, open: &Self) -> Result<()> {
        for (library, asked) in &self.providers {
            let has = open.providers.get(library);
            ensure!(
                has.is_some_and(|has| has.eq_ignore_ascii_case(asked)),
                FailedPrecondition,
                "the executor is already open with the {library} provider {}, not `{asked}`",
                has.map_or("of its own choice".into(), |has| format!("`{has}`"))
            );
        }
        Ok(())
    }
}
