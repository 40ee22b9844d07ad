//! From raw profiles to one indexed profile, each raw version by an `llvm-profdata` that reads it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, anyhow};
use indexmap::IndexSet;

use super::inputs::Module;
use super::notes::Notes;
use super::tools::Tools;
use crate::format::function_names;
use crate::llvm::{self, HOW_TO_INSTALL, Llvm};
use crate::store::read_profile;

/// Keeps a command line well within the kernel's limit.
const FILES_A_CALL: usize = 400;

/// A module, with its binary if that was found.
pub(super) type Input<'a> = (&'a Module, Option<&'a Path>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Counters are all that is needed, and `llvm-cov` must read the result.
    Coverage,
    /// Everything that the raw profiles hold is needed.
    Compiler,
}

pub(super) struct Indexed<'a> {
    pub(super) path: PathBuf,
    /// The newest that had a part in it, which can therefore read it.
    pub(super) llvm: &'a Llvm,
    /// Which of the inputs are in it.
    pub(super) merged: Vec<usize>,
}

/// None if nothing could be merged. What is left out is noted.
pub(super) fn merge<'a>(
    tools: &'a Tools,
    inputs: &[Input<'_>],
    purpose: Purpose,
    notes: &mut Notes,
) -> Option<Indexed<'a>> {
    let mut batches = BTreeMap::<_, Vec<usize>>::new();
    for (index, (module, _)) in inputs.iter().enumerate() {
        let alone = module.is_correlated.then_some(index);
        (batches.entry((module.version.word(), alone)).or_default()).push(index);
    }
    let (mut parts, mut merged, mut used) = (Vec::new(), Vec::new(), Vec::new());
    for batch in batches.into_values() {
        let members: Vec<_> = batch.iter().map(|&index| inputs[index]).collect();
        match merge_batch(tools, &members, purpose, notes) {
            Ok((part, llvm)) => {
                parts.push(part);
                used.push(llvm);
                merged.extend(batch);
            }
            Err(cause) => notes.problem(format!("left out {}: {cause:#}", names(&members))),
        }
    }
    let llvm = used.into_iter().max_by_key(|llvm| llvm.release)?;
    let path = (sum(tools, llvm, parts, notes))
        .inspect_err(|cause| notes.problem(format!("left out {}: {cause:#}", names(inputs))))
        .ok()?;
    Some(Indexed { path, llvm, merged })
}

fn merge_batch<'a>(
    tools: &'a Tools,
    members: &[Input<'_>],
    purpose: Purpose,
    notes: &mut Notes,
) -> anyhow::Result<(PathBuf, &'a Llvm)> {
    let raw_version = members[0].0.version.raw_version();
    let files: Vec<_> = (members.iter().flat_map(|it| it.0.profiles.clone())).collect();
    let options = Vec::from_iter(correlation(members[0])?);
    let usable =
        || (tools.installed().iter()).filter(|it| it.cov.is_some() || purpose == Purpose::Compiler);
    let releases = llvm::releases_of(raw_version);
    // A vendor's LLVM is cut between two releases, and may read a neighbour's raw version.
    let distance = |llvm: &&Llvm| {
        (llvm.release).abs_diff(llvm.release.clamp(*releases.start(), *releases.end()))
    };
    let mut readers: Vec<_> = usable().filter(|it| distance(it) <= 1).collect();
    readers.sort_by_key(distance);
    for llvm in readers {
        match merge_files(tools, llvm, &files, &options, notes) {
            Err(cause) if is_about_version(&cause) => {}
            other => return Ok((other?, llvm)),
        }
    }

    let found: IndexSet<_> = usable().map(|llvm| llvm.release.to_string()).collect();
    let lack = format!(
        "raw version {raw_version} needs the llvm-profdata{} of {}, and {}",
        if purpose == Purpose::Coverage {
            " and llvm-cov"
        } else {
            ""
        },
        llvm::name_releases(raw_version),
        match Vec::from_iter(found).join(", ") {
            found if found.is_empty() => "no LLVM tools were found".into(),
            found => format!("only LLVM {found} was found"),
        }
    );
    // `llvm-cov` reads older coverage mappings, and LLVM 23 writes that of LLVM 19.
    let newest = (usable().max_by_key(|llvm| llvm.release))
        .filter(|llvm| llvm.release >= *llvm::releases_of(raw_version.min(10)).start())
        .filter(|_| purpose == Purpose::Coverage);
    if let Some(llvm) = newest
        && let Some(text) = as_text(tools, &files)?
    {
        tracing::debug!("{lack}; passing the counters as text");
        return Ok((merge_files(tools, llvm, &[text], &[], notes)?, llvm));
    }
    Err(anyhow!("{lack}; {HOW_TO_INSTALL}"))
}

fn merge_files(
    tools: &Tools,
    llvm: &Llvm,
    files: &[PathBuf],
    options: &[OsString],
    notes: &mut Notes,
) -> anyhow::Result<PathBuf> {
    let mut parts = Vec::new();
    for (index, chunk) in files.chunks(FILES_A_CALL).enumerate() {
        let (done, all) = (index * FILES_A_CALL, files.len());
        tools.step(format!("merging profiles, {done} of {all}"));
        let part = tools.new_file("profdata");
        let output = llvm::run(
            Command::new(&llvm.profdata)
                .args(["merge", "--failure-mode=all", "-o"])
                .arg(&part)
                .args(options)
                .args(chunk),
        )?;
        llvm::complaints(&output).for_each(|it| notes.problem(format!("llvm-profdata: {it}")));
        parts.push(part);
    }
    sum(tools, llvm, parts, notes)
}

fn sum(
    tools: &Tools,
    llvm: &Llvm,
    mut parts: Vec<PathBuf>,
    notes: &mut Notes,
) -> anyhow::Result<PathBuf> {
    match parts.len() {
        1 => Ok(parts.remove(0)),
        _ => merge_files(tools, llvm, &parts, &[], notes),
    }
}

/// The profiles in the text format that every `llvm-profdata` reads. None unless they are
/// plain counters, whose meaning no release has changed.
fn as_text(tools: &Tools, files: &[PathBuf]) -> anyhow::Result<Option<PathBuf>> {
    let path = tools.new_file("proftext");
    let mut out = BufWriter::new(File::create(&path)?);
    for file in files {
        let (layout, counts) = read_profile(file)?;
        if layout.is_correlated() || layout.unsubtractable().is_some() {
            return Ok(None);
        }
        let values: Vec<_> = counts.counter_values(&layout).collect();
        for (function, record) in function_names(&layout).iter().zip(layout.records()) {
            if function.name.contains(&b'\n') || matches!(function.name[..], [] | [b'#' | b':', ..])
            {
                return Ok(None);
            }
            out.write_all(&function.name)?;
            writeln!(out, "\n{}\n{}", record.hashes[1], function.counters.len())?;
            for value in &values[function.counters.clone()] {
                writeln!(out, "{value}")?;
            }
            writeln!(out)?;
        }
    }
    out.flush()?;
    Ok(Some(path))
}

/// The option that tells `llvm-profdata` where a correlated module's records are.
fn correlation((module, binary): Input<'_>) -> anyhow::Result<Option<OsString>> {
    if !module.is_correlated {
        return Ok(None);
    }
    let mut option = OsString::from(match module.version.has_debug_info_correlation() {
        true => "--debug-info=",
        false => "--binary-file=",
    });
    option.push(
        binary
            .context("it was built for correlation, so only its binary has its function names")?,
    );
    Ok(Some(option))
}

fn is_about_version(cause: &anyhow::Error) -> bool {
    let said = cause.to_string();
    said.contains("version mismatch") || said.contains("profile format version")
}

fn names(inputs: &[Input<'_>]) -> String {
    match inputs {
        [(only, _)] => only.name(),
        [(first, _), rest @ ..] => format!("{} and {} more", first.name(), rest.len()),
        [] => String::new(),
    }
}
