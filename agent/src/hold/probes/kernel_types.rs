//! What the watch must know of the running kernel, from the types that the kernel publishes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, ensure};
use collector_common::watch::{Offsets, Watching};

use super::btf::Btf;
use super::object::Allocation;
use crate::process::is_in_first_pid_namespace;
use crate::sys::bpf::Hook;

const TYPES: &str = "/sys/kernel/btf/vmlinux";

pub(super) struct KernelTypes(Btf);

impl KernelTypes {
    pub(super) fn load() -> anyhow::Result<Self> {
        let bytes = fs::read(TYPES).with_context(|| {
            format!("the kernel must be built with CONFIG_DEBUG_INFO_BTF: {TYPES}")
        })?;
        let parsed = Btf::parse(bytes).map(Self);
        parsed.with_context(|| format!("cannot parse {TYPES}; upgrade profdrain"))
    }

    /// The first of `paths` that the structure has; fields get new names between releases.
    fn offset(&self, structure: &str, paths: &[&str]) -> anyhow::Result<u32> {
        let in_one = |id| paths.iter().find_map(|path| self.0.offset(id, path));
        let found = self.0.structures(structure).find_map(in_one);
        found.with_context(|| {
            format!(
                "this kernel's struct {structure} has no {}; upgrade profdrain",
                paths[0]
            )
        })
    }

    /// Until it got an allocator for eBPF, the kernel warned of a tracepoint's map that allocates,
    /// which can be set to panic. So this is not found out by trying.
    pub(super) fn allocation(&self) -> Allocation {
        match self.0.structures("bpf_mem_alloc").next() {
            Some(_) => Allocation::AsNeeded,
            None => Allocation::InAdvance,
        }
    }

    /// Until Linux 6.9, detaching a program from a function of the kernel, as a security hook is,
    /// waited for every process that was exiting. A pid namespace's first process exits only after all
    /// others in it, so a hook that is detached in a dying namespace hangs both until the next boot.
    /// The fix came with a field of its own.
    pub(super) fn hooks_can_hang_this_namespace(&self) -> bool {
        let has = |field| self.offset("task_struct", &[field]).is_ok();
        !is_in_first_pid_namespace() && has("rcu_tasks_holdout") && !has("rcu_tasks_exit_list")
    }

    pub(super) fn function(&self, name: &str) -> Option<u32> {
        self.0.function(name)
    }

    pub(super) fn security_hook(&self, name: &str) -> anyhow::Result<Hook> {
        let function = self.0.function(&format!("bpf_lsm_{name}"));
        (function.map(Hook::Security)).context("the kernel is built without CONFIG_BPF_LSM")
    }

    /// Before `bpf_tramp_image`, a thread that slept in the function while its program was detached
    /// returned into freed code.
    pub(super) fn end_of_mmap(&self) -> anyhow::Result<Hook> {
        ensure!(
            self.0.structures("bpf_tramp_image").next().is_some()
                && !self.hooks_can_hang_this_namespace(),
            "a program there could not be detached safely"
        );
        let function = self.0.function("__x64_sys_mmap");
        (function.map(Hook::FunctionExit)).context("the kernel's types lack its function")
    }

    /// What a program needs to find its way from a task to its pid in the agent's namespace.
    pub(super) fn watching(&self) -> anyhow::Result<Watching> {
        let namespace = fs::metadata("/proc/self/ns/pid").context("/proc is not mounted")?;
        Ok(Watching {
            offsets: self.offsets()?,
            namespace: namespace.ino() as u32,
            daemon: std::process::id(),
            ..Watching::default()
        })
    }

    fn offsets(&self) -> anyhow::Result<Offsets> {
        Ok(Offsets {
            file_inode: self.offset("file", &["f_inode"])?,
            file_dentry: self.offset("file", &["f_path.dentry"])?,
            file_mount: self.offset("file", &["f_path.mnt"])?,
            dentry_parent: self.offset("dentry", &["d_parent"])?,
            dentry_name_hash: self.offset("dentry", &["d_name.hash_len"])?,
            inode_number: self.offset("inode", &["i_ino"])?,
            inode_super_block: self.offset("inode", &["i_sb"])?,
            inode_changed_seconds: self.offset(
                "inode",
                &["i_ctime_sec", "__i_ctime.tv_sec", "i_ctime.tv_sec"],
            )?,
            inode_changed_nanoseconds: self.offset(
                "inode",
                &["i_ctime_nsec", "__i_ctime.tv_nsec", "i_ctime.tv_nsec"],
            )?,
            super_block_device: self.offset("super_block", &["s_dev"])?,
            task_flags: self.offset("task_struct", &["flags"])?,
            task_tracing: self.offset("task_struct", &["ptrace"])?,
            task_memory: self.offset("task_struct", &["mm"])?,
            task_files: self.offset("task_struct", &["files"])?,
            files_table: self.offset("files_struct", &["fdt"])?,
            table_entries: self.offset("fdtable", &["fd"])?,
            task_leader: self.offset("task_struct", &["group_leader"])?,
            task_pid: self.offset("task_struct", &["thread_pid"])?,
            memory_program: self.offset("mm_struct", &["exe_file"])?,
            pid_level: self.offset("pid", &["level"])?,
            pid_numbers: self.offset("pid", &["numbers"])?,
            namespace_inode: self.offset("pid_namespace", &["ns.inum"])?,
        })
    }
}
