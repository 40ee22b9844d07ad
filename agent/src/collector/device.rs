//! Finding a process's GPU code objects, through the HSA runtime's list for debuggers.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;

use tracing::{debug, warn};

use super::image::Image;
use super::ledger::Ledger;
use super::load::LoadKey;
use crate::module::{CodeObject, StatedVersion};
use crate::process::{CodeObjectUri, HostMemory, ListEntry, LoaderList, Thread};
use crate::reading::Memory;
use crate::store::{Content, ModuleEntry, Name};
use crate::text::Text;

/// The largest code object that is copied. rocBLAS's and MIOpen's are a few hundred megabytes.
const MAX_CODE_OBJECT_BYTES: u64 = 2 << 30;

#[derive(Default)]
pub(super) struct CodeObjects {
    /// Every listed object, with its load if it is instrumented.
    known: HashMap<ListEntry, Option<LoadKey>>,
    /// The list as it was last seen, without those that have yet to be known.
    order: Vec<ListEntry>,
    /// The `r_brk` of each runtime that has started.
    pub(super) notifiers: Vec<u64>,
    /// The end of the list, where the runtime adds.
    last: Option<ListEntry>,
    /// Whether the change that the runtime last announced is an addition.
    pub(super) is_adding: bool,
    has_seen_any: bool,
    has_seen_instrumented: bool,
}

impl Image {
    pub(super) fn device_lists(&self) -> impl Iterator<Item = u64> {
        self.host
            .iter()
            .filter_map(|module| Some(module.address_of(module.file.device_list?)))
    }

    pub(super) fn listed(&mut self, thread: Thread) -> io::Result<Vec<ListEntry>> {
        let memory = HostMemory(thread);
        let (mut entries, mut notifiers) = (Vec::new(), Vec::new());
        let mut earlier = self.devices.order.as_slice();
        for address in self.device_lists() {
            let list = LoaderList::read(&memory, address)?;
            notifiers.extend((list.notifier != 0).then_some(list.notifier));
            entries
                .extend(list.entries_since(std::mem::take(&mut earlier).iter().copied(), &memory)?);
        }
        self.has_stale_sites |= self.devices.notifiers != notifiers;
        self.devices.notifiers = notifiers;
        Ok(entries)
    }

    /// A forked child has a copy of its parent's list, and no use of the GPU memory behind it.
    pub(super) fn disown_code_objects(&mut self, thread: Thread) {
        let inherited = self.listed(thread).unwrap_or_default();
        (self.devices.known).extend(inherited.iter().map(|&entry| (entry, None)));
        self.devices.order = inherited;
    }

    /// Opens the loads that have come, and returns those that have left the list.
    pub(super) fn update_code_objects(
        &mut self,
        thread: Thread,
        ledger: &mut Ledger,
    ) -> Vec<LoadKey> {
        let entries = match self.listed(thread) {
            Ok(entries) => entries,
            Err(cause) => {
                debug!(
                    "{}: cannot read the list of code objects: {cause}",
                    ledger.who()
                );
                return Vec::new();
            }
        };
        // A change is one stretch of the list as a rule, so only that is looked into.
        let order = &mut self.devices.order;
        let is_same = |(old, new): &(&ListEntry, &ListEntry)| old == new;
        let start = order.iter().zip(&entries).take_while(is_same).count();
        let backwards = order[start..]
            .iter()
            .rev()
            .zip(entries[start..].iter().rev());
        let end = backwards.take_while(is_same).count();
        let after = order.split_off(order.len() - end);
        let (old, new) = (order.split_off(start), &entries[start..entries.len() - end]);

        let present: HashSet<_> = new.iter().collect();
        let went = old.iter().filter(|entry| !present.contains(entry));
        let went = went.filter_map(|entry| self.devices.known.remove(entry)?);
        let went: Vec<_> = went.collect();
        self.open_code_objects(new, thread, ledger);
        self.devices.order.extend(after);
        self.devices.last = entries.last().copied();
        went
    }

    /// Opens what has been added without walking the whole list, which would make loading
    /// quadratic. Returns false if the list's end is not known.
    pub(super) fn append_code_objects(&mut self, thread: Thread, ledger: &mut Ledger) -> bool {
        let last = self
            .devices
            .last
            .filter(|_| self.device_lists().count() == 1);
        let added = last.and_then(|last| last.followers(&HostMemory(thread)));
        let Some(added) = added.filter(|added| !added.is_empty()) else {
            return false;
        };
        self.devices.last = added.last().copied();
        // A list that runs in a circle leads to some that are known.
        let is_new = |entry: &ListEntry| !self.devices.known.contains_key(entry);
        let added: Vec<_> = added.into_iter().filter(is_new).collect();
        self.open_code_objects(&added, thread, ledger);
        true
    }

    fn key_of(&self, entry: ListEntry) -> LoadKey {
        LoadKey {
            image: self.id,
            bias: entry.bias,
            file: None,
        }
    }

    /// Puts them at the end of the order.
    fn open_code_objects(&mut self, entries: &[ListEntry], thread: Thread, ledger: &mut Ledger) {
        for &entry in entries {
            if !self.devices.known.contains_key(&entry) {
                // A list that names one object twice must not double its counts. A load that is gone
                // leaves the ledger after this, and its successor is opened at the next look.
                if ledger.load(self.key_of(entry)).is_some() {
                    continue;
                }
                let key = self.open_code_object(entry, thread, ledger);
                self.devices.known.insert(entry, key);
                self.devices.has_seen_any = true;
            }
            self.devices.order.push(entry);
        }
    }

    /// The code object and its URI, if it is instrumented.
    pub(super) fn analyse_listed(
        &self,
        entry: ListEntry,
        thread: Thread,
        stated: StatedVersion,
    ) -> Option<(CodeObject, Vec<u8>)> {
        let uri = || entry.name(&HostMemory(thread)).unwrap_or_default();
        let source = || {
            read_source(&CodeObjectUri::parse(&uri())?, thread, self)
                .inspect_err(|cause| debug!("cannot read {}: {cause}", Text(&uri())))
                .ok()
        };
        let loaded =
            |offset: u64, into: &mut [u8]| self.memory.read(entry.bias.wrapping_add(offset), into);
        let object = CodeObject::analyse(&loaded, &source, stated)?;
        Some((object, uri()))
    }

    fn open_code_object(
        &mut self,
        entry: ListEntry,
        thread: Thread,
        ledger: &mut Ledger,
    ) -> Option<LoadKey> {
        let key = self.key_of(entry);
        let (object, uri) = self.analyse_listed(entry, thread, ledger.context.stated)?;
        self.devices.has_seen_instrumented = true;

        let path = match CodeObjectUri::parse(&uri) {
            Some(CodeObjectUri::File { path, .. }) => Some(path),
            _ => None,
        };
        let copy = Name::code_object(&object.target, object.digest);
        let mut module = ModuleEntry {
            target: object.target,
            path: path
                .as_ref()
                .map(|path| path.to_string_lossy().into_owned()),
            uri: String::from_utf8_lossy(&uri).into_owned(),
            build_id: None,
            digest: object.digest.to_string(),
            object: object.file.is_some().then(|| copy.to_string()),
        };
        let layout = match object.layout {
            Ok(layout) => layout,
            Err(refusal) => {
                ledger.refuse(
                    ModuleEntry {
                        object: None,
                        ..module
                    },
                    &refusal.to_string(),
                );
                return None;
            }
        };
        module.build_id = layout.build_id().map(hex::encode);
        let label = path
            .as_ref()
            .and_then(|path| path.file_name())
            .map_or(b"memory".as_slice(), |name| name.as_bytes());
        let name = ledger.name_for(&module, label);
        ledger.watch.module_loaded(&module);
        let is_new = ledger.open(name.clone(), module, key, layout);
        let module = &mut ledger.accounts[&name].entry.module;
        match object.file {
            Some(file) if is_new || module.object.is_none() => {
                module.object = Some(copy.to_string());
                ledger
                    .context
                    .store
                    .put_if_missing(copy, Content::Bytes(file));
            }
            None if is_new && ledger.context.store.folder().contains(&copy) => {
                module.object = Some(copy.to_string());
            }
            None if is_new => warn!(
                "{}: the file or buffer that it was loaded from is gone, so give llvm-cov your own copy",
                ledger.which(&ledger.accounts[&name].entry.module)
            ),
            _ => {}
        }
        Some(key)
    }

    /// Why a process that has the HSA runtime gave no device profile, if it had no module to give.
    pub(super) fn why_no_code_objects(&self) -> Option<&'static str> {
        if self.devices.has_seen_instrumented || self.device_lists().next().is_none() {
            None
        } else if self.devices.has_seen_any {
            Some("no loaded segments have counters")
        } else if self.has_opened_gpu {
            Some("no loaded segments")
        } else {
            Some("no GPU agents present in it, and no loaded segments")
        }
    }
}

fn read_source(uri: &CodeObjectUri, thread: Thread, image: &Image) -> io::Result<Vec<u8>> {
    let within_limit = |size: u64| match size {
        ..=MAX_CODE_OBJECT_BYTES => Ok(size),
        _ => Err(io::Error::other(format!(
            "it is larger than {MAX_CODE_OBJECT_BYTES} bytes"
        ))),
    };
    match uri {
        CodeObjectUri::File { path, offset, size } => {
            // Each code object adds mappings, so all of them are listed only for a deleted file.
            let module = image.host.iter().find(|it| it.mapping.path == *path);
            let known = module.map(|module| module.mapping.clone());
            let mut file = thread
                .open_named(path, known.as_slice())
                .or_else(|_| thread.open_named(path, &thread.mappings()?))?;
            let rest = file.metadata()?.len().saturating_sub(*offset);
            let size = within_limit(size.map_or(rest, |size| size.min(rest)))?;
            file.seek(SeekFrom::Start(*offset))?;
            let mut bytes = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut bytes)?;
            Ok(bytes)
        }
        CodeObjectUri::Memory { address, size } => {
            let mut bytes = vec![0; within_limit(*size)? as usize];
            HostMemory(thread).read(*address, &mut bytes)?;
            Ok(bytes)
        }
    }
}
