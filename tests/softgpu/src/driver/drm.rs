//! The ioctls of a render node: what libdrm needs to open a device and describe it.
//! Numbers and layouts are those of Linux's `drm.h` and `amdgpu_drm.h`.

use super::{Driver, Request};
use crate::fault::fail;

const VERSION: u32 = 0x00;
const GET_CLIENT: u32 = 0x05;
const AMDGPU_INFO: u32 = 0x45;

const INFO_ACCEL_WORKING: u32 = 0x00;
const INFO_READ_MMR_REG: u32 = 0x15;
const INFO_DEV_INFO: u32 = 0x16;

const FAMILY_VEGA: u32 = 141;
const CLOCK_KHZ: u32 = 1_000_000;

#[repr(C)]
struct Buffer {
    length: usize,
    start: *mut u8,
}

impl Buffer {
    /// Copies what fits, and reports the whole length.
    fn fill(&mut self, bytes: &[u8]) {
        if !self.start.is_null() {
            // SAFETY: the ioctl's caller gave room for `length` bytes.
            unsafe {
                self.start
                    .copy_from(bytes.as_ptr(), bytes.len().min(self.length));
            };
        }
        self.length = bytes.len();
    }
}

#[repr(C)]
struct Version {
    numbers: [i32; 3],
    name_date_description: [Buffer; 3],
}

#[repr(C)]
struct Client {
    index: i32,
    authenticated: i32,
}

#[repr(C)]
struct Query {
    answer: *mut u8,
    size: u32,
    topic: u32,
}

pub fn answer(driver: &'static Driver, mut request: Request) -> nix::Result<()> {
    match request.number() {
        VERSION => {
            let version: &mut Version = request.argument()?;
            version.numbers = [3, 57, 0];
            for (buffer, text) in version
                .name_date_description
                .iter_mut()
                .zip(["amdgpu", "0", "soft GPU"])
            {
                buffer.fill(text.as_bytes());
            }
        }
        GET_CLIENT => request.argument::<Client>()?.authenticated = 0,
        AMDGPU_INFO => {
            let query: &mut Query = request.argument()?;
            let words: &[u32] = match query.topic {
                INFO_ACCEL_WORKING => &[1],
                INFO_READ_MMR_REG => &[],
                // Device, three revisions, family, shader engines, arrays in each, counter rate.
                INFO_DEV_INFO => &[
                    driver.machine.pci_device_id(),
                    0,
                    0,
                    0,
                    FAMILY_VEGA,
                    1,
                    1,
                    CLOCK_KHZ,
                ],
                topic => fail(format_args!("unknown AMDGPU_INFO query {topic:#x}")),
            };
            let mut bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            bytes.resize(query.size as usize, 0);
            Buffer {
                length: bytes.len(),
                start: query.answer,
            }
            .fill(&bytes);
        }
        _ => request.unknown("DRM"),
    }
    Ok(())
}
