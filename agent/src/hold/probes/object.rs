//! Loading the embedded object. aya's own loader parses the kernel's BTF, which these programs do
//! not need and which takes longer than all else in a short run, and it has no multi-links.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, anyhow};
use aya::maps::{Map, MapData, MapError};
use aya_obj::Function;
use aya_obj::btf::BtfFeatures;
use aya_obj::generated::{BPF_F_NO_PREALLOC, bpf_map_type};
use collector_common::watch::OWN_TURN;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

use super::{ProbesError, task_works};
use crate::sys::bpf::{self, Hook};

/// Before Linux 6.4 a log that is too long loses its end, which has the cause.
const LOG_BYTES: usize = (1 << 24) - 1;
const QUOTED_LOG_LINES: usize = 6;

pub(super) struct Object {
    parsed: aya_obj::Object,
    types: OwnedFd,
    maps: HashMap<String, (u32, MapData)>,
}

/// When a hash map gets the memory for its entries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Allocation {
    AsNeeded,
    InAdvance,
}

/// Before Linux 5.11 maps and programs count as locked memory. The limit is put back afterwards,
/// because the command of `run` inherits it.
fn without_lock_limit<T>(load: impl FnOnce() -> T) -> T {
    let set = |soft, hard| setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard);
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_MEMLOCK) else {
        return load();
    };
    let _ = set(RLIM_INFINITY, RLIM_INFINITY).or_else(|_| set(hard, hard));
    let loaded = load();
    set(soft, hard).expect("a limit can always be lowered");
    loaded
}

/// Tells whether the kernel has such programs and the agent may load them, by loading an empty one.
pub(super) fn check_hook(hook: Hook) -> Result<OwnedFd, ProbesError> {
    let loaded = without_lock_limit(|| bpf::load_empty_program(hook));
    loaded.map_err(|cause| match cause.raw_os_error() {
        Some(libc::EPERM) => ProbesError::NoRights {
            needed: &["BPF", "PERFMON"],
        },
        Some(libc::EINVAL | libc::ENOSYS | libc::E2BIG) => ProbesError::OldKernel,
        _ => ProbesError::Other(cause.into()),
    })
}

fn create_map(
    name: &str,
    mut definition: aya_obj::Map,
    allocation: Allocation,
) -> Result<MapData, ProbesError> {
    if name == task_works::MAP {
        let create = || {
            Ok(MapData::from_fd(task_works::create_map(
                definition.max_entries(),
            )?)?)
        };
        return without_lock_limit::<anyhow::Result<_>>(create)
            .map_err(|it| it.context("the map of task works").into());
    }
    if let (aya_obj::Map::Legacy(map), Allocation::InAdvance) = (&mut definition, allocation) {
        map.def.map_flags &= !BPF_F_NO_PREALLOC;
    }
    let created = without_lock_limit(|| MapData::create(definition, name, None));
    created.map_err(|cause| match &cause {
        MapError::CreateError { io_error, .. } => match io_error.raw_os_error() {
            Some(libc::EINVAL) => ProbesError::OldKernel,
            // The rights were enough for a program.
            Some(libc::EPERM) => {
                anyhow!("the limit on locked memory (ulimit -l) leaves no room for map {name}")
                    .into()
            }
            _ => anyhow!("map {name}: {io_error}").into(),
        },
        _ => anyhow::Error::from(cause).into(),
    })
}

impl Object {
    /// Makes the maps for which `is_needed` holds. A program that uses another cannot be loaded.
    pub(super) fn load(
        is_needed: impl Fn(&str) -> bool,
        allocation: Allocation,
    ) -> Result<Self, ProbesError> {
        let mut parsed = aya_obj::Object::parse(aya::include_bytes_aligned!("../probes.bpf.o"))
            .context("the embedded object is damaged")?;
        let definitions: Vec<_> = parsed.maps.drain().collect();
        let mut maps = HashMap::new();
        for (name, definition) in definitions.iter().filter(|(name, _)| is_needed(name)) {
            let map = create_map(name, definition.clone(), allocation)?;
            maps.insert(name.clone(), (definition.map_type(), map));
        }

        // Only the types of functions are needed, so every kind that Linux 5.10 lacks is replaced.
        let features = BtfFeatures::new(true, true, true, false, false, false, false, false);
        let types = parsed
            .fixup_and_sanitize_btf(&features)
            .context("its types")?;
        let types = bpf::load_types(&types.context("it has no types")?.to_bytes())
            .context("the kernel refuses their types")?;

        let text: HashSet<usize> = parsed
            .functions
            .keys()
            .map(|&(section, _)| section)
            .collect();
        let descriptors = definitions.iter().map(|(name, definition)| {
            (
                name.as_str(),
                (maps.get(name)).map_or(-1, |(_, map)| map.fd().as_fd().as_raw_fd()),
                definition,
            )
        });
        parsed
            .relocate_maps(descriptors, &text)
            .context("its maps")?;
        parsed.relocate_calls(&text).context("its calls")?;
        Ok(Self {
            parsed,
            types,
            maps,
        })
    }

    /// For the programs that schedule task works. `function` is the id of the kernel's function for that.
    pub(super) fn link_task_works(&mut self, function: u32) {
        let programs = self.parsed.functions.values_mut();
        programs.for_each(|it| task_works::link_calls(&mut it.instructions, function));
    }

    /// A refusal comes with the end of the verifier's log.
    pub(super) fn program(&self, name: &str, hook: Hook) -> anyhow::Result<OwnedFd> {
        self.explained(name, self.function(name), hook)
    }

    /// One of two copies (`probes/src/turns.rs`).
    pub(super) fn program_in_turn(
        &self,
        name: &str,
        hook: Hook,
        turn: u32,
    ) -> anyhow::Result<OwnedFd> {
        let mut function = self.function(name).clone();
        let own_turn =
            (function.instructions.iter_mut()).find(|it| it.imm == OWN_TURN.cast_signed());
        own_turn.context("the program takes no turns")?.imm = turn.cast_signed();
        self.explained(name, &function, hook)
    }

    fn explained(&self, name: &str, function: &Function, hook: Hook) -> anyhow::Result<OwnedFd> {
        self.verify(name, function, hook, &mut []).or_else(|cause| {
            let mut log = vec![0; LOG_BYTES];
            self.verify(name, function, hook, &mut log)
                .map_err(|_| anyhow!("the kernel refuses `{name}`: {cause}{}", end_of(&log)))
        })
    }

    /// For a program that has a fallback, and so needs no log.
    pub(super) fn try_program(&self, name: &str, hook: Hook) -> io::Result<OwnedFd> {
        self.verify(name, self.function(name), hook, &mut [])
    }

    fn function(&self, name: &str) -> &Function {
        &self.parsed.functions[&self.parsed.programs[name].function_key()]
    }

    fn verify(
        &self,
        name: &str,
        function: &Function,
        hook: Hook,
        log: &mut [u8],
    ) -> io::Result<OwnedFd> {
        let (license, types) = (&self.parsed.license, self.types.as_fd());
        without_lock_limit(|| bpf::load_program(name, function, license, types, hook, log))
    }

    pub(super) fn map_descriptor(&self, name: &str) -> BorrowedFd<'_> {
        self.maps[name].1.fd().as_fd()
    }

    pub(super) fn take_map<T: TryFrom<Map, Error = MapError>>(
        &mut self,
        name: &str,
    ) -> anyhow::Result<T> {
        let (kind, data) = self
            .maps
            .remove(name)
            .with_context(|| format!("no map {name}"))?;
        let map = match bpf_map_type::try_from(kind) {
            Ok(bpf_map_type::BPF_MAP_TYPE_ARRAY) => Map::Array(data),
            Ok(bpf_map_type::BPF_MAP_TYPE_RINGBUF) => Map::RingBuf(data),
            _ => Map::HashMap(data),
        };
        Ok(T::try_from(map)?)
    }
}

fn end_of(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(&log[..memchr::memchr(0, log).unwrap_or(log.len())]);
    let lines: Vec<_> = log.lines().collect();
    match &lines[lines.len().saturating_sub(QUOTED_LOG_LINES)..] {
        [] => String::new(),
        last => format!("; the verifier's log ends: {}", last.join(" | ")),
    }
}

#[cfg(test)]
mod tests {
    use super::{Allocation, Hook, Object, check_hook};

    #[test]
    fn a_refused_program_comes_with_the_verifiers_reason() {
        if let Err(cause) = check_hook(Hook::Tracepoint) {
            return eprintln!("SKIPPED: {cause}");
        }
        let without_maps = Object::load(|_| false, Allocation::AsNeeded).unwrap();
        let refusal = without_maps.program("watch_by_copy", Hook::Tracepoint);
        let message = format!("{:#}", refusal.unwrap_err());
        assert!(
            message.contains("not pointing to valid bpf_map"),
            "{message}"
        );
    }
}
