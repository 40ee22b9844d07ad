//! Durations and sizes as users write them, in flags and in the configuration file.

use std::time::Duration;

use bytesize::ByteSize;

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

pub(crate) fn size(text: &str) -> Result<u64, String> {
    match text.parse::<ByteSize>() {
        Ok(ByteSize(0)) => Err("a size must be above zero".into()),
        Ok(ByteSize(bytes)) => Ok(bytes),
        Err(_) => Err("a size is a number and a unit, as in 500MB or 10GiB".into()),
    }
}
