//! The page of one source file.

use std::collections::BTreeMap;
use std::io;

use indicatif::HumanCount;
use maud::{Markup, html};

use super::file::SourceFile;
use super::listing::listing;
use super::parts::{card, page};
use crate::report::export::column::Column;
use crate::report::export::visible::{visible, visible_path};
use crate::report::line_set::LineSet;
use crate::report::source_text::lines_of;
use crate::symbolize::profile_name;

pub(super) fn source_page(
    columns: &[Column<'_>],
    file: &SourceFile<'_>,
    text: &io::Result<Vec<u8>>,
) -> String {
    let name = visible_path(file.path.file_name().map_or(file.path, |it| it.as_ref()));
    let sides = Vec::from_iter(file.present(columns));
    let last_code = sides.iter().filter_map(|it| it.1.runs.last());
    let last_code = last_code.map(|it| it.last as usize).max().unwrap_or(0);
    let lines = text.as_ref().map(|text| Vec::from_iter(lines_of(text)));
    let body = html! {
        nav { a #up href="../index.html" { "Coverage" } " › " (visible_path(file.path)) }
        h1 { (name) }
        @for (column, _) in sides.iter().filter(|it| it.1.has_bounds) {
            p.note {
                "Some counts on " (column.target) " are only bounds: a function may have been "
                "running at an unknown line when its process was read."
            }
        }
        div.cards { @for (column, side) in &sides { (card(column, "", &side.summary)) } }
        div.bar {
            (functions(columns, file))
            small {
                kbd { "n" } " next gap " kbd { "p" } " previous gap " kbd { "u" } " all files"
            }
        }
        @match &lines {
            Ok(lines) => {
                @if lines.len() < last_code {
                    p.note {
                        "The file has changed since the build: it has " (lines.len())
                        " lines, and had code on line " (last_code) "."
                    }
                }
                (listing(&sides, lines))
            }
            Err(cause) => {
                p.note {
                    "The source file cannot be shown: " (cause) ". If the sources have moved, give "
                    code { "--path-equivalence FROM,TO" } "."
                }
                table {
                    tr { th.text { "Target" } th.text { "Lines that ran" } th.text { "Lines that did not" } }
                    @for (column, side) in &sides {
                        tr {
                            td.text { (column.target) }
                            td.text { (LineSet::covered(side)) }
                            td.text { (LineSet::missing(side)) }
                        }
                    }
                }
            }
        }
    };
    page(&format!("{name} – Coverage"), "../", &body)
}

/// Each instantiation, with its calls in each compilation target.
fn functions(columns: &[Column<'_>], file: &SourceFile<'_>) -> Markup {
    let sides = Vec::from_iter(file.present(columns));
    let mut rows = BTreeMap::<_, Vec<Option<u64>>>::new();
    for (index, (_, side)) in sides.iter().enumerate() {
        for function in &side.functions {
            let row = rows.entry((function.span.start.line, &function.name));
            let calls = row.or_insert_with(|| vec![None; sides.len()])[index].get_or_insert(0);
            *calls = calls.saturating_add(function.calls);
        }
    }
    html! {
        details {
            summary { "Functions" }
            table {
                tr {
                    th { "Line" } th.text { "Function" }
                    @for (column, _) in &sides { th { "Calls on " (column.target) } }
                }
                @for ((line, name), calls) in rows {
                    tr {
                        td { a href={ "#L" (line) } { (line) } }
                        td.text { code { (visible(profile_name(name).as_bytes())) } }
                        @for calls in calls {
                            td.never[calls == Some(0)] { @if let Some(it) = calls { (HumanCount(it)) } }
                        }
                    }
                }
            }
        }
    }
}
