//! What each file of a crate imports, as far as its text tells.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

/// The segments of a path. Those of the crate's own items start with `crate`.
pub type Path = Vec<String>;

#[derive(Default)]
pub struct Source {
    pub file: String,
    /// The paths that its code uses. Tests and re-exports are left out.
    pub paths: Vec<Path>,
    /// In tests too.
    pub has_unsafe: bool,
    /// What each of its `use` lines names, by the name that it gives.
    aliases: HashMap<String, Path>,
}

/// By module.
#[derive(Default)]
pub struct Sources(pub BTreeMap<Path, Source>);

impl Sources {
    /// `read` gives the text of a file by its path from the folder of `lib.rs`.
    pub fn read(read: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let mut sources = Self::default();
        sources.add(vec!["crate".into()], false, read)?;
        Ok(sources)
    }

    fn add(
        &mut self,
        module: Path,
        is_test: bool,
        read: &dyn Fn(&str) -> Option<String>,
    ) -> Result<()> {
        let stem = module[1..].join("/");
        let files = match stem.is_empty() {
            true => vec!["lib.rs".into()],
            false => vec![format!("{stem}.rs"), format!("{stem}/mod.rs")],
        };
        let found = files
            .into_iter()
            .find_map(|file| Some((read(&file)?, file)));
        let (text, file) = found.with_context(|| format!("module {stem} has no file"))?;
        let syntax = syn::parse_file(&text).with_context(|| format!("cannot parse {file}"))?;
        let mut source = Source {
            file,
            has_unsafe: has_word(syntax.to_token_stream(), "unsafe"),
            ..Source::default()
        };
        let mut children = Vec::new();
        for item in &syntax.items {
            if let Item::Mod(child) = item
                && child.content.is_none()
            {
                children.push(child.ident.to_string());
                let path = [&module[..], &[child.ident.to_string()]].concat();
                self.add(path, is_test || is_for_tests(item), read)?;
            }
        }
        let absolute = |path: Path| absolute(path, &module, &children);
        for item in (syntax.items.iter()).filter(|item| !is_test && !is_for_tests(item)) {
            let Item::Use(import) = item else {
                let paths = paths_in(item.to_token_stream());
                source.paths.extend(paths.into_iter().map(absolute));
                continue;
            };
            for (name, path) in flatten(&import.tree, Vec::new()) {
                let path = absolute(path);
                if matches!(import.vis, Visibility::Inherited) || !path.starts_with(&module) {
                    source.paths.push(path.clone());
                }
                source.aliases.insert(name, path);
            }
        }
        self.0.insert(module, source);
        Ok(())
    }

    /// The module that defines what `path` names, through any re-exports. `None` for another crate.
    pub fn definer<'a>(&'a self, path: &[String]) -> Option<&'a Path> {
        let mut prefixes = (1..=path.len()).rev();
        let (module, source) = prefixes.find_map(|len| self.0.get_key_value(&path[..len]))?;
        match path.get(module.len()).and_then(|it| source.aliases.get(it)) {
            Some(target) => self.definer(&[target, &path[module.len() + 1..]].concat()),
            None => Some(module),
        }
    }
}

/// Whether one of its leading attributes is `#[cfg(test)]`.
fn is_for_tests(item: &Item) -> bool {
    let tokens: Vec<_> = item.to_token_stream().into_iter().collect();
    let mut attributes = (tokens.chunks_exact(2)).take_while(|pair| pair[0].to_string() == "#");
    attributes.any(|pair| pair[1].to_string().replace(' ', "") == "[cfg(test)]")
}

fn absolute(path: Path, module: &[String], children: &[String]) -> Path {
    let ups = path.iter().take_while(|it| *it == "super").count();
    match &path[0] {
        first if first == "self" => [module, &path[1..]].concat(),
        first if ups > 0 || children.contains(first) => {
            [&module[..module.len().saturating_sub(ups)], &path[ups..]].concat()
        }
        _ => path,
    }
}

/// Each name that a `use` gives, with what it stands for.
fn flatten(tree: &UseTree, mut path: Path) -> Vec<(String, Path)> {
    let (ident, rename) = match tree {
        UseTree::Path(step) => {
            path.push(step.ident.to_string());
            return flatten(&step.tree, path);
        }
        UseTree::Group(group) => {
            return (group.items.iter().flat_map(|it| flatten(it, path.clone()))).collect();
        }
        UseTree::Glob(_) => return vec![("*".into(), path)],
        UseTree::Name(it) => (&it.ident, None),
        UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
    };
    path.extend((ident != "self").then(|| ident.to_string()));
    vec![(rename.unwrap_or_else(|| path[path.len() - 1].clone()), path)]
}

/// The paths of two or more segments, and each called method as `[".", NAME]`. Going by tokens finds
/// those in macros too.
fn paths_in(tokens: TokenStream) -> Vec<Path> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is = |token: &TokenTree, text: &str| {
        !matches!(token, TokenTree::Group(_)) && token.to_string() == text
    };
    let mut paths = Vec::new();
    let mut current = Path::new();
    for (index, token) in tokens.iter().enumerate() {
        match (&tokens[..index], token) {
            (_, TokenTree::Ident(word)) if word == "use" => {
                let tree = tokens[index + 1..].iter().take_while(|it| !is(it, ";"));
                let trees = syn::parse2(tree.cloned().collect()).into_iter();
                paths.extend(trees.flat_map(|it| flatten(&it, Vec::new())).map(|it| it.1));
            }
            // `pub(in crate::x)` imports nothing.
            ([.., before], TokenTree::Group(_)) if is(before, "pub") => {}
            (_, TokenTree::Group(group)) => paths.extend(paths_in(group.stream())),
            ([.., TokenTree::Ident(_), a, b], TokenTree::Ident(name))
                if is(a, ":") && is(b, ":") =>
            {
                current.push(name.to_string());
            }
            (before, TokenTree::Ident(name)) => {
                let dot = before
                    .last()
                    .filter(|it| is(it, "."))
                    .map(ToString::to_string);
                let next = dot.into_iter().chain([name.to_string()]).collect();
                paths.push(std::mem::replace(&mut current, next));
            }
            _ => {}
        }
    }
    paths.push(current);
    paths.retain(|path| path.len() > 1);
    paths
}

fn has_word(tokens: TokenStream, word: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => has_word(group.stream(), word),
        token => token.to_string() == word,
    })
}
