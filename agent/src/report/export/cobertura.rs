//! Cobertura's XML. A package is a compilation target, and a class is a source file.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use quick_xml::events::{BytesDecl, BytesText, Event};
use quick_xml::writer::ElementWriter;

use super::column::Column;
use super::visible::{visible, visible_path};
use crate::coverage::{FileCoverage, Ratio};
use crate::symbolize::profile_name;

type Xml = quick_xml::Writer<Vec<u8>>;

/// Readers add up the lines that are listed, so the totals are those of these lines too.
#[derive(Clone, Copy, Default)]
struct Totals {
    lines: Ratio,
    branches: Ratio,
}

/// The names of files below `root` are relative to it, as code hosts need them.
pub(in crate::report) fn write(columns: &[Column<'_>], root: &Path) -> io::Result<Vec<u8>> {
    let mut xml = Xml::new_with_indent(Vec::new(), ' ', 1);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let totals = Totals::of(columns.iter().flat_map(|it| &it.coverage.files));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let numbers = [
        ("lines-covered", totals.lines.covered),
        ("lines-valid", totals.lines.count),
        ("branches-covered", totals.branches.covered),
        ("branches-valid", totals.branches.count),
        ("timestamp", now.as_secs()),
    ]
    .map(|(name, number)| (name, number.to_string()));
    rated(&mut xml, "coverage", totals)
        .with_attributes(numbers.iter().map(|(name, text)| (*name, text.as_str())))
        .with_attribute(("version", concat!("profdrain ", env!("CARGO_PKG_VERSION"))))
        .write_inner_content(|xml| {
            list(xml, "sources", [root], |xml, root| {
                let source = xml.create_element("source");
                (source.write_text_content(BytesText::new(&visible_path(root)))).map(drop)
            })?;
            list(xml, "packages", columns, |xml, it| package(xml, it, root))
        })?;
    let mut bytes = xml.into_inner();
    bytes.push(b'\n');
    Ok(bytes)
}

fn package(xml: &mut Xml, column: &Column<'_>, root: &Path) -> io::Result<()> {
    let files = &column.coverage.files;
    rated(xml, "package", Totals::of(files))
        .with_attribute(("name", column.target))
        .write_inner_content(|xml| list(xml, "classes", files, |xml, it| class(xml, it, root)))
        .map(drop)
}

fn class(xml: &mut Xml, file: &FileCoverage, root: &Path) -> io::Result<()> {
    let name = visible_path(file.path.strip_prefix(root).unwrap_or(&file.path));
    let branches = branches_by_line(file);
    rated(xml, "class", Totals::of([file]))
        .with_attributes([("name", name.as_str()), ("filename", name.as_str())])
        .write_inner_content(|xml| {
            list(xml, "methods", &file.functions, |xml, function| {
                let name = visible(profile_name(&function.name).as_bytes());
                let (lines, branches) = (function.summary.lines, function.summary.branches);
                let start = function.span.start.line;
                // A method has only its first line, since the others are the class's.
                let entry = file.count_of(start).map(|_| (start, function.calls));
                rated(xml, "method", Totals { lines, branches })
                    .with_attributes([("name", name.as_str()), ("signature", "")])
                    .write_inner_content(|xml| {
                        list(xml, "lines", entry, |xml, it| line(xml, it, None))
                    })
                    .map(drop)
            })?;
            list(xml, "lines", file.lines(), |xml, it| {
                line(xml, it, branches.get(&it.0))
            })
        })
        .map(drop)
}

fn line(xml: &mut Xml, (number, hits): (u32, u64), branches: Option<&Ratio>) -> io::Result<()> {
    let conditions = branches.map(|&Ratio { count, covered }| {
        format!("{}% ({covered}/{count})", covered * 100 / count.max(1))
    });
    (xml.create_element("line"))
        .with_attribute(("number", number.to_string().as_str()))
        .with_attribute(("hits", hits.to_string().as_str()))
        .with_attribute(("branch", branches.is_some().to_string().as_str()))
        .with_attributes(conditions.as_deref().map(|it| ("condition-coverage", it)))
        .write_empty()
        .map(drop)
}

fn list<T>(
    xml: &mut Xml,
    name: &str,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Xml, T) -> io::Result<()>,
) -> io::Result<()> {
    (xml.create_element(name))
        .write_inner_content(|xml| items.into_iter().try_for_each(|item| write(xml, item)))
        .map(drop)
}

fn rated<'a>(xml: &'a mut Xml, name: &'a str, totals: Totals) -> ElementWriter<'a, Vec<u8>> {
    let rate = |ratio: Ratio| (ratio.percent().unwrap_or(100.0) / 100.0).to_string();
    (xml.create_element(name))
        .with_attribute(("line-rate", rate(totals.lines).as_str()))
        .with_attribute(("branch-rate", rate(totals.branches).as_str()))
        .with_attribute(("complexity", "0"))
}

/// The format has no place for a branch on a line without a count.
fn branches_by_line(file: &FileCoverage) -> BTreeMap<u32, Ratio> {
    let mut by_line = BTreeMap::<_, Ratio>::new();
    for branch in &file.branches {
        let line = branch.span.start.line;
        for count in file
            .count_of(line)
            .and(Some(branch.outcomes))
            .into_iter()
            .flatten()
            .flatten()
        {
            by_line.entry(line).or_default().note(1, count != 0);
        }
    }
    by_line
}

impl Totals {
    fn of<'a>(files: impl IntoIterator<Item = &'a FileCoverage>) -> Self {
        let mut totals = Self::default();
        for file in files {
            (file.runs.iter()).for_each(|run| totals.lines.note(run.lines(), run.count != 0));
            for on_line in branches_by_line(file).into_values() {
                totals.branches.count += on_line.count;
                totals.branches.covered += on_line.covered;
            }
        }
        totals
    }
}
