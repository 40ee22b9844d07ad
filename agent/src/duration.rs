//! Durations as users write them, in flags and in the configuration file.

use std::time::Duration;

const LONGEST_HOLD: Duration = Duration::from_secs(60);

pub(crate) fn period(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("it must be above zero".into()),
        Ok(period) if period.as_secs() > u32::MAX.into() => Err("it is too long".into()),
        parsed => parsed.map_err(|cause| cause.to_string()),
    }
}

pub(crate) fn hold_timeout(text: &str) -> Result<Duration, String> {
    Some(period(text)?)
        .filter(|&timeout| timeout <= LONGEST_HOLD)
        .ok_or_else(|| "it can be a minute at most".into())
}
