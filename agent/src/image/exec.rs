//! What one exec of a process has loaded.

use std::cell::LazyCell;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::code_objects::{CodeObjects, Opened};
use super::continuous::CounterFiles;
use super::host::HostModules;
use super::host_module::HostModule;
use super::launch::Launch;
use super::linker::{Linker, Touched, Unmapping};
use super::listed::ListedObject;
use super::loads::Loads;
use crate::counts::{LoadKey, Reading};
use crate::module::{FileCache, StatedVersion};
use crate::process::{
    Address, HostMemory, ImageMemory, ListEntry, ListState, Mapping, MappingQuery, Stage, Thread,
    check_unreaped, shortage,
};
use crate::reading::ReadError;

/// What an update has found.
pub(crate) enum Change {
    FileLoaded(HostModule),
    FileUnloaded(HostModule),
    /// An HSA runtime has started, and has a function at which it announces its changes.
    NewNotifiers,
    /// The module's counters are in this mapping of a file (`%c`) from now on.
    CountsInFile {
        module: HostModule,
        mapping: Mapping,
        /// Only this process and its forks can have counted there.
        is_own: bool,
    },
    /// Another run has started that file afresh, so the load is read no more.
    Overwritten(LoadKey),
    /// The load's runtime has mapped another such file.
    SecondFile(LoadKey),
}

/// Takes each instrumented code object as it is found, since each has a copy of its file.
pub(crate) type OnCodeObject<'a> = &'a mut dyn FnMut(LoadKey, ListedObject);

pub(crate) struct Image {
    id: u64,
    memory: ImageMemory,
    launch: Launch,
    stated: StatedVersion,
    host: HostModules,
    linker: Linker,
    code_objects: CodeObjects,
    loads: Loads,
    /// From when a load has come whose runtime could map such a file.
    counter_files: Option<CounterFiles>,
    changes: Vec<Change>,
    forks_often: bool,
}

impl Image {
    /// It knows of no module until it is updated.
    pub(crate) fn open(thread: Thread, files: &Arc<FileCache>) -> io::Result<Self> {
        let (vector, (launch, memory)) = thread.within_one_image(|vector| {
            let launch = shortage::or_fail(|| Launch::of(thread))?;
            Ok((launch, ImageMemory::open(thread, vector)?))
        })?;
        let (id, entry) = (vector.image_id(), vector.value(libc::AT_ENTRY));
        Ok(Self {
            id,
            memory,
            launch,
            stated: files.stated(),
            host: HostModules::new(id, entry.map(Address::new), files.clone()),
            linker: Linker::default(),
            code_objects: CodeObjects::default(),
            loads: Loads::default(),
            counter_files: None,
            changes: Vec::new(),
            forks_often: false,
        })
    }

    /// Only the files that a process has loaded.
    pub(crate) fn glance(thread: Thread, files: &Arc<FileCache>) -> io::Result<HostModules> {
        let mut host = Self::open(thread, files)?.host;
        host.update(thread, Address::ALL, &thread.mappings()?);
        host.add_moved_executable(thread);
        host.add_moved_libraries(thread);
        Ok(host)
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// After an exec or the end.
    pub(crate) fn is_gone(&self) -> bool {
        self.memory.is_gone()
    }

    /// The same, and also while something else keeps the memory that `thread` has left.
    pub(crate) fn is_gone_for(&self, thread: Thread) -> bool {
        self.memory.is_left_by(thread) || self.is_gone()
    }

    pub(crate) fn is_under_valgrind(&self) -> bool {
        self.launch.is_under_valgrind()
    }

    pub(crate) fn forks_often(&self) -> bool {
        self.forks_often
    }

    pub(crate) fn note_forks_often(&mut self) {
        self.forks_often = true;
    }

    pub(crate) fn host(&self) -> &HostModules {
        &self.host
    }

    pub(crate) fn linker(&self) -> &Linker {
        &self.linker
    }

    pub(crate) fn linker_mut(&mut self) -> &mut Linker {
        &mut self.linker
    }

    pub(crate) fn code_objects(&self) -> &CodeObjects {
        &self.code_objects
    }

    /// Why a code object that is listed, or was, has never been read. This tells it once.
    pub(crate) fn take_unread_code_object(&mut self) -> Option<io::Error> {
        self.code_objects.take_unread()
    }

    pub(crate) fn loads(&self) -> &Loads {
        &self.loads
    }

    pub(crate) fn loads_mut(&mut self) -> &mut Loads {
        &mut self.loads
    }

    /// What the updates since the last call have found, in order.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Copies a load's counters.
    pub(crate) fn read(&self, key: LoadKey, thread: Thread) -> Result<Reading, ReadError> {
        if key.is_on_device() {
            return self.loads.read(key, &self.memory, false);
        }
        let counters = (self.loads.layout(key)).map(|it| it.counter_region().address);
        let module = counters.and_then(|it| self.host.at(Address::loaded(key.bias, it)));
        let runtime_use = module.and_then(|it| it.file.runtime_use());
        let may_change_records = runtime_use.is_none_or(|it| it.sets_value_sites);
        self.loads
            .read(key, &HostMemory(thread), may_change_records)
    }

    /// Fails if what has been copied from the host's loads may not have been their counters.
    pub(crate) fn check_unreaped(&self, thread: Thread, stage: Stage) -> io::Result<()> {
        check_unreaped(&self.memory, thread, stage)
    }

    /// The loads whose runtimes are set to merge a pool into their counters.
    pub(crate) fn merging_loads(&self) -> impl Iterator<Item = LoadKey> {
        let merges =
            |module: &&HostModule| self.launch.merges(module) || module.file.merges_by_itself();
        self.host.iter().filter(merges).map(|module| module.key)
    }

    /// Brings the host loads up to date.
    pub(crate) fn update_host(&mut self, thread: Thread) -> io::Result<()> {
        let mappings = thread.mappings()?;
        // After an exec or the end, these were not this image's mappings, or not all of them.
        if self.is_gone_for(thread) {
            return Err(nix::Error::ESRCH.into());
        }
        self.update_range(thread, Address::ALL, &mappings);
        let mut moved = Vec::from_iter(self.host.add_moved_executable(thread));
        // The linker announces a library before that can run, and so before it can move.
        if !self.linker.is_followed() {
            moved.extend(self.host.add_moved_libraries(thread));
        }
        self.add_files(moved);
        self.code_objects.note_mappings(&mappings);
        self.update_counter_files(thread, &mappings);
        Ok(())
    }

    /// The same for a few of them. `None` if that needs a look at everything.
    pub(crate) fn update_host_in(&mut self, thread: Thread, touched: &Touched) -> Option<()> {
        if touched.ranges.is_empty() && touched.entries.is_empty() && self.counter_files.is_none() {
            return Some(());
        }
        let query = MappingQuery::open(thread).ok()?;
        let parts = touched.mappings(&query).ok()?;
        // A load must have one name, so a file system's number is first taken from the listing.
        let mut mappings = parts.iter().flat_map(|(_, mappings)| mappings);
        if self.is_gone_for(thread) || !mappings.all(|it| self.host.has_device(it.file.device)) {
            return None;
        }
        for (range, mappings) in parts {
            self.update_range(thread, range, &mappings);
        }
        if self.counter_files.is_some() {
            self.update_counter_files(thread, &query.shared_and_writable().ok()?);
        }
        let is_found = |entry: &ListEntry| {
            (self.host.at(entry.dynamic)).is_some_and(|module| module.key.bias == entry.bias)
        };
        touched.entries.iter().all(is_found).then_some(())
    }

    /// Whether the dynamic linker that has called `notifier` unmaps its libraries at `unmap`. A
    /// static executable may have loaded a dynamic linker, and still does its own unmapping.
    pub(crate) fn unmaps_at(&self, notifier: Address, unmap: Option<Address>) -> bool {
        let both = self.host.at(notifier).zip(unmap);
        both.is_some_and(|(linker, unmap)| linker.contains(unmap))
            && self.linker.unmapping() != Unmapping::Otherwise
    }

    /// Whether a look would find what is known of the library that starts here.
    pub(crate) fn knows_library_at(&self, start: Address) -> bool {
        self.linker.knows_list()
            && self
                .host
                .at(start)
                .is_some_and(|it| it.mapping.start == start)
    }

    /// For the libraries at whose `munmap` a thread was held until they had been read. They are not
    /// read again, since new loads of the same files may be in their place before the agent hears.
    pub(crate) fn mark_leaving(&mut self, range: Range<Address>) {
        self.linker.note_sure_to_go(&range);
        self.host.mark_leaving(range);
    }

    /// The linker has called its notifier since, so those are gone.
    pub(crate) fn drop_leaving(&mut self) {
        let modules = self.host.take_leaving();
        self.remove_files(modules);
    }

    /// The agent may never hear of that call.
    pub(crate) fn doubt_removal(&mut self) {
        self.host.forget_leaving();
        self.linker.forget_list();
    }

    /// Takes in the change that the linker has finished. `None` if that needs a look at everything.
    pub(crate) fn follow_linker(
        &mut self,
        thread: Thread,
        notifier: Address,
        unmap: Option<Address>,
    ) -> Option<()> {
        let sees_unmaps = self.unmaps_at(notifier, unmap);
        if self.host.host_list(notifier).is_none() {
            self.linker.forget_list();
        }
        let touched = self.linker.end_change(sees_unmaps, HostMemory(thread))?;
        self.update_host_in(thread, &touched)
    }

    /// The linker has finished a change. Returns whether that was the program's start.
    pub(crate) fn end_start(&mut self) -> bool {
        let was_starting = self.linker.is_starting();
        if was_starting {
            self.linker.set_starting(false);
            self.host.make_permanent();
        }
        was_starting
    }

    /// `mappings` are all that there are in `range`.
    fn update_range(&mut self, thread: Thread, range: Range<Address>, mappings: &[Mapping]) {
        let changes = self.host.update(thread, range, mappings);
        self.remove_files(changes.unloaded);
        self.add_files(changes.loaded);
    }

    fn remove_files(&mut self, modules: Vec<HostModule>) {
        for module in modules {
            self.loads.remove(module.key);
            (self.counter_files.iter_mut()).for_each(|files| files.forget(module.key));
            self.changes.push(Change::FileUnloaded(module));
        }
    }

    fn add_files(&mut self, modules: Vec<HostModule>) {
        for module in modules {
            if let Some(layout) = module.layout() {
                self.loads.add(module.key, layout.clone());
                if layout.has_counter_bias() {
                    self.counter_files.get_or_insert_default();
                }
            }
            self.changes.push(Change::FileLoaded(module));
        }
    }

    fn update_counter_files(&mut self, thread: Thread, mappings: &[Mapping]) {
        let (Some(files), memory) = (&mut self.counter_files, HostMemory(thread)) else {
            return;
        };
        for key in files.take_overwritten(&self.loads, memory) {
            self.loads.remove(key);
            self.changes.push(Change::Overwritten(key));
        }
        if !mappings.iter().any(|mapping| mapping.shared) {
            return;
        }
        let candidates = self.host.iter().map(|module| module.key);
        for found in files.find(candidates, &mut self.loads, memory, mappings) {
            let module = self.host.iter().find(|module| module.key == found.key);
            let module = module.expect("each candidate is a module's").clone();
            self.changes.push(Change::CountsInFile {
                is_own: found.wrote_header && !self.launch.merges(&module),
                mapping: found.mapping.clone(),
                module,
            });
        }
        let moved = files.take_with_second_file(&self.loads, memory, mappings);
        (self.changes).extend(moved.into_iter().map(Change::SecondFile));
    }

    /// From now on, [`Change::Overwritten`] tells when the header at this address is another run's.
    pub(crate) fn check_header(&mut self, key: LoadKey, header: Address) {
        (self.counter_files.iter_mut()).for_each(|files| files.check_header(key, header));
    }

    /// A forked child has a copy of its parent's list, and no use of the GPU memory behind it.
    pub(crate) fn disown_code_objects(&mut self, thread: Thread) {
        self.code_objects.disown(&self.host, HostMemory(thread));
    }

    /// An HSA runtime has announced that its list is about to change.
    pub(crate) fn begin_device_change(&mut self, change: ListState) {
        self.code_objects.begin_change(change);
    }

    /// Takes in an announced addition. Returns false if the whole list must be looked at.
    pub(crate) fn end_device_addition(&mut self, thread: Thread, found: OnCodeObject<'_>) -> bool {
        self.with_code_objects(thread, found, |list, host, open| {
            list.end_addition(host, HostMemory(thread), open)
        })
    }

    /// Returns the loads that have left the list. They can be read until they are removed from
    /// [`Self::loads_mut`].
    pub(crate) fn update_code_objects(
        &mut self,
        thread: Thread,
        found: OnCodeObject<'_>,
    ) -> io::Result<Vec<LoadKey>> {
        let notifiers = self.code_objects.notifiers().to_vec();
        let gone = self.with_code_objects(thread, found, |list, host, open| {
            list.update(host, HostMemory(thread), open)
        })?;
        if notifiers != self.code_objects.notifiers() {
            self.changes.push(Change::NewNotifiers);
        }
        Ok((gone.into_iter().map(|bias| device_key(self.id, bias))).collect())
    }

    /// Gives `update` the means to open a code object.
    fn with_code_objects<T>(
        &mut self,
        thread: Thread,
        found: OnCodeObject<'_>,
        update: impl FnOnce(&mut CodeObjects, &HostModules, &mut dyn FnMut(ListEntry) -> Opened) -> T,
    ) -> T {
        let mappings = LazyCell::new(|| thread.mappings());
        // Otherwise it has been freed, or the list is a copy that came with a fork.
        let may_be_mapped = |address| {
            let holds = |it: &Mapping| (it.start..it.end).contains(&address);
            !mappings.as_ref().is_ok_and(|all| !all.iter().any(holds))
        };
        let mut open = |entry: ListEntry| {
            let analysed =
                ListedObject::analyse(entry, thread, &self.memory, &self.host, self.stated);
            let listed = match analysed {
                Ok(Some(listed)) => listed,
                Err(cause) if may_be_mapped(Address::new(entry.bias)) => {
                    return Opened::Unread(cause);
                }
                Ok(None) | Err(_) => return Opened::Plain,
            };
            let key = device_key(self.id, entry.bias);
            let layout = listed.object.layout.clone();
            found(key, listed);
            layout.map_or(Opened::Refused, |layout| {
                self.loads.add(key, layout);
                Opened::Load
            })
        };
        update(&mut self.code_objects, &self.host, &mut open)
    }
}

fn device_key(image: u64, bias: u64) -> LoadKey {
    let file = None;
    LoadKey { image, bias, file }
}
