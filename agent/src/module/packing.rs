//! From a host file to what a report needs of it, and of the code objects that it embeds.

use std::fs::File;

use anyhow::{Context, ensure};
use object::ReadCache;

use super::embedded::{Embedded, each_code_object_within};
use super::mapping::read_mapping;
use super::{FileCache, HostFile};
use crate::format::{HOST, Name, PackedMapping};

/// Fails unless `file` is the one that `name` stands for. It takes a few times `limit` in memory.
pub(crate) fn pack_mappings(
    file: &File,
    name: &Name,
    files: &FileCache,
    limit: u64,
) -> anyhow::Result<Vec<PackedMapping>> {
    let is_named = |host: &HostFile| host.mapping.as_ref().is_some_and(|it| it.name == *name);
    let analyse = || (files.get(file)?.filter(|it| is_named(it))).context("its file has changed");
    let host = analyse()?;
    let mut packed = Vec::new();
    if let Some(Ok(layout)) = &host.layout
        && host.mapping.as_ref().is_some_and(|it| it.is_for_host)
    {
        let mapping = read_mapping(&ReadCache::new(file), layout, limit)?;
        let digest = host.digest.to_string();
        packed.push(PackedMapping::new(
            HOST.into(),
            digest,
            layout.version,
            &mapping,
        ));
    }
    let (mut failure, mut bytes) = (None, 0);
    each_code_object_within(file, files.stated(), limit, &mut |embedded| {
        if let Embedded::Instrumented(object) = embedded
            && let Ok(layout) = &object.layout
            && bytes <= limit
        {
            match object.mapping(limit) {
                Some(Ok(mapping)) if mapping.has_regions() => {
                    let digest = object.digest.to_string();
                    let part = PackedMapping::new(object.target, digest, layout.version, &mapping);
                    bytes += part.bytes();
                    packed.push(part);
                }
                Some(Err(cause)) => failure = Some(cause),
                _ => {}
            }
        }
    })?;
    failure.map_or(Ok(()), Err)?;
    ensure!(bytes <= limit, "its code objects are too many");
    // A program that has ended can be overwritten in place.
    analyse()?;
    Ok(packed)
}
