//! From a unified diff to the lines that it adds to each file.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use diffy::Line;
use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};

use crate::text::Text;

#[derive(Debug, PartialEq)]
pub(super) struct Diff {
    /// Then its paths start at the top of the work tree.
    pub(super) is_from_git: bool,
    pub(super) is_empty: bool,
    /// Those that gain a line.
    pub(super) files: Vec<ChangedFile>,
}

#[derive(Debug, PartialEq)]
pub(super) struct ChangedFile {
    /// What its new name may be, the likeliest first, since a diff does not say if it has prefixes.
    pub(super) names: Vec<PathBuf>,
    /// Each line's number and text.
    pub(super) added: Vec<(u32, Vec<u8>)>,
}

pub(super) fn parse(bytes: &[u8]) -> anyhow::Result<Diff> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let text = String::from_iter(text.lines().flat_map(|it| [without_padding(it), "\n"]));
    let starting = |start| text.lines().filter(|it| it.starts_with(start)).count();
    let is_from_git = starting("diff --git ") != 0;
    let is_empty = text.trim().is_empty();
    let options = match is_from_git {
        true => ParseOptions::gitdiff(),
        false => ParseOptions::unidiff(),
    };
    let (mut files, mut seen, mut hunks) = (Vec::new(), HashSet::new(), 0);
    let patches = PatchSet::parse_bytes(text.as_bytes(), options);
    for patch in patches.take_while(|_| !is_empty) {
        let patch = patch.map_err(|cause| anyhow::anyhow!("{}", Text::of(&cause.to_string())))?;
        let names = new_names(patch.operation());
        let mut added = Vec::new();
        for hunk in patch
            .patch()
            .as_text()
            .into_iter()
            .flat_map(|it| it.hunks())
        {
            hunks += 1;
            let kept = (hunk.lines().iter()).filter(|it| !matches!(it, Line::Delete(_)));
            for (offset, line) in kept.enumerate() {
                if let Line::Insert(text) = line {
                    let number = hunk.new_range().start().saturating_add(offset);
                    let number = number.try_into().context("a line number is too large")?;
                    added.push((number, text.to_vec()));
                }
            }
        }
        if let Some(name) = names.first() {
            ensure!(
                seen.insert(name.clone()),
                "it changes {} twice, so the first line numbers no longer hold",
                Text::of(name)
            );
        }
        files.extend((!added.is_empty()).then_some(ChangedFile { names, added }));
    }
    // The parser passes over what it does not know, such as the hunks of a merge.
    ensure!(
        hunks == starting("@@"),
        "only {hunks} of its {} hunks can be read",
        starting("@@")
    );
    files.retain(|it| !it.names.is_empty());
    Ok(Diff {
        is_from_git,
        is_empty,
        files,
    })
}

/// A diff that was copied from a terminal has spaces after its names. Git puts a tab after a name that
/// has spaces of its own, and the first character of a line says what the line is.
fn without_padding(line: &str) -> &str {
    &line[..line.trim_end_matches(' ').len().max(line.len().min(1))]
}

fn new_names(operation: &FileOperation<'_, [u8]>) -> Vec<PathBuf> {
    fn top(path: &[u8]) -> Option<&[u8]> {
        Some(&path[..memchr::memchr(b'/', path)?]).filter(|it| !it.is_empty())
    }
    let (name, prefix) = match operation {
        FileOperation::Delete(_) => return Vec::new(),
        FileOperation::Rename { to, .. } | FileOperation::Copy { to, .. } => (to, None),
        FileOperation::Create(name) => (name, top(name).filter(|it| it.len() == 1)),
        FileOperation::Modify { original, modified } => {
            let prefix = top(modified).filter(|&it| Some(it) != top(original));
            (modified, prefix)
        }
    };
    let bare = prefix.map(|prefix| &name[prefix.len() + 1..]);
    let names = bare.into_iter().chain([&**name]);
    (names.map(|it| Path::new(OsStr::from_bytes(it)).into())).collect()
}

#[cfg(test)]
mod tests {
    use super::parse;

    const HUNK: &str = "@@ -3,3 +3,4 @@\n kept\n-old\n+new\n+-- a/not a header\n kept\n";

    fn with_names(old: &str, new: &str) -> String {
        format!("--- {old}\n+++ {new}\n{HUNK}")
    }

    #[test]
    fn each_kind_of_header_gives_the_new_name() {
        let renamed = "diff --git a/old.c b/b/x.c\nrename from old.c\nrename to b/x.c\n";
        for (text, name) in [
            (with_names("a/src/x.c", "b/src/x.c"), "src/x.c"),
            (with_names("i/x.c", "w/x.c"), "x.c"),
            (with_names("b/x.c", "b/x.c"), "b/x.c"),
            (with_names("/dev/null", "b/x.c"), "x.c"),
            (with_names("/dev/null", "src/x.c"), "src/x.c"),
            (with_names("src/x.c~\t2026", "src/x.c\t2026"), "src/x.c"),
            (with_names("/old/x.c", "/new/x.c"), "/new/x.c"),
            (with_names("a/x.c", r#""b/\303\251\n.c""#), "é\n.c"),
            (
                renamed.to_owned() + &with_names("a/old.c", "b/b/x.c"),
                "b/x.c",
            ),
        ] {
            let [file] = &parse(text.as_bytes()).unwrap().files[..] else {
                panic!("{text}");
            };
            assert_eq!(file.names[0].to_str(), Some(name));
            assert_eq!(Vec::from_iter(file.added.iter().map(|it| it.0)), [4, 5]);
        }
    }

    #[test]
    fn a_diff_as_windows_or_a_terminal_leaves_it_reads_like_a_clean_one() {
        let clean = format!("diff --git a/x.c b/x.c\n{}", with_names("a/x.c", "b/x.c"));
        let saved = format!("\u{feff}\n{clean}\n\n").replace('\n', "\r\n");
        let utf_16 = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
        let padded = clean.replace('\n', "  \n");
        for bytes in [saved.as_bytes(), &utf_16, padded.as_bytes()] {
            assert_eq!(parse(bytes).unwrap(), parse(clean.as_bytes()).unwrap());
        }
        assert_eq!(parse(b"\xef\xbb\xbf\r\n").unwrap().files, []);
    }

    #[test]
    fn an_empty_line_of_context_counts_without_its_space() {
        let text = with_names("a/x.c", "b/x.c").replacen(" kept", "", 1);
        let added = &parse(text.as_bytes()).unwrap().files[0].added;
        assert_eq!(Vec::from_iter(added.iter().map(|it| it.0)), [4, 5]);
    }

    #[test]
    fn what_would_give_wrong_lines_is_refused() {
        let whole = with_names("a/x.c", "b/x.c");
        for text in [
            "int main() {}\n",
            &whole.repeat(2),
            &whole[..whole.len() - " kept\n".len()],
            &whole.replace("+3,4", "+4294967295,4"),
            "diff --cc x.c\n--- a/x.c\n+++ b/x.c\n@@@ -1,1 -1,1 +1,2 @@@\n++new\n  kept\n",
        ] {
            assert!(parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
