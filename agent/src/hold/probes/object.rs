//! Loading the embedded object. aya's own loader parses the kernel's BTF, which these programs do
//! not need and which takes longer than all else in a short run, and it has no multi-links.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::Context;
use aya::maps::{Map, MapData, MapError};
use aya_obj::btf::BtfFeatures;
use aya_obj::generated::bpf_map_type;

use super::ProbesError;
use super::syscall::{self, Hook};

pub(super) struct Object {
    parsed: aya_obj::Object,
    types: OwnedFd,
    maps: HashMap<String, (u32, MapData)>,
}

impl Object {
    /// Makes the maps for which `is_needed` holds. A program that uses another cannot be loaded.
    pub(super) fn load(is_needed: impl Fn(&str) -> bool) -> Result<Self, ProbesError> {
        let mut parsed = aya_obj::Object::parse(aya::include_bytes_aligned!("../probes.bpf.o"))
            .context("the embedded object is damaged")?;
        // Every kernel that can run the probes has all of these.
        let features = BtfFeatures::new(true, true, true, true, true, true, true, true);
        let types = parsed
            .fixup_and_sanitize_btf(&features)
            .context("its types")?;
        let types =
            syscall::load_types(&types.context("it has no types")?.to_bytes()).map_err(explain)?;

        let definitions: Vec<_> = parsed.maps.drain().collect();
        let mut maps = HashMap::new();
        for (name, definition) in definitions.iter().filter(|(name, _)| is_needed(name)) {
            let map = MapData::create(definition.clone(), name, None)
                .with_context(|| format!("map {name}"))?;
            maps.insert(name.clone(), (definition.map_type(), map));
        }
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

    /// Loads a sleepable program for multi-links.
    pub(super) fn uprobe(&self, name: &str) -> Result<OwnedFd, ProbesError> {
        self.program(name, Hook::Uprobe).map_err(explain)
    }

    pub(super) fn program(&self, name: &str, hook: Hook) -> io::Result<OwnedFd> {
        let function = &self.parsed.functions[&self.parsed.programs[name].function_key()];
        syscall::load_program(
            name,
            function,
            &self.parsed.license,
            self.types.as_fd(),
            hook,
        )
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

fn explain(cause: io::Error) -> ProbesError {
    match cause.raw_os_error() {
        Some(libc::EPERM) => ProbesError::NoRights {
            needed: &["BPF", "PERFMON"],
        },
        Some(libc::EINVAL | libc::ENOSYS | libc::E2BIG) => ProbesError::OldKernel,
        _ => ProbesError::Other(cause.into()),
    }
}
