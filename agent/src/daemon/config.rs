//! The daemon's settings. Each is a key of the configuration file and a flag, which overrides it.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use collector_common::watch::MAX_USERS;
use serde::{Deserialize, Deserializer, de};
use toml::de::{DeTable, DeValue};

use super::filter::{Filter, PodFilter, UserId};
use crate::amounts::{hold_timeout, period, size};
use crate::pattern::Pattern;
use crate::text::Text;
use crate::upload;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_QUOTED_CHARS: usize = 80;
const WINDOW: Duration = Duration::from_mins(5);
/// Kubernetes waits 30 seconds for a pod.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    /// The folder to write to; it is created if need be [default: profdrain-out]
    #[arg(short, long, value_name = "DIR")]
    pub(crate) output: Option<PathBuf>,
    /// Also read every followed process this often, as in 30s or 5min
    #[arg(long, value_name = "TIME", value_parser = period)]
    #[serde(deserialize_with = "read_period")]
    pub(crate) interval: Option<Duration>,
    /// Keep the folder within this size, as in 10GiB, by summing finished runs
    #[arg(long, value_name = "SIZE", value_parser = size)]
    #[serde(deserialize_with = "read_size")]
    pub(crate) size_limit: Option<u64>,
    /// Remove a finished run after this long, as in 7d, and the oldest when the folder is full
    #[arg(long, value_name = "TIME", value_parser = period)]
    #[serde(deserialize_with = "read_period")]
    pub(crate) retention: Option<Duration>,
    /// Send each window's counts to this bucket: s3://, gs://, az:// or file://
    #[arg(long, value_name = "URL")]
    upload: Option<String>,
    /// The time that one upload covers [default: 5min]
    #[arg(long, value_name = "TIME", value_parser = period)]
    #[serde(deserialize_with = "read_period")]
    window: Option<Duration>,
    /// The name under which the bucket keeps the counts [default: each process's container, systemd service or executable]
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// How long the daemon waits for the bucket when it stops [default: 20s]
    #[arg(long, value_name = "TIME", value_parser = period)]
    #[serde(deserialize_with = "read_period")]
    upload_timeout: Option<Duration>,
    /// The memory that the daemon allows itself [default: a quarter of the machine's or the control group's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    #[serde(deserialize_with = "read_size")]
    pub(crate) memory_limit: Option<u64>,
    /// Use probes alone, so that debuggers can attach; a process that a signal kills then leaves only its last interval's reading
    #[arg(long = "no-trace", num_args = 0, default_missing_value = "false")]
    pub(crate) trace: Option<bool>,
    /// Never write to a process's code; where the kernel has no probes, what a process unloads is then missed
    #[arg(long = "no-patch", num_args = 0, default_missing_value = "false")]
    pub(crate) patch: Option<bool>,
    /// Never make a starting process wait for the daemon; a short one may then be missed
    #[arg(
        long = "no-hold-at-start",
        num_args = 0,
        default_missing_value = "false"
    )]
    pub(crate) hold_at_start: Option<bool>,
    /// Where the kernel has no other way to hold a starting process, put uprobes into dynamic linkers; no program then runs under valgrind
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub(crate) start_probes: Option<bool>,
    /// The longest that a thread waits for a reading [default: 500ms]
    #[arg(long, value_name = "TIME", value_parser = hold_timeout)]
    #[serde(deserialize_with = "read_hold_timeout")]
    pub(crate) hold_timeout: Option<Duration>,
    /// Record each process's command line in its manifest; it can hold secrets
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub(crate) command_lines: Option<bool>,
    /// Suspend the GPU's queues for each reading, so that no count is left in its cache; by default that is done only when a signal has killed the process
    #[arg(
        long,
        num_args = 0,
        default_missing_value = "true",
        conflicts_with = "no_gpu_flush"
    )]
    gpu_flush: Option<bool>,
    /// Never use the GPU driver's debugger interface, not even for a killed process
    #[arg(long)]
    #[serde(skip)]
    no_gpu_flush: bool,
    /// What manifests call this machine, such as its name in Kubernetes [default: its host name]
    #[arg(long, value_name = "NAME")]
    pub(crate) host_name: Option<String>,
    /// Where containerd or CRI-O keeps a folder for each container of a pod, if not in a usual place
    #[arg(long, value_name = "DIR")]
    pub(crate) runtime_folder: Option<PathBuf>,
    /// Serve Prometheus metrics, /healthz and /readyz at this address, as in 127.0.0.1:9464
    #[arg(long, value_name = "ADDR")]
    pub(crate) metrics: Option<SocketAddr>,
    #[command(flatten)]
    filter: FilterConfig,
}

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[command(next_help_heading = "Filters (each may be given several times)")]
#[serde(default, deny_unknown_fields)]
struct FilterConfig {
    /// Follow only executables whose path, or name if it has no slash, matches
    #[arg(long = "executable", value_name = "GLOB")]
    #[serde(deserialize_with = "read_list")]
    executables: Vec<Pattern>,
    /// Follow only this user's processes
    #[arg(long = "user", value_name = "NAME|UID")]
    #[serde(deserialize_with = "read_list")]
    users: Vec<UserId>,
    /// Follow only processes in or below a matching cgroup
    #[arg(long = "cgroup", value_name = "GLOB")]
    #[serde(deserialize_with = "read_list")]
    cgroups: Vec<Pattern>,
    /// Follow only processes of a matching systemd unit, or of the cgroups above
    #[arg(long = "unit", value_name = "GLOB")]
    #[serde(deserialize_with = "read_list")]
    units: Vec<Pattern>,
    /// Follow only pods of a matching Kubernetes namespace
    #[arg(long = "namespace", value_name = "GLOB")]
    #[serde(deserialize_with = "read_list")]
    namespaces: Vec<Pattern>,
    /// Follow only pods whose name matches
    #[arg(long = "pod", value_name = "GLOB")]
    #[serde(deserialize_with = "read_list")]
    pods: Vec<Pattern>,
    /// Follow only pods' containers whose name matches
    #[arg(long = "container", value_name = "GLOB")]
    #[serde(deserialize_with = "read_list")]
    containers: Vec<Pattern>,
    /// Follow only pods' containers whose image, or its last part if it has no slash, matches
    #[arg(long = "image", value_name = "GLOB")]
    #[serde(deserialize_with = "read_list")]
    images: Vec<Pattern>,
    /// Follow only processes that have loaded ROCm
    #[arg(long)]
    gpu_only: bool,
}

impl Config {
    pub(super) fn may_trace(&self) -> bool {
        self.trace.unwrap_or(true)
    }

    pub(crate) fn gpu_flush(&self) -> Option<bool> {
        self.no_gpu_flush.then_some(false).or(self.gpu_flush)
    }

    pub(crate) fn upload(&self) -> anyhow::Result<Option<upload::Settings>> {
        let Some(url) = &self.upload else {
            return Ok(None);
        };
        ensure!(
            self.retention.is_none(),
            "`retention` is for a daemon that does not upload, since what is uploaded leaves the folder; leave one of them out"
        );
        Ok(Some(upload::Settings {
            location: url.parse().context("`upload`")?,
            window: Some(self.window.unwrap_or(WINDOW)),
            service: self.service.clone(),
            timeout: self.upload_timeout.unwrap_or(UPLOAD_TIMEOUT),
            is_daemon: true,
        }))
    }

    /// These settings, and for the rest those of `file`.
    pub(crate) fn over(&self, file: Option<&Path>) -> anyhow::Result<Self> {
        let base = file.map(read).transpose()?.unwrap_or_default();
        fn or<T: Clone>(flags: &[T], base: Vec<T>) -> Vec<T> {
            if flags.is_empty() {
                base
            } else {
                flags.to_vec()
            }
        }
        let merged = Self {
            output: self.output.clone().or(base.output),
            interval: self.interval.or(base.interval),
            size_limit: self.size_limit.or(base.size_limit),
            retention: self.retention.or(base.retention),
            upload: self.upload.clone().or(base.upload),
            window: self.window.or(base.window),
            service: self.service.clone().or(base.service),
            upload_timeout: self.upload_timeout.or(base.upload_timeout),
            memory_limit: self.memory_limit.or(base.memory_limit),
            trace: self.trace.or(base.trace),
            patch: self.patch.or(base.patch),
            hold_at_start: self.hold_at_start.or(base.hold_at_start),
            start_probes: self.start_probes.or(base.start_probes),
            hold_timeout: self.hold_timeout.or(base.hold_timeout),
            command_lines: self.command_lines.or(base.command_lines),
            gpu_flush: self.gpu_flush().or(base.gpu_flush),
            no_gpu_flush: false,
            host_name: self.host_name.clone().or(base.host_name),
            runtime_folder: self.runtime_folder.clone().or(base.runtime_folder),
            metrics: self.metrics.or(base.metrics),
            filter: FilterConfig {
                executables: or(&self.filter.executables, base.filter.executables),
                users: or(&self.filter.users, base.filter.users),
                cgroups: or(&self.filter.cgroups, base.filter.cgroups),
                units: or(&self.filter.units, base.filter.units),
                namespaces: or(&self.filter.namespaces, base.filter.namespaces),
                pods: or(&self.filter.pods, base.filter.pods),
                containers: or(&self.filter.containers, base.filter.containers),
                images: or(&self.filter.images, base.filter.images),
                gpu_only: self.filter.gpu_only || base.filter.gpu_only,
            },
        };
        ensure!(
            merged.filter.users.len() <= MAX_USERS as usize,
            "a filter can name {MAX_USERS} users at most"
        );
        merged.upload()?;
        Ok(merged)
    }

    pub(super) fn filter(&self) -> Filter {
        let FilterConfig {
            executables,
            users,
            cgroups,
            units,
            namespaces,
            pods,
            containers,
            images,
            gpu_only,
        } = self.filter.clone();
        Filter {
            executables,
            users,
            cgroups,
            units,
            pods: PodFilter {
                namespaces,
                pods,
                containers,
                images,
            },
            gpu_only,
        }
    }

    /// Whether a reload cannot bring `other` about.
    pub(super) fn needs_restart_for(&self, other: &Self) -> bool {
        let fixed = |config: &Self| {
            (
                config.output.clone(),
                config.patch,
                config.hold_at_start,
                config.start_probes,
                config.hold_timeout,
                config.command_lines,
                config.gpu_flush,
                (config.host_name.clone(), config.runtime_folder.clone()),
                config.metrics,
                (config.upload.clone(), config.window),
                (config.service.clone(), config.upload_timeout),
            )
        };
        fixed(self) != fixed(other)
    }
}

fn read(path: &Path) -> anyhow::Result<Config> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the configuration {}", Text::of(path)))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "{} is larger than a configuration can be (1 MiB)",
        Text::of(path)
    );
    parse(&bytes).map_err(|cause| anyhow!("{}, {cause}", Text::of(path)))
}

fn parse(bytes: &[u8]) -> Result<Config, String> {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let line_at = |offset: usize| {
        text.as_bytes()[..offset]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count()
            + 1
    };
    let describe = |cause: toml::de::Error| {
        format!(
            "line {}: {}",
            line_at(cause.span().map_or(0, |span| span.start)),
            Text::of(cause.message())
        )
    };
    // The escaped line shows what an editor does not, such as a no-break space.
    let mut table = DeTable::parse(&text).map_err(|cause| {
        let number = line_at(cause.span().map_or(0, |span| span.start));
        let line = text.lines().nth(number - 1).unwrap_or_default();
        // The rest of a URL may have a password.
        let line = line.split_inclusive("://").next().unwrap_or_default();
        let start: String = line.chars().take(MAX_QUOTED_CHARS).collect();
        format!("{}, in {start:?}", describe(cause))
    })?;
    normalise_keys(table.get_mut())
        .map_err(|offset| format!("line {}: duplicate key", line_at(offset)))?;
    Config::deserialize(toml::de::Deserializer::from(table)).map_err(describe)
}

/// Takes `Size-Limit` for `size_limit`. Fails with the offset of a key that is then there twice.
fn normalise_keys(table: &mut DeTable<'_>) -> Result<(), usize> {
    for (mut key, mut value) in std::mem::take(table) {
        *key.get_mut() = key.get_ref().to_lowercase().replace('-', "_").into();
        if let DeValue::Table(inner) = value.get_mut() {
            normalise_keys(inner)?;
        }
        let offset = key.span().start;
        if table.insert(key, value).is_some() {
            return Err(offset);
        }
    }
    Ok(())
}

/// A string, or a number in place of one, read as the flag's value would be.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a number")]
enum Word {
    Text(String),
    Number(u64),
}

impl Word {
    fn read<T, E: de::Error>(self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, E> {
        let text = match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
        };
        parse(&text).map_err(|cause| E::custom(format!("{text:?}: {cause}")))
    }
}

fn read_period<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Duration>, D::Error> {
    Word::deserialize(value)?.read(period).map(Some)
}

fn read_hold_timeout<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Duration>, D::Error> {
    Word::deserialize(value)?.read(hold_timeout).map(Some)
}

fn read_size<'de, D: Deserializer<'de>>(value: D) -> Result<Option<u64>, D::Error> {
    Word::deserialize(value)?.read(size).map(Some)
}

fn read_list<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    value: D,
) -> Result<Vec<T>, D::Error> {
    let read =
        |word: Word| word.read(|text| text.parse().map_err(|cause: T::Err| cause.to_string()));
    Vec::deserialize(value)?.into_iter().map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "interval = \"5min\"\nsize_limit = \"2KiB\"\ntrace = false\n[filter]\nusers = [\"root\", 7]\n";

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let utf_16: Vec<u8> = format!("\u{feff}{CLEAN}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let typed = format!(
            "\u{feff}\n\n{}",
            CLEAN
                .replace('\n', "\r\n")
                .replace("size_limit", "Size-Limit")
                .replace("[filter]", "[Filter]")
        );
        for bytes in [CLEAN.as_bytes(), typed.as_bytes(), &utf_16] {
            let config = parse(bytes).unwrap();
            assert_eq!(
                (config.interval, config.size_limit, config.trace),
                (Some(Duration::from_secs(300)), Some(2048), Some(false))
            );
            assert_eq!(
                config
                    .filter
                    .users
                    .iter()
                    .map(|user| user.0)
                    .collect::<Vec<_>>(),
                [0, 7]
            );
        }
    }

    #[test]
    fn the_packaged_file_is_valid_and_shows_every_key() {
        let packaged = include_str!("../../../packaging/config.toml");
        let config = parse(packaged.as_bytes()).unwrap();
        assert_eq!(config.output.unwrap(), Path::new("/var/lib/profdrain"));

        let uncomment = |line: &'static str| {
            let setting = line.strip_prefix('#').filter(|rest| rest.contains(" = "));
            setting.unwrap_or(line)
        };
        let lines: Vec<_> = packaged.lines().map(uncomment).collect();
        let whole = lines.join("\n");
        parse(whole.as_bytes()).unwrap();
        // A flag's id is its field's name, and so its key. A second flag for a key has `no_` before it.
        let flags = <Config as clap::Args>::augment_args(clap::Command::new("daemon"));
        for id in flags.get_arguments().map(clap::Arg::get_id) {
            let key = id.as_str().trim_start_matches("no_");
            assert!(whole.contains(&format!("\n{key} = ")), "{key}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let mistakes = [
            (
                "trace = true\nintervall = \"1s\"",
                "line 2: unknown field `intervall`",
            ),
            ("\n\ninterval = 30", "line 3: \"30\": time unit needed"),
            (
                "[filter]\nusers = [\"no such one\"]",
                "line 2: \"no such one\": there is no user",
            ),
            (
                "[filter]\nexecutables = [\"[a\"]",
                "line 2: \"[a\": unclosed",
            ),
            ("size_limit = \"lots\"", "line 1: \"lots\": a size is"),
            ("trace = true\nTRACE = false", "duplicate key"),
            ("trace = \n", "line 1: "),
            ("\ntrace =\u{a0}true", r#"in "trace =\u{a0}true""#),
            ("```toml\n", r#"in "```toml""#),
        ];
        for (text, expected) in mistakes {
            let message = parse(text.as_bytes()).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
