//! Finds each platform, and uses those that have a device.

use se_platform::{ErrorKind, Platform, Result};

pub fn run() -> Result<()> {
    #[cfg(feature = "example")]
    std::hint::black_box(se_example_backend::PLATFORM);
    for platform in se_platform::platforms() {
        assert!(Platform::registered().any(|it| it == platform), "{platform:?} is not registered");
        match se_platform::by_name(platform.name())?.executor(0) {
            Ok(executor) => {
                let (first, second) = (executor.stream()?, executor.stream()?);
                let mut buffer = first.upload(&[1u32, 2, 3])?;
                first.fill(buffer.slice_mut(1..)?, 7)?;
                assert_eq!(second.download(&buffer)?, [1, 7, 7]);
            }
            // A GPU's rank is above the host's, and the machine may have none.
            Err(error) if platform.rank() > 0 => assert_eq!(error.kind(), ErrorKind::Unavailable),
            Err(error) => return Err(error),
        }
        #[cfg(feature = "math")]
        for &library in se_platform::library::Library::ALL {
            let providers = se_platform::library::Provider::registered(platform.id());
            let found = providers.iter().any(|provider| provider.library() == library);
            assert!(found, "{platform:?} has no provider of {library}");
        }
        println!("{}", platform.name());
    }
    Ok(())
}
