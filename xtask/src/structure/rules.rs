//! Which imports are allowed.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use super::sources::{Path, Sources};

const HOME_OF_UNSAFE: &str = "sys";
/// The pure folders, each with all that it may name.
const PURE: [(&str, &[&str]); 2] = [
    (
        "counts",
        &[
            "crate::counts",
            "crate::format",
            "indexmap",
            "miniz_oxide",
            "std::collections",
            "std::mem",
            "std::sync::Arc",
            "std::time",
            "thiserror",
        ],
    ),
    (
        "coverage",
        &[
            "crate::coverage",
            "crate::format",
            "indexmap",
            "leb128",
            "miniz_oxide",
            "serde",
            "std::cmp",
            "std::collections",
            "std::ffi",
            "std::ops",
            "std::os::unix::ffi",
            "std::path",
            "std::sync::Arc",
            "thiserror",
        ],
    ),
];
/// What reads a clock.
const CLOCKS: [&str; 2] = ["now", "elapsed"];

/// The row of each top-level module, counted from the top.
pub struct Layers(HashMap<String, usize>);

impl Layers {
    /// From the first column of the first table under the heading "Layers".
    pub fn parse(page: &str) -> Result<Self> {
        let lines = page.lines().skip_while(|line| *line != "## Layers");
        let table =
            (lines.skip_while(|it| !it.starts_with('|'))).take_while(|it| it.starts_with('|'));
        let mut rows = HashMap::new();
        for (row, line) in table.enumerate() {
            let names = line.split('|').nth(1).unwrap_or_default().split('`');
            rows.extend(names.skip(1).step_by(2).map(|name| (name.to_owned(), row)));
        }
        ensure!(!rows.is_empty(), "there is no table under \"## Layers\"");
        Ok(Self(rows))
    }
}

/// One line for each broken rule.
pub fn violations(sources: &Sources, layers: &Layers) -> Vec<String> {
    let mut found = BTreeSet::new();
    for (module, source) in &sources.0 {
        let (file, top) = (&source.file, module.get(1).map_or("", String::as_str));
        if source.has_unsafe && top != HOME_OF_UNSAFE {
            found.insert(format!(
                "{file} has `unsafe`, which belongs in {HOME_OF_UNSAFE}/"
            ));
        }
        if module.len() == 2 && !layers.0.contains_key(top) {
            found.insert(format!("`{top}` is in no layer"));
        }
        for path in &source.paths {
            if let [first, other, ..] = &path[..]
                && first == "crate"
                && other != top
                && let Some((own_row, other_row)) = layers.0.get(top).zip(layers.0.get(other))
                && other_row <= own_row
            {
                found.insert(format!(
                    "{file} imports `{other}`, which is not in a lower layer"
                ));
            }
            if PURE
                .iter()
                .any(|(folder, allowed)| top == *folder && !is_pure(path, allowed))
            {
                found.insert(format!(
                    "{file} must be pure, and uses `{}`",
                    path.join("::")
                ));
            }
        }
    }
    for name in
        (layers.0.keys()).filter(|&it| !sources.0.contains_key(&vec!["crate".into(), it.clone()]))
    {
        found.insert(format!("the layers name `{name}`, which does not exist"));
    }
    found.into_iter().chain(circles(sources)).collect()
}

fn is_pure(path: &Path, allowed: &[&str]) -> bool {
    let text = path.join("::");
    let is_module = path[0].starts_with(char::is_lowercase)
        && !["i64", "i128", "u32", "u64", "u128", "usize"].contains(&&*path[0]);
    !CLOCKS.contains(&&*path[path.len() - 1])
        && (!is_module || allowed.iter().any(|it| text.starts_with(it)))
}

/// Within a folder, each file is one node, and so is each folder in it.
fn circles(sources: &Sources) -> Vec<String> {
    let mut graph = DiGraphMap::<(&[String], bool), ()>::new();
    for (user, source) in &sources.0 {
        for used in source.paths.iter().filter_map(|it| sources.definer(it)) {
            let shared = user.iter().zip(used).take_while(|(a, b)| a == b).count();
            // A folder's own file is not the node that the folder is among its siblings.
            let [from, to] =
                [user, used].map(|it| (&it[..it.len().min(shared + 1)], it.len() == shared));
            graph.add_edge(from, to, ());
        }
    }
    let circles = tarjan_scc(&graph).into_iter().filter(|it| it.len() > 1);
    let shown = circles.map(|nodes| {
        let files = nodes
            .iter()
            .map(|&(module, is_own_file)| match is_own_file {
                true => sources.0[module].file.as_str(),
                false => sources.0[module].file.trim_end_matches("mod.rs"),
            });
        let files: Vec<_> = files.collect::<BTreeSet<_>>().into_iter().collect();
        format!("these import each other in a circle: {}", files.join(", "))
    });
    shown.collect()
}
