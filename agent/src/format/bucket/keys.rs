//! What the objects of a bucket are called, below the prefix that its URL gives.

use std::fmt;
use std::time::SystemTime;

use super::BuildId;
use crate::format::{Identity, Name};

/// It has a folder for each service, and that has one for each day.
pub(crate) const WINDOWS: &str = "v1/windows";
const BUILDS: &str = "v1/builds";
const MAX_SERVICE: usize = 128;

pub(crate) fn build(id: BuildId) -> String {
    format!("{BUILDS}/{id}.build")
}

/// Of a file of `mappings/` or `objects/`, which a bucket has byte for byte.
pub(crate) fn file(name: &Name) -> String {
    format!("{BUILDS}/{name}")
}

/// The folder of a service's windows within [`WINDOWS`]. A folder's own name gives itself.
pub(crate) fn service_folder(service: &str) -> String {
    let plain = |(index, byte): (usize, u8)| match byte {
        b'.' if index != 0 => '.',
        b'-' => '-',
        _ if byte.is_ascii_alphanumeric() => char::from(byte),
        _ => '_',
    };
    match service {
        "" => "_".into(),
        _ => (service.bytes().take(MAX_SERVICE).enumerate().map(plain)).collect(),
    }
}

/// `YYYY-MM-DD` in UTC.
pub(crate) fn day(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()[..10].into()
}

/// The service of a process, unless the user names one.
pub(crate) fn service_of(process: &Identity) -> String {
    let pod = || {
        let pod = process.kubernetes.as_ref()?;
        (!pod.container.is_empty()).then(|| format!("{}.{}", pod.namespace, pod.container))
    };
    // A user's manager is a service too, with everything that the user starts in it.
    let unit = || {
        let mut groups = process.cgroup.as_ref()?.rsplit('/');
        let unit = groups.find(|it| it.ends_with(".service") || it.ends_with(".scope"))?;
        let name = unit.strip_suffix(".service")?.split('@').next()?;
        (name != "user").then(|| name.to_owned())
    };
    let executable = || {
        let path = process.executable.as_ref()?.trim_end_matches(" (deleted)");
        path.rsplit('/').next().map(Into::into)
    };
    (pod().or_else(unit).or_else(executable)).unwrap_or_else(|| process.name.clone())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WindowKey {
    pub(crate) service: String,
    /// A key has whole seconds. All of the window's parts end on that day, and before the next second.
    pub(crate) end: SystemTime,
    /// Letters and digits that only one writer uses.
    pub(crate) stream: String,
    pub(crate) sequence: u64,
}

impl WindowKey {
    pub(crate) fn parse(key: &str) -> Option<Self> {
        let path = key.strip_prefix(WINDOWS)?.split('/');
        let ["", service, day, file] = path.collect::<Vec<_>>()[..] else {
            return None;
        };
        let [time, stream, sequence, "window"] = file.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (hour, minute, second) = (time.get(..2)?, time.get(2..4)?, time.get(4..)?);
        let parsed = Self {
            service: service.into(),
            end: humantime::parse_rfc3339(&format!("{day}T{hour}:{minute}:{second}Z")).ok()?,
            stream: stream.into(),
            sequence: sequence.parse().ok()?,
        };
        (parsed.to_string() == key).then_some(parsed)
    }
}

impl fmt::Display for WindowKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = humantime::format_rfc3339_seconds(self.end).to_string();
        write!(
            out,
            "{WINDOWS}/{}/{}/{}.{}.{}.window",
            service_folder(&self.service),
            day(self.end),
            time[11..19].replace(':', ""),
            self.stream,
            self.sequence
        )
    }
}
