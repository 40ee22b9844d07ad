//! A file named by its path, or by the URI that ROCm gives a code object.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode;

use super::addresses::number;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Location {
    pub(crate) path: PathBuf,
    pub(crate) offset: usize,
    pub(crate) size: Option<usize>,
}

impl Location {
    pub(crate) fn parse(name: &OsStr) -> Result<Self> {
        if name.as_bytes().starts_with(b"memory://") {
            bail!("it is in a process's memory; use its copy in the output folder's objects/");
        }
        let Some(uri) = name.as_bytes().strip_prefix(b"file://") else {
            return Ok(Self {
                path: name.into(),
                ..Self::default()
            });
        };
        let mut parts = uri.splitn(2, |byte| b"#?".contains(byte));
        let path = percent_decode(parts.next().unwrap_or_default()).collect();
        let mut location = Self {
            path: OsString::from_vec(path).into(),
            ..Self::default()
        };
        let range = String::from_utf8_lossy(parts.next().unwrap_or_default());
        for field in range.split_terminator('&') {
            let (key, value) = (field.split_once('='))
                .and_then(|(key, value)| Some((key, number(value)? as usize)))
                .context("a URI ends in #offset=N&size=N")?;
            match key {
                "offset" => location.offset = value,
                "size" => location.size = Some(value),
                _ => bail!("a URI ends in #offset=N&size=N"),
            }
        }
        Ok(location)
    }
}
