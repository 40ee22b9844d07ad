//! The first page: the totals, and the tree of files.

use std::path::{Path, PathBuf};

use maud::{Markup, html};

use super::file::SourceFile;
use super::parts::{card, page, ratio};
use crate::coverage::Summary;
use crate::report::export::column::Column;
use crate::report::export::visible::{visible, visible_path};
use crate::report::notes::Notes;

/// With more files than this, the folders start closed.
const MAX_UNFOLDED: usize = 100;
/// Deeper folders are listed as a part of their files' names.
const MAX_NESTING: usize = 16;

pub(super) fn index(columns: &[Column<'_>], files: &[SourceFile<'_>], notes: &Notes) -> String {
    let root = shared_folder(files);
    let tree = Tree {
        columns: columns.len(),
        is_unfolded: files.len() <= MAX_UNFOLDED,
        root: &root,
    };
    let body = html! {
        nav { (visible_path(&root)) }
        h1 { "Coverage" }
        @for note in notes.errors.iter().chain(&notes.warnings) {
            p.note { (visible(note.as_bytes())) }
        }
        @if columns.iter().any(|it| it.coverage.has_bounds) {
            p.note {
                "In the files marked “bounds”, a function may have been running at an unknown line "
                "when its process was read, so some counts are only bounds."
            }
        }
        div.cards {
            @for column in columns { (card(column, &column.extent, &column.coverage.totals)) }
        }
        div.bar {
            input type="search" placeholder="Filter by path" aria-label="Filter by path";
            small {
                kbd { "/" } " filter " kbd { "↑ ↓" } " move " kbd { "← →" } " fold "
                kbd { "Enter" } " open"
            }
        }
        main #tree style={ "--targets:" (columns.len()) } {
            div.row.head {
                button aria-pressed="true" { "File" }
                @for column in columns {
                    @for measure in ["Lines", "Functions", "Branches"] {
                        button aria-pressed="false" { small { (column.target) " " } (measure) }
                    }
                }
            }
            (tree.list(files, &root, 0))
            p #no-match hidden { "No file's path has this text." }
        }
    };
    page("Coverage", "", &body)
}

struct Tree<'a> {
    columns: usize,
    is_unfolded: bool,
    root: &'a Path,
}

impl Tree<'_> {
    /// What is in `folder`, with the folders first.
    fn list(&self, files: &[SourceFile<'_>], folder: &Path, nesting: usize) -> Markup {
        let below = |path: &Path| visible_path(path.strip_prefix(folder).unwrap_or(path));
        let depth = folder.components().count();
        let subfolder = |file: &SourceFile<'_>| {
            let name = file.path.parent()?.iter().nth(depth)?;
            (nesting < MAX_NESTING).then(|| name.to_owned())
        };
        let groups = files.chunk_by(|one, next| subfolder(one) == subfolder(next));
        let (plain, folders): (Vec<_>, Vec<_>) = groups.partition(|it| subfolder(&it[0]).is_none());
        html! {
            ul {
                @for group in folders {
                    @let inner = shared_folder(group);
                    li {
                        details open[self.is_unfolded] {
                            summary.row {
                                b { (below(&inner).trim_end_matches('/')) "/" }
                                (self.cells(group))
                            }
                            (self.list(group, &inner, nesting + 1))
                        }
                    }
                }
                @for file in plain.into_iter().flatten() {
                    @let path = file.path.strip_prefix(self.root).unwrap_or(file.path);
                    li data-path=(visible_path(path)) {
                        a.row href=(file.page()) {
                            span { (below(file.path)) (marks(file)) }
                            (self.cells(std::slice::from_ref(file)))
                        }
                    }
                    "\n"
                }
            }
        }
    }

    fn cells(&self, files: &[SourceFile<'_>]) -> Markup {
        html! {
            @for column in 0..self.columns {
                @let sides = files.iter().filter_map(|file| file.sides[column]);
                @let sum = sides.fold(Summary::default(), |sum, side| sum.plus(side.summary));
                (ratio(sum.lines)) (ratio(sum.functions)) (ratio(sum.branches))
            }
        }
    }
}

fn marks(file: &SourceFile<'_>) -> Markup {
    let sides = || file.sides.iter().flatten();
    html! {
        @if sides().any(|it| !it.in_flight.is_empty()) { span.tag.flight { "in flight" } }
        @if sides().any(|it| it.has_bounds) { span.tag.fair { "bounds" } }
    }
}

/// The files are sorted, so the first and the last tell.
fn shared_folder(files: &[SourceFile<'_>]) -> PathBuf {
    let [first, last] = [files.first(), files.last()].map(|file| {
        file.and_then(|it| it.path.parent())
            .unwrap_or(Path::new(""))
    });
    let shared = first
        .iter()
        .zip(last)
        .take_while(|(one, other)| one == other);
    shared.map(|(name, _)| name).collect()
}
