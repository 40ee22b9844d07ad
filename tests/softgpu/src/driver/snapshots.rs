//! The lists of queues and of GPUs that a debugger asks for.

use std::sync::atomic::Ordering::SeqCst;

use nix::errno::Errno;

use crate::shared::Shared;
use crate::topology::{
    APERTURE_MASK, GLOBAL_APERTURE, LDS_APERTURE, Machine, PRIVATE_APERTURE, gpu_id,
};

#[repr(C)]
pub struct Snapshot {
    exceptions_to_clear: u64,
    entries: *mut u8,
    /// On the way in there is room for this many, and on the way out there are this many.
    count: u32,
    entry_size: u32,
}

/// A structure that has these fields.
pub fn bytes(wide: &[u64], narrow: &[u32]) -> Vec<u8> {
    let wide = wide.iter().flat_map(|field| field.to_le_bytes());
    wide.chain(narrow.iter().flat_map(|field| field.to_le_bytes()))
        .collect()
}

impl Snapshot {
    pub fn of_queues(&mut self, shared: &Shared) -> nix::Result<()> {
        let entries = shared
            .existing_queues()
            .zip(0..)
            .map(|((id, queue), index)| {
                let cleared = if index < self.count {
                    self.exceptions_to_clear
                } else {
                    0
                };
                let exceptions = queue.exceptions.fetch_and(!cleared, SeqCst);
                let [ring, write, read, save_area] =
                    queue.addresses.each_ref().map(|it| it.load(SeqCst));
                let [gpu, ring_size, kind, save_area_size] = [
                    &queue.gpu_id,
                    &queue.ring_size,
                    &queue.kind,
                    &queue.save_area_size,
                ]
                .map(|it| it.load(SeqCst));
                bytes(
                    &[exceptions, ring, write, read, save_area],
                    &[id, gpu, ring_size, kind, save_area_size, 0],
                )
            });
        self.fill(&entries.collect::<Vec<_>>(), 64)
    }

    pub fn of_devices(&mut self, machine: Machine) -> nix::Result<()> {
        const PROPERTIES: [&str; 15] = [
            "location_id",
            "vendor_id",
            "device_id",
            "revision_id",
            "subsystem_vendor_id",
            "subsystem_device_id",
            "fw_version",
            "gfx_target_version",
            "simd_count",
            "max_waves_per_simd",
            "array_count",
            "simd_arrays_per_engine",
            "num_xcc",
            "capability",
            "debug_prop",
        ];
        let wide = [
            0,
            LDS_APERTURE,
            LDS_APERTURE | APERTURE_MASK,
            PRIVATE_APERTURE,
            PRIVATE_APERTURE | APERTURE_MASK,
            GLOBAL_APERTURE[0],
            GLOBAL_APERTURE[1],
        ];
        let entries = (1..=machine.gpus).map(|node| {
            let properties = PROPERTIES.map(|name| machine.property(node, name) as u32);
            bytes(&wide, &[&[gpu_id(node)][..], &properties].concat())
        });
        self.fill(&entries.collect::<Vec<_>>(), 120)
    }

    fn fill(&mut self, entries: &[Vec<u8>], own_size: u32) -> nix::Result<()> {
        if self.entry_size == 0 {
            return Err(Errno::EINVAL);
        }
        let (stride, size) = (self.entry_size as usize, self.entry_size.min(own_size));
        for (index, entry) in entries.iter().take(self.count as usize).enumerate() {
            if self.entries.is_null() {
                return Err(Errno::EFAULT);
            }
            // SAFETY: the ioctl's caller gave room for `count` entries of that stride.
            unsafe { (self.entries.add(index * stride)).copy_from(entry.as_ptr(), size as usize) };
        }
        (self.count, self.entry_size) = (entries.len() as u32, size);
        Ok(())
    }
}
