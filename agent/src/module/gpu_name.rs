//! The processor that a code object was built for (`EF_AMDGPU_MACH` in LLVM's AMDGPUUsage).

#[rustfmt::skip]
const PROCESSORS: &[(u8, &str)] = &[
    (0x20, "600"), (0x21, "601"), (0x22, "700"), (0x23, "701"), (0x24, "702"), (0x25, "703"),
    (0x26, "704"), (0x28, "801"), (0x29, "802"), (0x2a, "803"), (0x2b, "810"), (0x2c, "900"),
    (0x2d, "902"), (0x2e, "904"), (0x2f, "906"), (0x30, "908"), (0x31, "909"), (0x32, "90c"),
    (0x33, "1010"), (0x34, "1011"), (0x35, "1012"), (0x36, "1030"), (0x37, "1031"), (0x38, "1032"),
    (0x39, "1033"), (0x3a, "602"), (0x3b, "705"), (0x3c, "805"), (0x3d, "1035"), (0x3e, "1034"),
    (0x3f, "90a"), (0x40, "940"), (0x41, "1100"), (0x42, "1013"), (0x43, "1150"), (0x44, "1103"),
    (0x45, "1036"), (0x46, "1101"), (0x47, "1102"), (0x48, "1200"), (0x49, "1250"), (0x4a, "1151"),
    (0x4b, "941"), (0x4c, "942"), (0x4e, "1201"), (0x4f, "950"), (0x51, "9-generic"),
    (0x52, "10-1-generic"), (0x53, "10-3-generic"), (0x54, "11-generic"), (0x55, "1152"),
    (0x58, "1153"), (0x59, "12-generic"), (0x5a, "1251"), (0x5f, "9-4-generic"),
];

/// A processor newer than the table is named by its number, since the counts do not depend on it.
pub(super) fn gpu_name(elf_flags: u32) -> String {
    let machine = elf_flags as u8;
    match PROCESSORS.iter().find(|it| it.0 == machine) {
        Some((_, name)) => format!("gfx{name}"),
        None => format!("gfx-mach-{machine:02x}"),
    }
}
