//! What the tree and the pages of source have in common.

use maud::{DOCTYPE, Markup, html};

use crate::coverage::{Ratio, Summary};
use crate::report::export::column::Column;

/// Should a name or a line of source ever get past the escaping, it can still run nothing.
const POLICY: &str =
    "default-src 'none'; script-src 'self' file:; style-src 'self' file: 'unsafe-inline'";

/// `root` leads from the page to the report's folder.
pub(super) fn page(title: &str, root: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (title) }
                link rel="stylesheet" href={ (root) "report.css" };
                // The tree waits, so that the rows which the script takes out are never laid out.
                script defer blocking=[root.is_empty().then_some("render")] src={ (root) "report.js" } {}
            }
            body { (body) }
        }
    };
    page.into_string()
}

/// The totals of one compilation target.
pub(super) fn card(column: &Column<'_>, remark: &str, summary: &Summary) -> Markup {
    let measures = [
        ("Lines", summary.lines),
        ("Functions", summary.functions),
        ("Regions", summary.regions),
        ("Branches", summary.branches),
    ];
    let mcdc = (summary.mcdc.count != 0).then_some(("MC/DC", summary.mcdc));
    html! {
        section {
            h2 { (column.title) " " small { (remark) } }
            dl {
                @for (name, measure) in measures.into_iter().chain(mcdc) {
                    div { dt { (name) } dd { (ratio(measure)) } }
                }
            }
        }
    }
}

pub(super) fn ratio(ratio: Ratio) -> Markup {
    let Some(percent) = ratio.percent() else {
        return html! { span.ratio { "–" } };
    };
    let tone = match percent {
        100.0 => "good",
        Ratio::FAIR_PERCENT.. => "fair",
        _ => "poor",
    };
    html! {
        span.ratio.(tone) data-percent=(percent) style={ "--share:" (percent.floor()) "%" } {
            b { (ratio.shown_percent()) } " " (ratio.covered) "/" (ratio.count)
        }
    }
}
