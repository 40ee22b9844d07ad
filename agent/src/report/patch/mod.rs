//! `--patch`: the coverage of the lines that a diff adds or changes.

mod narrow;
mod parse;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use self::narrow::narrow;
use self::parse::{ChangedFile, Diff, parse};
use super::line_set::LineSet;
use super::notes::Notes;
use super::source_text::{lines_of, read_source};
use crate::coverage::Coverage;
use crate::table::counted;
use crate::text::Text;

const MAX_BYTES: u64 = 256 << 20;

pub(super) struct Patch {
    /// Where its paths start.
    root: PathBuf,
    diff: Diff,
}

/// The changed lines of each file, by its path in the coverage.
pub(super) struct ChangedLines(HashMap<PathBuf, LineSet>);

impl Patch {
    /// `-` is the standard input.
    pub(super) fn read(file: &Path, root: Option<&Path>) -> anyhow::Result<Self> {
        let bytes = read_all(file).with_context(|| format!("cannot read {}", Text::of(file)))?;
        let diff = parse(&bytes).map_err(|cause| {
            anyhow::anyhow!(
                "cannot use {} as a patch: {cause:#}; give one unified diff, such as \
                 `git diff main...HEAD` prints",
                Text::of(file)
            )
        })?;
        let here = std::env::current_dir().context("cannot find the current folder")?;
        let top = (here.ancestors()).find(|it| diff.is_from_git && it.join(".git").exists());
        Ok(Self {
            root: resolved(&here.join(root.or(top).unwrap_or(&here))),
            diff,
        })
    }

    /// Finds its files among `sources`. It fails where a changed line could be passed over.
    pub(super) fn locate<'a>(
        &self,
        sources: impl Iterator<Item = &'a Path>,
        notes: &mut Notes,
    ) -> anyhow::Result<ChangedLines> {
        if self.diff.is_empty {
            notes.remark("the patch is empty; did the command that made it fail?");
        }
        let mut spellings = HashMap::<_, HashSet<_>>::new();
        for path in sources {
            spellings.entry(resolved(path)).or_default().insert(path);
        }
        let advice = "say where the patch's paths start with --patch-root DIR, or where the \
                      sources are now with --path-equivalence FROM,TO";
        let (mut changed, mut absent) = (HashMap::new(), Vec::new());
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for path in spellings.keys() {
            by_name.entry(path.file_name()).or_default().push(path);
        }
        for file in &self.diff.files {
            let places = || file.names.iter().map(|it| resolved(&self.root.join(it)));
            let namesake = || {
                let namesakes = by_name.get(&file.names[0].file_name())?;
                namesakes.iter().find(|it| it.ends_with(&file.names[0]))
            };
            let Some(place) = places().find(|it| spellings.contains_key(it) || it.exists()) else {
                if let Some(other) = namesake() {
                    anyhow::bail!(
                        "the patch changes {}, which is not in {}, while the coverage has {}; {advice}",
                        Text::of(&file.names[0]),
                        Text::of(&self.root),
                        Text::of(other)
                    );
                }
                absent.push(&file.names[0]);
                continue;
            };
            if let Some(other) = namesake().filter(|_| !spellings.contains_key(&place)) {
                notes.remark(format!(
                    "the patch changes {}, which the coverage lacks; if {} is a copy of it, give \
                     --path-equivalence FROM,TO",
                    Text::of(&place),
                    Text::of(other)
                ));
            }
            let lines: LineSet = file.added.iter().map(|it| (it.0, it.0)).collect();
            for path in spellings.get(&place).into_iter().flatten() {
                check_is_applied(file, path, notes);
                changed.insert(path.to_path_buf(), lines.clone());
            }
        }
        ensure!(
            !changed.is_empty()
                || spellings.is_empty()
                || spellings.keys().any(|it| it.starts_with(&self.root)),
            "no source file of the coverage is in {}; {advice}",
            Text::of(&self.root)
        );
        if let Some(first) = absent.first() {
            notes.remark(format!(
                "left out {} of the patch, such as {}, that neither the coverage nor {} has",
                counted(absent.len(), "file", "files"),
                Text::of(first),
                Text::of(&self.root)
            ));
        }
        Ok(ChangedLines(changed))
    }
}

impl ChangedLines {
    /// Leaves only the changed lines, and the files in which any of them has code.
    pub(super) fn narrow(&self, coverage: &mut Coverage) {
        let mut files = std::mem::take(&mut coverage.files);
        files.retain_mut(|file| {
            let lines = self.0.get(&file.path);
            lines.inspect(|lines| narrow(file, lines)).is_some() && !file.runs.is_empty()
        });
        *coverage = Coverage::of(files);
    }
}

fn read_all(file: &Path) -> anyhow::Result<Vec<u8>> {
    let input: Box<dyn Read> = match file == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(file)?),
    };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 256 MiB");
    Ok(bytes)
}

/// Without links, as far as the path exists.
fn resolved(path: &Path) -> PathBuf {
    let real = |start: &Path| {
        Some(
            start
                .canonicalize()
                .ok()?
                .join(path.strip_prefix(start).ok()?),
        )
    };
    let path = path.ancestors().find_map(real).unwrap_or(path.into());
    path.components().collect()
}

/// A patch that is reversed or out of date names other lines than the user means.
fn check_is_applied(file: &ChangedFile, path: &Path, notes: &mut Notes) {
    let Ok(source) = read_source(path) else {
        return;
    };
    let lines = Vec::from_iter(lines_of(&source));
    let plain = |text: &[u8]| String::from_utf8_lossy(text).replace('\u{feff}', "");
    let differs = |(number, text): &&(u32, Vec<u8>)| {
        let line = (*number as usize)
            .checked_sub(1)
            .and_then(|it| lines.get(it));
        line.is_none_or(|line| plain(line).trim() != plain(text).trim())
    };
    if let Some((number, _)) = file.added.iter().find(differs) {
        notes.remark(format!(
            "line {number} of {} is not the one that the patch adds; is the patch reversed or out of date?",
            Text::of(path)
        ));
    }
}
