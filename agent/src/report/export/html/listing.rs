//! The lines of a source file, with each compilation target's counts beside them.

use std::collections::HashMap;

use indexmap::IndexSet;
use indicatif::HumanCount;
use maud::{Markup, html};

use super::unrun::unrun;
use crate::coverage::{Branch, FileCoverage, Ratio};
use crate::report::export::column::Column;
use crate::report::export::visible::visible;

/// The browser lays out only the chunks that are seen.
const CHUNK_LINES: usize = 200;
/// A macro can put thousands of branches on a line, and each would repeat its text.
const MAX_CONDITION_BYTES: usize = 100;

type Side<'a> = (&'a Column<'a>, &'a FileCoverage);

struct Listing<'a> {
    sides: &'a [Side<'a>],
    files: Vec<&'a FileCoverage>,
    /// By line, each with its compilation target.
    branches: HashMap<u32, Vec<(&'a str, &'a Branch)>>,
    /// The tests of each line, if coverage is by test.
    tests: Option<Vec<Vec<&'a str>>>,
    /// Many lines have the same tests, and share one list.
    test_lists: IndexSet<Vec<&'a str>>,
    /// Whether the last line with code lacked some coverage.
    is_in_gap: bool,
}

pub(super) fn listing<'a>(sides: &'a [Side<'a>], lines: &[&[u8]]) -> Markup {
    let mut listing = Listing::new(sides, lines.len());
    html! {
        main {
            div.line.head {
                span { "Line" }
                @for (column, _) in sides { span.count { (column.target) } }
                @if !listing.branches.is_empty() { span.branches { "Branches" } }
                @if listing.tests.is_some() { span { "Tests" } }
                span { "Source" }
            }
            @for (start, chunk) in (1..).step_by(CHUNK_LINES).zip(lines.chunks(CHUNK_LINES)) {
                div.chunk style={ "--lines:" (chunk.len()) } {
                    @for (number, text) in (start..).zip(chunk) { (listing.line(number, text)) "\n" }
                }
            }
        }
        @for (index, tests) in listing.test_lists.iter().enumerate() {
            div popover id={ "T" (index) } {
                table {
                    tr { th.text { "Tests that ran this line" } }
                    @for test in tests { tr { td.text { (visible(test.as_bytes())) } } }
                }
            }
        }
    }
}

impl<'a> Listing<'a> {
    fn new(sides: &'a [Side<'a>], lines: usize) -> Self {
        let mut branches = HashMap::<_, Vec<_>>::new();
        let mut tests = None;
        for (column, file) in sides {
            for branch in &file.branches {
                let on_line = branches.entry(branch.span.start.line).or_default();
                on_line.push((column.target, branch));
            }
            let Some(by_test) = column.tests else {
                continue;
            };
            let tests = tests.get_or_insert_with(|| vec![Vec::new(); lines]);
            for (name, ran) in by_test.in_file(&file.path) {
                for (first, last) in ran.within(1, lines as u32) {
                    let stretch = &mut tests[first as usize - 1..last as usize];
                    stretch.iter_mut().for_each(|it| it.push(name));
                }
            }
        }
        Self {
            sides,
            files: sides.iter().map(|it| it.1).collect(),
            branches,
            tests,
            test_lists: IndexSet::new(),
            is_in_gap: false,
        }
    }

    fn line(&mut self, number: u32, text: &[u8]) -> Markup {
        let counts = Vec::from_iter(self.files.iter().map(|it| it.count_of(number)));
        let tests = self.tests_of(number);
        let branches = self.branches.get(&number).map_or(&[][..], Vec::as_slice);
        let mut taken = Ratio::default();
        for count in branches.iter().flat_map(|it| it.1.outcomes).flatten() {
            taken.note(1, count != 0);
        }
        let unrun = unrun(&self.files, number, text);
        let is_whole =
            !counts.contains(&Some(0)) && taken.covered == taken.count && unrun.is_empty();
        let tone = counts.iter().flatten().max().map(|&most| match most {
            0 => "poor",
            _ if is_whole => "good",
            _ => "fair",
        });
        let starts_gap =
            tone.is_some() && !std::mem::replace(&mut self.is_in_gap, !is_whole) && !is_whole;
        let is_in_flight = self
            .files
            .iter()
            .any(|it| it.in_flight.binary_search(&number).is_ok());
        let mut shown = 0;
        html! {
            div.line id={ "L" (number) } {
                a.stop[starts_gap] href={ "#L" (number) } tabindex="-1" { (number) }
                @for count in counts {
                    @match count {
                        Some(count) => span.count.poor[count == 0].good[count != 0]
                            title=[(count > MAX_EXACT).then_some(HumanCount(count))] { (short(count)) },
                        None => span.count {},
                    }
                }
                @if !self.branches.is_empty() {
                    div.branches { @if taken.count != 0 { (branch_button(number, text, branches, taken)) } }
                }
                (tests)
                code class=[tone] {
                    @if is_in_flight {
                        span.tag.flight title="A thread was here when its process was last read" { "in flight" }
                    }
                    @for (column, file) in self.sides {
                        @if let Some(difference) = column.difference_of(&file.path) {
                            @if difference.newly_covered.contains(number) {
                                span.tag.good { "new on " (column.target) }
                            } @else if difference.no_longer_covered.contains(number) {
                                span.tag.poor { "lost on " (column.target) }
                            }
                        }
                    }
                    @for stretch in unrun {
                        (visible(&text[std::mem::replace(&mut shown, stretch.end)..stretch.start]))
                        mark { (visible(&text[stretch])) }
                    }
                    (visible(&text[shown..]))
                }
            }
        }
    }

    fn tests_of(&mut self, number: u32) -> Markup {
        let Some(tests) = &mut self.tests else {
            return html! {};
        };
        let mut names = std::mem::take(&mut tests[number as usize - 1]);
        names.sort_unstable();
        names.dedup();
        html! {
            span.tests {
                @if let count @ 1.. = names.len() {
                    button popovertarget={ "T" (self.test_lists.insert_full(names).0) } { (count) }
                }
            }
        }
    }
}

fn branch_button(number: u32, text: &[u8], branches: &[(&str, &Branch)], taken: Ratio) -> Markup {
    let tone = match taken.covered {
        0 => "poor",
        all if all == taken.count => "good",
        _ => "fair",
    };
    html! {
        button class=(tone) popovertarget={ "B" (number) } { (taken.covered) "/" (taken.count) }
        div popover id={ "B" (number) } {
            table {
                tr { th.text { "Condition" } th { "Target" } th { "True" } th { "False" } }
                @for (target, branch) in branches {
                    tr {
                        td.text { (condition(branch, text)) }
                        td { (target) }
                        @for outcome in branch.outcomes {
                            td.never[outcome == Some(0)] {
                                @if let Some(count) = outcome { (HumanCount(count)) } @else { "–" }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Its text, as far as that is on its first line.
fn condition(branch: &Branch, line: &[u8]) -> String {
    let (start, end) = (branch.span.start, branch.span.end);
    let offset = |column: u32| (column.saturating_sub(1) as usize).min(line.len());
    let last = if end.line == start.line {
        end.column
    } else {
        u32::MAX
    };
    let text = line
        .get(offset(start.column)..offset(last))
        .unwrap_or_default();
    let is_cut = end.line != start.line || text.len() > MAX_CONDITION_BYTES;
    visible(&text[..text.len().min(MAX_CONDITION_BYTES)]) + if is_cut { "…" } else { "" }
}

/// What fits the column.
const MAX_EXACT: u64 = 9_999_999;

fn short(count: u64) -> String {
    match count {
        ..=MAX_EXACT => HumanCount(count).to_string(),
        _ => format!("{:.2e}", count as f64),
    }
}
