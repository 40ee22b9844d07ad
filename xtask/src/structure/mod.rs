//! The rules of the agent's structure: the order of its layers, no circles of imports, a pure
//! `counts`, and `unsafe` only in `sys`.

mod rules;
mod sources;
#[cfg(test)]
mod tests;

use std::fs;

use anyhow::{Result, ensure};

use crate::workspace;

/// The one place where the layers are listed.
const LAYERS_PAGE: &str = "docs/architecture.md";

pub fn check() -> Result<()> {
    let root = workspace::root();
    let layers = rules::Layers::parse(&fs::read_to_string(root.join(LAYERS_PAGE))?)?;
    let read = |file: &str| fs::read_to_string(root.join("agent/src").join(file)).ok();
    let violations = rules::violations(&sources::Sources::read(&read)?, &layers);
    ensure!(
        violations.is_empty(),
        "agent/src breaks the rules under \"Layers\" in {LAYERS_PAGE}:\n  {}",
        violations.join("\n  ")
    );
    Ok(())
}
