//! The device time that `--repeat` prints.

use std::time::Duration;

use se_platform::{ErrorKind, Result, Stream};

/// Far longer than enqueueing one launch takes.
const HOLD: Duration = Duration::from_secs(1);

/// The device's time for the work that `enqueue` gives to `stream`.
pub fn measure(stream: &Stream, enqueue: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let timer = match stream.delayed_timer(HOLD) {
        // Holding a GPU's stream takes a kernel, which an old device or a missing compiler rules out.
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Unavailable) => {
            stream.timer()?
        }
        timer => timer?,
    };
    enqueue()?;
    Ok(timer.stop()?.elapsed)
}

/// One line about `times`, which is not empty.
pub fn summary(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    let count = times.len();
    let median = (times[(count - 1) / 2] + times[count / 2]) / 2;
    let (min, max, plural) = (times[0], times[count - 1], if count == 1 { "" } else { "s" });
    format!("device time of {count} run{plural}: median {median:.2?}, min {min:.2?}, max {max:.2?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_times() {
        assert_eq!(
            summary([9, 1, 4, 2].map(Duration::from_millis).into()),
            "device time of 4 runs: median 3.00ms, min 1.00ms, max 9.00ms"
        );
    }
}
