//! An executable or a shared library of the host.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use collector_common::SiteKind;
use object::{LittleEndian as LE, elf};

use super::dynamic::{Dynamic, Symbol};
use super::elf::{Elf, Form, ReadAt, string_in};
use super::mapping_key::MappingKey;
use super::runtime_use::{Requests, RuntimeUse};
use super::sections::{SectionTable, read_layout};
use super::unwind_tables::UnwindTables;
use super::{
    Digest, Function, PatchPlan, Segment, Spawning, StatedVersion, raw_exec, remap, runtime,
};
use crate::format::{Layout, LayoutError, Region, Sections, VersionWord};
use crate::process::shortage;

const PROBED: [(&str, SiteKind); 13] = [
    ("exit", SiteKind::Exit),
    ("_exit", SiteKind::ImmediateExit),
    ("execve", SiteKind::Exec),
    ("execveat", SiteKind::ExecDescriptor),
    ("fexecve", SiteKind::ExecDescriptor),
    ("fdopen", SiteKind::PoolOpen),
    ("prctl", SiteKind::Sandbox),
    ("syscall", SiteKind::Sandbox),
    ("_dl_debug_state", SiteKind::HostLoader),
    ("hsa_executable_freeze", SiteKind::HsaFreeze),
    ("hsa_shut_down", SiteKind::HsaShutDown),
    ("__lsan_do_leak_check", SiteKind::LeakCheck),
    ("__lsan_do_recoverable_leak_check", SiteKind::LeakCheck),
];
const PROFILE_RUNTIME: [(&str, SiteKind); 2] = [
    ("__llvm_profile_merge_from_buffer", SiteKind::Merge),
    ("__llvm_profile_reset_counters", SiteKind::Reset),
];
const SET_FILE_OBJECT: &str = "__llvm_profile_set_file_object";
const SET_VALUE_SITES: &str = "__llvm_profile_set_num_value_sites";
pub(super) const VERSION_WORD: &str = "__llvm_profile_raw_version";
const HOST_LIST: &str = "_r_debug";
const DEVICE_LIST: &str = "_amdgpu_r_debug";
const FILE_NAME: &str = "__llvm_profile_filename";
const COUNTER_BIAS: &str = "__llvm_profile_counter_bias";
const NO_COUNTER_BIAS: &str = "__llvm_profile_counter_bias_default";
/// A static executable has the linker's code too, but not this.
pub(super) const GLIBC_LINKER: &str = "_rtld_global";
const OTHER_NAMES: [&str; 9] = [
    SET_FILE_OBJECT,
    SET_VALUE_SITES,
    GLIBC_LINKER,
    VERSION_WORD,
    HOST_LIST,
    DEVICE_LIST,
    FILE_NAME,
    COUNTER_BIAS,
    NO_COUNTER_BIAS,
];

const MAX_PATH_BYTES: u64 = 4096;
/// How much of each segment tells apart two builds that have no build id.
const SAMPLE_BYTES: u64 = 64 << 10;
const SAMPLED_SEGMENTS: usize = 8;

/// What one ELF file means for every process that maps it. Addresses are those of link time.
#[derive(Debug)]
pub(crate) struct HostFile {
    pub(crate) span: Region,
    pub(crate) first_load: Region,
    pub(crate) entry: u64,
    /// A few bytes with their addresses, by which a copy of the file is known in memory.
    pub(crate) landmarks: Option<[(u64, Vec<u8>); 2]>,
    pub(crate) interpreter: Option<PathBuf>,
    /// It has its own C library, and so the sites that are otherwise in libc.
    pub(crate) is_static_executable: bool,
    /// None if the file is not instrumented.
    pub(crate) layout: Option<Result<Arc<Layout>, LayoutError>>,
    /// Means nothing for a file that is not instrumented.
    pub(crate) digest: Digest,
    /// None if it has nothing for a coverage report.
    pub(crate) mapping: Option<MappingKey>,
    /// `_r_debug`, in a dynamic linker or a static executable.
    pub(crate) host_list: Option<u64>,
    /// `_amdgpu_r_debug`.
    pub(crate) device_list: Option<u64>,
    /// Those that symbols name, and a dynamic linker's `munmap`. See also [`Self::runtime_functions`].
    pub(crate) functions: Vec<Function>,
    /// Whether it has a coverage mapping, or may have been stripped of one.
    pub(crate) may_have_lines: bool,
    /// Whether LeakSanitizer's runtime is in this file.
    pub(crate) leak_checker: bool,
    /// Whether the built-in profile name has `%m`. True also if a stripped file does not tell.
    pub(crate) default_name_merges: bool,
    segments: Vec<Segment>,
    runtime_functions: OnceLock<Vec<Function>>,
    /// None in a stripped file.
    requests: Option<Requests>,
    runtime_use: OnceLock<RuntimeUse>,
    raw_execs: OnceLock<Vec<Function>>,
    /// So that the processes which load a large file together search it once.
    searching: Mutex<()>,
    may_move_code: OnceLock<bool>,
    spawning: OnceLock<Spawning>,
    /// Without the HSA runtime's notifier, and with the first that a process has named.
    patch_plans: [OnceLock<(Option<u64>, Arc<PatchPlan>)>; 2],
}

impl HostFile {
    /// None unless the file is an x86-64 executable or shared library.
    pub(super) fn analyse(
        read_at: ReadAt<'_>,
        len: u64,
        modified: [i64; 2],
        stated: StatedVersion,
    ) -> Option<Self> {
        let elf = Elf::open(read_at, Form::File(len), elf::EM_X86_64)?;
        let table = SectionTable::of(&elf);
        let sections = table.profile_sections();
        let interpreter = interpreter(&elf);
        let symbols = Symbols::of(&elf, &table, sections.is_some());

        let layout = sections.map(|sections| {
            let mut layout = host_layout(&elf, sections?, &symbols, stated)?;
            let bias = symbols.address(COUNTER_BIAS);
            layout.may_have_counter_bias =
                bias.is_none() || bias != symbols.address(NO_COUNTER_BIAS);
            Ok(Arc::new(layout))
        });
        let mut functions = symbols.functions(&elf, &PROBED);
        if symbols.address(GLIBC_LINKER).is_some() && interpreter.is_none() {
            functions.extend(runtime::linker_unmap(&elf));
        }
        let runtime_functions = match layout.is_none() || symbols.has_runtime() {
            true => symbols.functions(&elf, &PROFILE_RUNTIME).into(),
            false => OnceLock::new(),
        };
        let digest = digest(&elf, layout.as_ref());
        let usable = layout.as_ref().and_then(|it| it.as_deref().ok());
        Some(Self {
            span: elf.span(),
            first_load: elf.segments.first()?.in_memory(),
            entry: elf.header.e_entry.get(LE),
            landmarks: landmarks(&elf),
            digest,
            mapping: MappingKey::of((&elf, &table), usable, digest, modified),
            // An executable's own `_r_debug` is a copy that the dynamic linker does not update.
            host_list: symbols.address(HOST_LIST).filter(|_| interpreter.is_none()),
            device_list: symbols.address(DEVICE_LIST),
            may_have_lines: matches!(&layout, Some(Ok(it)) if !it.version.is_ir_level())
                && (table.in_file("__llvm_covmap").len != 0 || !symbols.has_runtime()),
            leak_checker: functions.iter().any(|it| it.kind == SiteKind::LeakCheck),
            default_name_merges: layout.is_some() && default_name_merges(&elf, &symbols),
            is_static_executable: interpreter.is_none()
                && symbols.address(GLIBC_LINKER).is_none()
                && !Dynamic::of(&elf).needs_libraries(),
            interpreter,
            layout,
            functions,
            runtime_functions,
            requests: symbols.has_runtime().then(|| Requests {
                merge: symbols.address(PROFILE_RUNTIME[0].0),
                set_file_object: symbols.address(SET_FILE_OBJECT),
                set_value_sites: symbols.address(SET_VALUE_SITES),
            }),
            runtime_use: OnceLock::new(),
            raw_execs: OnceLock::new(),
            searching: Mutex::default(),
            may_move_code: OnceLock::new(),
            spawning: OnceLock::new(),
            patch_plans: Default::default(),
            segments: elf.segments.clone(),
        })
    }

    pub(crate) fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub(crate) fn file_offset(&self, address: u64) -> Option<u64> {
        (self.segments.iter()).find_map(|segment| segment.file_offset(address, 1))
    }

    /// The link-time address of the code at this offset of the file.
    pub(crate) fn code_address(&self, offset: u64) -> Option<u64> {
        let mut code = self.segments.iter().filter(|it| it.executable);
        let segment = code.find(|it| offset.wrapping_sub(it.file_offset) < it.file_len)?;
        segment.address.checked_add(offset - segment.file_offset)
    }

    pub(crate) fn has_code_at(&self, address: u64) -> bool {
        (self.segments.iter()).any(|it| it.executable && it.file_offset(address, 1).is_some())
    }

    /// `fits` says whether so many bytes may be taken.
    pub(crate) fn unwind_tables(
        &self,
        file: &File,
        fits: impl Fn(u64) -> bool,
    ) -> Option<UnwindTables> {
        self.examine(file, |elf, _| UnwindTables::read(elf, fits))?
    }

    /// Whether `file` still has this build. It can be overwritten once no process runs it.
    pub(crate) fn is_unchanged(&self, file: &File) -> bool {
        self.examine(file, |elf, _| digest(elf, self.layout.as_ref())) == Some(self.digest)
    }

    /// The patches for each of its functions. Only a process knows the HSA runtime's `notifier`.
    pub(crate) fn patch_plan(&self, file: &File, notifier: Option<u64>) -> Option<Arc<PatchPlan>> {
        // One that was made from a part of the file would differ from the plan of the next agent.
        let plan = Arc::new(shortage::or_fail(|| self.make_plan(file, notifier)).ok()??);
        self.patch_plans[usize::from(notifier.is_some())].get_or_init(|| (notifier, plan.clone()));
        self.known_patch_plan(notifier).or(Some(plan))
    }

    /// What [`Self::patch_plan`] has given before.
    pub(crate) fn known_patch_plan(&self, notifier: Option<u64>) -> Option<Arc<PatchPlan>> {
        let (known, plan) = self.patch_plans[usize::from(notifier.is_some())].get()?;
        (*known == notifier).then(|| plan.clone())
    }

    fn make_plan(&self, file: &File, notifier: Option<u64>) -> Option<PatchPlan> {
        let function = |kind, address| Function { kind, address };
        let mut functions = self.functions.clone();
        // A sanitizer's last check is announced by `exit`.
        let exits = self.functions.iter().filter(|it| it.kind == SiteKind::Exit);
        functions.extend(exits.map(|it| function(SiteKind::LeakCheck, it.address)));
        if self.layout.is_some() {
            functions.extend(self.runtime_functions(file));
            functions.extend(self.find_raw_execs(file));
        }
        functions.extend(notifier.map(|address| function(SiteKind::DeviceLoader, address)));
        self.examine(file, |elf, len| PatchPlan::of_file(elf, len, &functions))
    }

    /// None if `file` is not the one that was analysed.
    fn examine<T>(&self, file: &File, look: impl FnOnce(&Elf<'_>, u64) -> T) -> Option<T> {
        let read_at = |offset, into: &mut [u8]| shortage::noted(file.read_exact_at(into, offset));
        let len = file.metadata().ok()?.len();
        let elf = Elf::open(&read_at, Form::File(len), elf::EM_X86_64)?;
        (elf.segments == self.segments).then(|| look(&elf, len))
    }

    /// The profile runtime's `Merge` and `Reset` and, in a stripped static executable, its ways
    /// to `exec`, `_exit` and `prctl`. A stripped file's code is searched, once.
    pub(crate) fn runtime_functions(&self, file: &File) -> Vec<Function> {
        let search = || self.examine(file, |elf, _| runtime::functions(elf));
        shortage::once(&self.runtime_functions, || search().unwrap_or_default())
    }

    /// What [`Self::runtime_functions`] gives, if that needs no search.
    pub(crate) fn known_runtime_functions(&self) -> Option<Vec<Function>> {
        self.runtime_functions.get().cloned()
    }

    /// None until [`Self::find_runtime_use`] has been called.
    pub(crate) fn runtime_use(&self) -> Option<RuntimeUse> {
        self.runtime_use.get().copied()
    }

    /// Searches all of the code, once. Nothing is found out in a shortage.
    pub(crate) fn find_runtime_use(&self, file: &File) {
        let search = |elf: &Elf<'_>, _| {
            let requests = self.requests.or_else(|| runtime::requests(elf));
            RuntimeUse::of(elf, requests.unwrap_or_default())
        };
        let _turn = self.searching.lock();
        self.find_raw_execs(file);
        shortage::once(&self.runtime_use, || {
            self.examine(file, search).unwrap_or_default()
        });
    }

    fn find_raw_execs(&self, file: &File) -> Vec<Function> {
        let known = || match self.is_static_executable {
            true => [self.functions.clone(), self.runtime_functions(file)].concat(),
            false => self.functions.clone(),
        };
        let search = || self.examine(file, |elf, _| raw_exec::sites(elf, known));
        shortage::once(&self.raw_execs, || search().unwrap_or_default())
    }

    /// Those that [`Self::find_runtime_use`] has found.
    pub(crate) fn raw_execs(&self) -> &[Function] {
        self.raw_execs.get().map_or(&[], Vec::as_slice)
    }

    /// Whether its code is known to ask for merges that no `fdopen` announces.
    pub(crate) fn merges_by_itself(&self) -> bool {
        matches!(&self.layout, Some(Ok(layout)) if layout.merges_pools())
            && self.runtime_use().is_some_and(|it| it.merges)
    }

    /// Whether it looks able to replace its code with a copy. Its code is searched, once.
    pub(crate) fn may_move_code(&self, file: &File) -> bool {
        let search = || self.examine(file, |elf, _| remap::remaps_in_place(elf));
        let known = self.may_move_code.get().copied();
        let found = known.or_else(|| shortage::or_fail(search).ok()?);
        // A search that has failed rules nothing out.
        found.is_none_or(|found| *self.may_move_code.get_or_init(|| found))
    }

    /// None until [`Self::find_spawning`] has found out.
    pub(crate) fn spawning(&self) -> Option<&Spawning> {
        self.spawning.get()
    }

    /// Searches all of the code, once. Nothing is found out in a shortage.
    pub(crate) fn find_spawning(&self, file: &File) {
        let search = || self.examine(file, |elf, _| Spawning::of(elf));
        if self.spawning().is_none()
            && let Ok(found) = shortage::or_fail(search)
        {
            (self.spawning).get_or_init(|| found.unwrap_or(Spawning::ByItself));
        }
    }

    /// Roughly the bytes that this keeps allocated.
    pub(super) fn weight(&self) -> u64 {
        let layout = self.layout.as_ref().and_then(|it| it.as_ref().ok());
        let sections = layout.map(|it| *it.sections()).unwrap_or_default();
        let segments = size_of_val(&self.segments[..]) as u64;
        1024 + segments + sections.names.len + sections.records.len
    }
}

/// The definitions of the names above.
struct Symbols(Vec<(&'static str, Symbol)>);

impl Symbols {
    fn of(elf: &Elf<'_>, table: &SectionTable<'_>, is_instrumented: bool) -> Self {
        let dynamic = Dynamic::of(elf);
        let functions = PROBED.iter().chain(&PROFILE_RUNTIME).map(|it| it.0);
        let names: Vec<_> = functions.chain(OTHER_NAMES).collect();
        let mut found = Vec::new();
        if is_instrumented || !dynamic.needs_libraries() {
            found = table.definitions(&names).unwrap_or_default();
        }
        for name in names {
            found.extend(dynamic.lookup(name).into_iter().map(|it| (name, it)));
        }
        Self(found)
    }

    fn address(&self, name: &str) -> Option<u64> {
        let (_, symbol) = self.0.iter().find(|it| it.0 == name)?;
        Some(symbol.st_value.get(LE))
    }

    /// The runtime is hidden, so this is false for a stripped file.
    fn has_runtime(&self) -> bool {
        self.address(PROFILE_RUNTIME[0].0).is_some()
    }

    fn functions(&self, elf: &Elf<'_>, wanted: &[(&str, SiteKind)]) -> Vec<Function> {
        let function = |(name, symbol): &(&str, Symbol)| {
            let (_, kind) = *wanted.iter().find(|it| it.0 == *name)?;
            let address = symbol.st_value.get(LE);
            (symbol.st_type() == elf::STT_FUNC && elf.segment_at(address)?.executable)
                .then_some(Function { kind, address })
        };
        let mut functions: Vec<_> = self.0.iter().filter_map(function).collect();
        functions.sort();
        functions.dedup();
        functions
    }
}

fn host_layout(
    elf: &Elf<'_>,
    sections: Sections,
    symbols: &Symbols,
    stated: StatedVersion,
) -> Result<Layout, LayoutError> {
    let word = match symbols.address(VERSION_WORD) {
        Some(address) => elf.word_at(address),
        None => runtime::version_word(elf),
    };
    let version = word.map(VersionWord::try_from).transpose()?.or(stated.host);
    read_layout(elf, sections, version.ok_or(LayoutError::NoHostVersion)?)
}

/// The ELF header and the end of the code, which no relocation, patch or probe changes.
fn landmarks(elf: &Elf<'_>) -> Option<[(u64, Vec<u8>); 2]> {
    const CODE_BYTES: u64 = 16;
    let code = elf.segments.iter().find(|it| it.executable)?.in_file();
    let mark = |address, len| Some((address, elf.bytes_at(address, len)?));
    Some([
        mark(
            elf.segments.first()?.address,
            size_of_val(&elf.header) as u64,
        )?,
        mark(code.end().checked_sub(CODE_BYTES)?, CODE_BYTES)?,
    ])
}

fn interpreter(elf: &Elf<'_>) -> Option<PathBuf> {
    let region = elf.region_of(elf::PT_INTERP)?;
    Some(OsString::from_vec(string_at(elf, region.address)?).into())
}

fn default_name_merges(elf: &Elf<'_>, symbols: &Symbols) -> bool {
    let name = symbols.address(FILE_NAME);
    name.is_none_or(|address| {
        // The runtime's own empty name may be in `.bss`. A pool's size is one digit, as in `%4m`.
        let name = string_at(elf, address).unwrap_or_default();
        let mut patterns = name.split(|&byte| byte == b'%').skip(1);
        patterns.any(|rest| rest.iter().find(|byte| !byte.is_ascii_digit()) == Some(&b'm'))
    })
}

fn string_at(elf: &Elf<'_>, address: u64) -> Option<Vec<u8>> {
    let bytes = elf.bytes_from(address, MAX_PATH_BYTES)?;
    Some(string_in(&bytes, 0, bytes.len()).into())
}

fn digest(elf: &Elf<'_>, layout: Option<&Result<Arc<Layout>, LayoutError>>) -> Digest {
    let usable = layout.and_then(|layout| layout.as_deref().ok());
    let mut samples = Vec::new();
    if layout.is_some() && usable.and_then(Layout::build_id).is_none() {
        let segments = elf.segments.iter().take(SAMPLED_SEGMENTS);
        samples.extend(segments.filter_map(|it| elf.bytes_from(it.address, SAMPLE_BYTES)));
    }
    // `strip` rewrites what the ELF header says of sections, and leaves the same build.
    if let Some(first) = samples
        .first_mut()
        .filter(|it| it.starts_with(&elf::ELFMAG))
    {
        first.drain(..size_of_val(&elf.header).min(first.len()));
    }
    Digest::of(usable, &samples)
}
