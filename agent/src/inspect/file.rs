//! An executable, a library, a code object, an offload bundle or a raw profile.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, bail};
use object::ReadCache;

use super::findings::{Contents, Inspection, Module, Subject};
use crate::format::HOST;
use crate::format::profraw::MAGIC;
use crate::image::Unsupported;
use crate::module::{Embedded, FileCache, StatedVersion, each_code_object, has_coverage_mapping};
use crate::process::open_regular;
use crate::store::read_profile;
use crate::text::Text;

pub(crate) fn of_file(path: &Path, stated: StatedVersion) -> anyhow::Result<Inspection> {
    let unreadable = || format!("cannot read {}", Text::of(path));
    let file = open_regular(path).with_context(unreadable)?;
    let (mut contents, mut errors) = (Contents::default(), Vec::new());
    let mut magic = [0; 8];
    if file.read_exact_at(&mut magic, 0).is_ok() && u64::from_le_bytes(magic) == MAGIC {
        // A raw profile does not say where it ran.
        let (layout, ..) = read_profile(path)?;
        (contents.modules).push(Module::of("unknown", Some(path), Ok(&layout)));
    } else {
        let host = FileCache::new(stated).get(&file).with_context(unreadable)?;
        if let Some(host) = &host
            && let Some(layout) = &host.layout
        {
            contents.modules.push(Module {
                digest: Some(host.digest.to_string()),
                coverage_mapping: Some(has_coverage_mapping(&ReadCache::new(&file))),
                ..Module::of(HOST, Some(path), layout.as_deref())
            });
        }
        add_embedded(&mut contents, path, &file, stated, &mut errors);
        if contents.modules.is_empty() {
            contents.unsupported = Unsupported::of_file(path, &file).map(|it| it.to_string());
        }
        let has_nothing =
            contents.modules.is_empty() && contents.uninstrumented_code_objects.is_empty();
        if host.is_none() && has_nothing && errors.is_empty() {
            if let Some(cause) = contents.unsupported {
                bail!(cause);
            }
            bail!(
                "{} is not a whole x86-64 executable or shared library, AMD GPU code object or \
                     raw profile; give the linked program, or the pid of one that runs",
                Text::of(path)
            );
        }
    }
    let path = path.to_string_lossy().into_owned();
    Ok(Inspection::new(Subject::File { path, contents }, errors))
}

pub(super) fn add_embedded(
    contents: &mut Contents,
    path: &Path,
    file: &File,
    stated: StatedVersion,
    errors: &mut Vec<String>,
) {
    let searched = each_code_object(file, stated, &mut |embedded| match embedded {
        Embedded::Plain(target) => contents.uninstrumented_code_objects.push(target),
        Embedded::Instrumented(object) => contents.modules.push(Module {
            digest: Some(object.digest.to_string()),
            coverage_mapping: object.file.as_deref().map(has_coverage_mapping),
            non_atomic: object.is_non_atomic,
            ..Module::of(&object.target, Some(path), object.layout.as_deref())
        }),
    });
    if let Err(cause) = searched {
        errors.push(format!(
            "cannot list all code objects of {}: {cause}",
            Text::of(path)
        ));
    }
}
