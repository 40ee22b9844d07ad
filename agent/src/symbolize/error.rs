//! Why a binary cannot be symbolized.

use std::io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not an ELF file")]
    NotElf,
    #[error("the range ends after the file, which has {0} bytes")]
    PastEnd(usize),
    #[error("it is cut short or damaged")]
    Elf(#[from] object::Error),
    #[error("{0} unpacks to more than 16 GiB")]
    Oversized(&'static str),
    #[error("its debug information is damaged")]
    Dwarf(#[from] gimli::Error),
    #[error("its line map has an inline chain that is circular, dangling or over 1024 deep")]
    InlineChain,
}
