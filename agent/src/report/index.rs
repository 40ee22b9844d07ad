//! The first page of an HTML report, which leads to `llvm-cov`'s pages for each target.

use html_escape::encode_text;

use super::notes::Notes;
use super::target::TargetReport;
use crate::coverage::Ratio;

pub(super) fn page(targets: &[TargetReport], notes: &Notes) -> String {
    let mut rows = String::new();
    for target in targets {
        let Some(totals) = target.coverage.as_ref().map(|it| &it.totals) else {
            continue;
        };
        rows += &format!(
            "<tr><th scope=\"row\"><a href=\"{}/index.html\">{}</a><small>{}</small></th>{}</tr>\n",
            target.target,
            target.title(),
            target.extent(),
            [totals.lines, totals.functions, totals.branches]
                .map(cell)
                .concat()
        );
    }
    let notes: String = (notes.errors.iter().chain(&notes.warnings))
        .map(|note| format!("<p class=\"note\">{}</p>\n", encode_text(note)))
        .collect();
    format!(
        include_str!("index.html"),
        rows = rows,
        notes = notes,
        style = include_str!("index.css")
    )
}

fn cell(ratio: Ratio) -> String {
    let Ratio { count, covered } = ratio;
    format!(
        "<td>{}<meter value=\"{}\" max=\"100\" low=\"80\" high=\"99.99\" optimum=\"100\"></meter>\
         <small>{covered} of {count}</small></td>",
        ratio.shown_percent(),
        ratio.percent().unwrap_or(0.0)
    )
}
