//! What the watch must know of the running kernel, from the types that the kernel publishes.

use anyhow::{Context, anyhow, bail};
use btfparse::{Offset, Readable, TypeInformation};
use collector_common::watch::Offsets;

const TYPES: &str = "/sys/kernel/btf/vmlinux";

pub(super) struct KernelTypes(TypeInformation);

struct Bytes(Vec<u8>);

impl Readable for Bytes {
    fn read(&self, offset: u64, into: &mut [u8]) -> btfparse::Result<()> {
        let bytes = self
            .0
            .get(offset as usize..)
            .and_then(|rest| rest.get(..into.len()));
        into.copy_from_slice(
            bytes.ok_or_else(|| btfparse::Error::new(btfparse::ErrorKind::EOF, "cut short"))?,
        );
        Ok(())
    }
}

impl KernelTypes {
    pub(super) fn load() -> anyhow::Result<Self> {
        let bytes = std::fs::read(TYPES).with_context(|| {
            format!("the kernel must be built with CONFIG_DEBUG_INFO_BTF: {TYPES}")
        })?;
        TypeInformation::new(&Bytes(bytes))
            .map(Self)
            .map_err(|cause| anyhow!("cannot parse {TYPES}: {cause:?}"))
    }

    /// The first of `paths` that the structure has; fields get new names between releases.
    fn offset(&self, structure: &str, paths: &[&str]) -> anyhow::Result<u32> {
        // Variables and functions share the structures' names.
        let ids = self
            .0
            .get()
            .iter()
            .filter(|(_, found)| matches!(found, btfparse::TypeVariant::Struct(_)));
        for (&id, _) in
            ids.filter(|(id, _)| self.0.name_of(**id).is_some_and(|name| name == structure))
        {
            if let Some((_, Offset::ByteOffset(offset))) = paths
                .iter()
                .find_map(|path| self.0.offset_of(id, path).ok())
            {
                return Ok(offset);
            }
        }
        bail!(
            "this kernel's struct {structure} has no {}; upgrade profdrain",
            paths[0]
        )
    }

    pub(super) fn offsets(&self) -> anyhow::Result<Offsets> {
        Ok(Offsets {
            file_inode: self.offset("file", &["f_inode"])?,
            file_dentry: self.offset("file", &["f_path.dentry"])?,
            file_mount: self.offset("file", &["f_path.mnt"])?,
            dentry_parent: self.offset("dentry", &["d_parent"])?,
            dentry_name_hash: self.offset("dentry", &["d_name.hash_len"])?,
            inode_number: self.offset("inode", &["i_ino"])?,
            inode_super_block: self.offset("inode", &["i_sb"])?,
            inode_changed_seconds: self.offset("inode", &["i_ctime_sec", "__i_ctime.tv_sec"])?,
            inode_changed_nanoseconds: self
                .offset("inode", &["i_ctime_nsec", "__i_ctime.tv_nsec"])?,
            super_block_device: self.offset("super_block", &["s_dev"])?,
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
