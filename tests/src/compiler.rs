//! The compilers that tests choose between.

use std::path::PathBuf;

use profdrain_toolchains::Toolchain;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compiler {
    Clang14,
    Clang18,
    Clang22,
    Clang23,
    /// The `rustc` on the PATH.
    Rustc,
}

impl Compiler {
    pub const CLANGS: [Self; 4] = [Self::Clang14, Self::Clang18, Self::Clang22, Self::Clang23];

    /// The LLVM release that this compiler is part of.
    pub(crate) fn toolchain(self) -> Option<Toolchain> {
        match self {
            Self::Clang14 => Some(Toolchain::Llvm14),
            Self::Clang18 => Some(Toolchain::Llvm18),
            Self::Clang22 => Some(Toolchain::Llvm22),
            Self::Clang23 => Some(Toolchain::Llvm23),
            Self::Rustc => None,
        }
    }
}

/// Where a toolchain is installed. Guard one that a machine may lack with [`crate::Need`].
pub fn prefix(toolchain: Toolchain) -> PathBuf {
    toolchain
        .prefix()
        .unwrap_or_else(|error| panic!("cannot install {toolchain:?}: {error}"))
}

/// The path of a toolchain's program, such as `llvm-objcopy`.
pub fn tool(toolchain: Toolchain, name: &str) -> PathBuf {
    prefix(toolchain).join("bin").join(name)
}
