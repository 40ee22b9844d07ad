//! The HTML report: static pages that work from `file://`. The templates escape all that is put
//! into them.

mod file;
mod listing;
mod parts;
mod source;
mod tree;
mod unrun;

use std::fs;
use std::path::Path;

use maud::html;

use self::file::SourceFile;
use super::column::Column;
use crate::report::notes::Notes;
use crate::report::output::write;
use crate::report::source_text::read_source;
use crate::table::counted;
use crate::text::Text;

/// Returns the page to open.
pub(in crate::report) fn write_pages(
    columns: &[Column<'_>],
    folder: &Path,
    notes: &mut Notes,
) -> anyhow::Result<String> {
    let put = |name: &str, content: &str| write(&folder.join(name), |it| fs::write(it, content));
    put("report.css", include_str!("report.css"))?;
    put("report.js", include_str!("report.js"))?;
    let files = SourceFile::all(columns);
    let mut unreadable = Vec::new();
    for file in &files {
        let text = read_source(file.path);
        put(&file.page(), &source::source_page(columns, file, &text))?;
        unreadable.extend(text.err().map(|cause| (file.path, cause)));
    }
    if let Some((first, cause)) = unreadable.first() {
        notes.problem(format!(
            "cannot show the lines of {}: {cause} for {}; if the sources have moved, give \
             --path-equivalence FROM,TO",
            counted(unreadable.len(), "source file", "source files"),
            Text::of(first)
        ));
    }
    // Each compilation target has had a first page of its own, and links to those still work.
    let onward = html! {
        meta http-equiv="refresh" content="0; url=../index.html";
        a href="../index.html" { "Coverage" }
    };
    for column in columns {
        put(&format!("{}/index.html", column.target), &onward.0)?;
    }
    put("index.html", &tree::index(columns, &files, notes))
}
