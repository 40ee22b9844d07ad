//! What each toolchain is made of.

use crate::step::Step::{
    self, Alias, Backport, Borrow, Conda, Crate, CrateSource, Debian, Kernel, Link, Suites,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Toolchain {
    /// Raw version 8. Its lld is LLVM 22's.
    Llvm14,
    /// Raw version 9.
    Llvm18,
    /// Raw version 10, with clang-offload-bundler and clang-format.
    Llvm22,
    /// Raw version 11. Its lld is LLVM 22's, so no LTO; it has no llvm-profdata or llvm-cov.
    Llvm23,
    /// ROCm 7.2, laid out for `--rocm-path`: HIP, HSA and ROCdbgapi with their headers, the device
    /// libraries, rocPRIM and hipcc. Its libraries have no run path, so a program needs `lib` in
    /// `LD_LIBRARY_PATH` or in a `DT_RPATH`.
    Rocm7,
    /// ROCm 6.3.3: libamdhip64, and libhsa-runtime64 with its headers.
    Rocm6,
    /// Debian 12's stripped libhsa-runtime64 5.2.3 with its headers. It has no run path, so a
    /// program needs `lib` in `LD_LIBRARY_PATH` or in a `DT_RPATH`.
    Rocm5,
    /// The pinned rustc and bpf-linker that make the probes' object reproducible.
    Bpf,
    Shellcheck,
    /// The interpreter, with ruff and mypy.
    Python,
    /// tsc and Biome, which check the script and the styles of the HTML report.
    Web,
    /// gcovr and diff-cover, which read Cobertura files and patches.
    Readers,
    /// mold 2, and gold, which later binutils lack.
    Linkers,
    /// NVIDIA's ptxas and nvdisasm, which need no GPU.
    Cuda,
    Ispc,
    Perf,
    /// SQLite's amalgamation as source, in `src`.
    Sqlite,
    /// The glibc of RHEL 8, which released binaries are linked against, in `sysroot`.
    Glibc,
    /// What the OCI image has of Debian 12.
    Base,
    Helm,
    /// The servers, etcd and kubectl, and in `usr` Debian's containerd, runc, network plugins and skopeo.
    Kubernetes,
    /// LLVM 22's OpenMP offloading runtime, and the device library of LLVM 19, since Debian
    /// packages none of 22. They are in `usr/lib/llvm-N/lib`, and need `Rocm7`'s libraries.
    Openmp,
    Openmpi,
    /// With Ninja.
    Cmake,
    Apptainer,
    Upx,
    /// `weed`, which serves S3.
    Seaweedfs,
    Make,
    /// Its programs and the source of its library are in `go`.
    Go,
    /// A JDK, in `lib/jvm`.
    Java,
    /// QEMU 10 and its BIOS, in `usr`. It needs the libraries that come with Debian 12's own QEMU 7.2. That
    /// one can run code that another core has just rewritten, which kills a guest as a program is attached.
    Qemu,
    /// Debian 11's kernel as `vmlinuz`, and in `modules` what a guest loads.
    Linux510,
    /// Debian 12's kernel, likewise.
    Linux61,
    /// Debian 12's build of Debian 13's kernel, likewise.
    Linux612,
    /// The newest kernel of Debian 13's backports, likewise.
    Linux7,
}

/// What a guest needs to reach the host's files.
const GUEST_MODULES: &[&str] = &[
    "virtio_ring",
    "virtio",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "virtio_console",
    "netfs",
    "fscache",
    "9pnet",
    "9pnet_virtio",
    "9p",
];

impl Toolchain {
    pub const ALL: &[Self] = &[
        Self::Llvm22,
        Self::Rocm7,
        Self::Rocm6,
        Self::Llvm14,
        Self::Llvm18,
        Self::Llvm23,
        Self::Rocm5,
        Self::Bpf,
        Self::Shellcheck,
        Self::Python,
        Self::Web,
        Self::Readers,
        Self::Linkers,
        Self::Cuda,
        Self::Ispc,
        Self::Perf,
        Self::Sqlite,
        Self::Glibc,
        Self::Base,
        Self::Helm,
        Self::Kubernetes,
        Self::Openmp,
        Self::Openmpi,
        Self::Cmake,
        Self::Apptainer,
        Self::Upx,
        Self::Seaweedfs,
        Self::Make,
        Self::Go,
        Self::Java,
        Self::Qemu,
        Self::Linux510,
        Self::Linux61,
        Self::Linux612,
        Self::Linux7,
    ];
    pub const FOR_GUESTS: &[Self] = &[
        Self::Qemu,
        Self::Linux510,
        Self::Linux61,
        Self::Linux612,
        Self::Linux7,
    ];

    /// The variant's name in lower case.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn recipe(self) -> &'static [Step] {
        match self {
            // clang 14 and 18 cannot parse the headers of the newest libstdc++.
            Self::Llvm14 => &[
                Conda(&[
                    "clang=14.0.6",
                    "clangxx=14.0.6",
                    "compiler-rt=14.0.6",
                    "llvm-tools=14.0.6",
                    "gcc_impl_linux-64=12.4.0",
                    "libstdcxx-devel_linux-64=12.4.0",
                ]),
                Borrow(Self::Llvm22, &["lld", "ld.lld"]),
                // clang 14 reads no configuration file by default, and looks for C++ headers in
                // an older place. lld finds libc only when it is told the sysroot.
                Link {
                    path: "x86_64-conda-linux-gnu/include/c++/12.4.0",
                    to: "../../../lib/gcc/x86_64-conda-linux-gnu/12.4.0/include/c++",
                },
                Alias {
                    name: "clang",
                    command: "clang-14 --config x86_64-conda-linux-gnu.cfg",
                },
                Alias {
                    name: "clang++",
                    command: "clang-14 --config x86_64-conda-linux-gnu.cfg --driver-mode=g++",
                },
            ],
            Self::Llvm18 => &[Conda(&[
                "clang=18.1.8",
                "clangxx=18.1.8",
                "compiler-rt=18.1.8",
                "lld=18.1.8",
                "llvm-tools=18.1.8",
                "libgcc-devel_linux-64=12",
                "libstdcxx-devel_linux-64=12",
            ])],
            Self::Llvm22 => &[Conda(&[
                "clang=22.1.0",
                "clangxx=22.1.0",
                "compiler-rt=22.1.0",
                "lld=22.1.0",
                "llvm-tools=22.1.0",
                "clang-tools=22.1.0",
            ])],
            Self::Llvm23 => &[
                Conda(&["clang=23.1.3", "clangxx=23.1.3", "compiler-rt=23.1.3"]),
                Borrow(
                    Self::Llvm22,
                    &[
                        "lld",
                        "ld.lld",
                        "clang-offload-bundler",
                        "llvm-mc",
                        "llvm-objcopy",
                    ],
                ),
            ],
            Self::Rocm7 => &[
                Conda(&["libstdcxx>=14"]),
                // A release leaves experimental when it enters unstable.
                Suites {
                    suites: &["experimental", "unstable", "bookworm", "bookworm-security"],
                    packages: &[
                        "libhsa-runtime64-1=7.2.*",
                        "libhsa-runtime-dev=7.2.*",
                        "libamdhip64-7=7.2.*",
                        "libamdhip64-dev=7.2.*",
                        "libamd-comgr3=7.2.*",
                        "rocm-device-libs-22=7.2.*",
                        "librocm-dbgapi0=7.2.*",
                        "amd-dbgapi-dev=7.2.*",
                        "librocprim-dev=7.2.*",
                        "hipcc=7.2.*",
                        // What those need beyond the base system, as built for Debian 12.
                        "libllvm22/bookworm-security",
                        "libbsd0/bookworm",
                        "libdrm-amdgpu1/bookworm",
                        "libdrm2/bookworm",
                        "libedit2/bookworm",
                        "libelf1/bookworm",
                        "libicu72/bookworm",
                        "libnuma1/bookworm",
                        "libxml2/bookworm",
                        "libz3-4/bookworm",
                    ],
                },
                Link {
                    path: "amdgcn",
                    to: "usr/lib/llvm-22/lib/clang/22/amdgcn",
                },
                Link {
                    path: "share/hip",
                    to: "../usr/share/hip",
                },
            ],
            Self::Rocm6 => &[Conda(&["hip-runtime-amd=6.3.3"])],
            Self::Rocm5 => &[Debian(&[
                "libhsa-runtime64-1=5.2.3-3",
                "libhsa-runtime-dev=5.2.3-3",
                "libhsakmt1",
                "libdrm2",
                "libdrm-amdgpu1",
                "libelf1",
                "libnuma1",
            ])],
            Self::Bpf => &[
                Conda(&["rust=1.95.0", "rust-src=1.95.0", "llvm-tools=22.1.0"]),
                Link {
                    path: "lib/libLLVM.so",
                    to: "libLLVM-22.so",
                },
                Crate {
                    name: "bpf-linker@0.13.0",
                    features: "llvm-22",
                },
            ],
            Self::Python => &[Conda(&["python=3.11", "ruff=0.16.9", "mypy=2.3.0"])],
            Self::Web => &[Conda(&["typescript=5.9.3", "nodejs=22", "biome=2.4.10"])],
            Self::Readers => &[Conda(&["python=3.11", "gcovr=8.3", "diff-cover=9.2.4"])],
            Self::Shellcheck => &[Conda(&["shellcheck=0.11.0"])],
            Self::Linkers => &[Conda(&["mold=2.40.4", "binutils_impl_linux-64=2.40"])],
            Self::Cuda => &[Conda(&["cuda-nvcc-tools=13.2.51", "cuda-nvdisasm=13.2.51"])],
            Self::Ispc => &[Conda(&["ispc=1.17.0"])],
            Self::Perf => &[Conda(&["linux-perf=6.3.10"])],
            Self::Openmp => &[Debian(&[
                "liboffload-22",
                "liboffload-22-dev",
                "libomp-19-dev",
                "libomp5-19",
            ])],
            Self::Openmpi => &[Conda(&["openmpi=5.0.11"])],
            Self::Cmake => &[Conda(&["cmake=4", "ninja"])],
            Self::Apptainer => &[Conda(&["apptainer=1.4.5"])],
            Self::Seaweedfs => &[Conda(&["seaweedfs=4.18"])],
            Self::Make => &[Conda(&["make=4.4.1"])],
            Self::Go => &[Conda(&["go-nocgo=1.26.3"])],
            Self::Java => &[Conda(&["openjdk=21.0.10"])],
            Self::Upx => &[
                Backport(&["upx-ucl"]),
                Link {
                    path: "bin/upx",
                    to: "../usr/bin/upx-ucl",
                },
            ],
            Self::Qemu => &[Backport(&[
                "qemu-system-x86",
                "qemu-system-data",
                "seabios",
            ])],
            Self::Linux510 => &[Kernel {
                suite: "bullseye",
                metapackage: "linux-image-amd64",
                modules: GUEST_MODULES,
            }],
            Self::Linux61 => &[Kernel {
                suite: "bookworm-security",
                metapackage: "linux-image-amd64",
                modules: GUEST_MODULES,
            }],
            Self::Linux612 => &[Kernel {
                suite: "bookworm-security",
                metapackage: "linux-image-6.12-amd64",
                modules: GUEST_MODULES,
            }],
            Self::Linux7 => &[Kernel {
                suite: "trixie-backports",
                metapackage: "linux-image-amd64",
                modules: GUEST_MODULES,
            }],
            Self::Glibc => &[
                Conda(&["sysroot_linux-64=2.28", "libgcc"]),
                Link {
                    path: "sysroot",
                    to: "x86_64-conda-linux-gnu/sysroot",
                },
            ],
            Self::Base => &[Debian(&[
                "libc6=2.36-*",
                "libgcc-s1",
                "gcc-12-base",
                "ca-certificates",
            ])],
            Self::Helm => &[Conda(&["kubernetes-helm=4.2.0"])],
            Self::Kubernetes => &[
                Conda(&[
                    "kubernetes-server=1.34.3",
                    "kubernetes-node=1.34.3",
                    "kubernetes-client=1.34.3",
                    "etcd=3.4.16",
                ]),
                Debian(&[
                    "containerd",
                    "runc",
                    "containernetworking-plugins",
                    "skopeo",
                ]),
            ],
            Self::Sqlite => &[
                CrateSource {
                    name: "libsqlite3-sys",
                    version: "0.41.0",
                },
                Link {
                    path: "src",
                    to: "vendor/libsqlite3-sys/sqlite3",
                },
            ],
        }
    }
}
