//! From raw profiles to one indexed profile, each raw version by an `llvm-profdata` that reads it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, anyhow};
use indexmap::IndexSet;
use object::ReadCache;

use super::binaries;
use super::inputs::{Module, Target};
use super::notes::Notes;
use super::output::write;
use super::tools::Tools;
use crate::llvm::{self, HOW_TO_INSTALL, Llvm};
use crate::module::has_correlation_section;
use crate::process::open_regular;

/// Keeps a command line well within the kernel's limit.
const FILES_A_CALL: usize = 400;

/// A module, with its binary if that is needed and was found.
type Input<'a> = (&'a Module, Option<&'a Path>);

/// Writes a target's `.profdata` to `folder`, or two, since IR-level and front-end profiles cannot
/// share a file. Returns their paths. `given` are the files of `--object`.
pub(super) fn write_profdata(
    tools: &Tools,
    target: &Target,
    given: &[PathBuf],
    folder: &Path,
    notes: &mut Notes,
) -> anyhow::Result<Vec<String>> {
    let find = |module: &Module| {
        let found = module
            .is_correlated
            .then(|| binaries::find(module, given))?;
        Some(found.inspect_err(|cause| notes.problem(cause)).ok()?.path)
    };
    let binaries: Vec<_> = target.modules.iter().map(find).collect();
    let inputs = (target.modules.iter()).zip(binaries.iter().map(Option::as_deref));
    let (ir, front_end): (Vec<_>, Vec<_>) = inputs.partition(|it| it.0.version.is_ir_level());
    let qualifier = if ir.is_empty() { "" } else { ".front-end" };
    let mut written = Vec::new();
    for (inputs, qualifier) in [(ir, ""), (front_end, qualifier)] {
        if let Some(merged) = merge(tools, &inputs, notes) {
            let path = folder.join(format!("{}{qualifier}.profdata", target.name));
            written.push(write(&path, |path| fs::copy(&merged, path))?);
        }
    }
    Ok(written)
}

/// None if nothing could be merged. What is left out is noted.
fn merge(tools: &Tools, inputs: &[Input<'_>], notes: &mut Notes) -> Option<PathBuf> {
    let mut batches = BTreeMap::<_, Vec<usize>>::new();
    for (index, (module, _)) in inputs.iter().enumerate() {
        let alone = module.is_correlated.then_some(index);
        (batches.entry((module.version.word(), alone)).or_default()).push(index);
    }
    let (mut parts, mut used) = (Vec::new(), Vec::new());
    for batch in batches.into_values() {
        let members: Vec<_> = batch.iter().map(|&index| inputs[index]).collect();
        match merge_batch(tools, &members, notes) {
            Ok((part, llvm)) => {
                parts.push(part);
                used.push(llvm);
            }
            Err(cause) => notes.problem(format!("left out {}: {cause:#}", names(&members))),
        }
    }
    // The newest that had a part can read all the parts.
    let llvm = used.into_iter().max_by_key(|llvm| llvm.release)?;
    (sum(tools, llvm, parts, notes))
        .inspect_err(|cause| notes.problem(format!("left out {}: {cause:#}", names(inputs))))
        .ok()
}

fn merge_batch<'a>(
    tools: &'a Tools,
    members: &[Input<'_>],
    notes: &mut Notes,
) -> anyhow::Result<(PathBuf, &'a Llvm)> {
    let raw_version = members[0].0.version.raw_version();
    let profiles = members.iter().flat_map(|it| &it.0.profiles);
    let files: Vec<_> = profiles.map(|it| it.file.clone()).collect();
    let options = Vec::from_iter(correlation(members[0])?);
    let releases = llvm::releases_of(raw_version);
    // A vendor's LLVM is cut between two releases, and may read a neighbour's raw version.
    let distance = |llvm: &&Llvm| {
        (llvm.release).abs_diff(llvm.release.clamp(*releases.start(), *releases.end()))
    };
    let mut readers: Vec<_> = tools
        .installed
        .iter()
        .filter(|it| distance(it) <= 1)
        .collect();
    readers.sort_by_key(distance);
    for llvm in readers {
        match merge_files(tools, llvm, &files, &options, notes) {
            Err(cause) if is_about_version(&cause) => {}
            other => return Ok((other?, llvm)),
        }
    }

    let found: IndexSet<_> = tools
        .installed
        .iter()
        .map(|llvm| llvm.release.to_string())
        .collect();
    Err(anyhow!(
        "raw version {raw_version} needs the llvm-profdata of {}, and {}; {HOW_TO_INSTALL}",
        llvm::name_releases(raw_version),
        match Vec::from_iter(found).join(", ") {
            found if found.is_empty() => "no LLVM tools were found".into(),
            found => format!("only LLVM {found} was found"),
        }
    ))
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
        tools
            .progress
            .step(format!("merging profiles, {done} of {all}"));
        let part = tools.new_file();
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

/// The option that tells `llvm-profdata` where a correlated module's records are.
fn correlation((module, binary): Input<'_>) -> anyhow::Result<Option<OsString>> {
    if !module.is_correlated {
        return Ok(None);
    }
    let binary = binary
        .context("it was built for correlation, so only its binary has its function names")?;
    // The version word of a front-end build does not tell the two kinds apart.
    let has_section = has_correlation_section(&ReadCache::new(open_regular(binary)?));
    let mut option = OsString::from(match has_section {
        true => "--binary-file=",
        false => "--debug-info=",
    });
    option.push(binary);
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
