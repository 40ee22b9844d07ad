//! The plan of a sum of finished runs or of the end of a window, which lets a later agent finish one that was cut short.

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::Name;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct SumPlan {
    version: u32,
    pub(crate) remove: Vec<String>,
    /// Each has been staged.
    pub(crate) install: Vec<String>,
}

impl Default for SumPlan {
    fn default() -> Self {
        Self {
            version: VERSION,
            remove: Vec::new(),
            install: Vec::new(),
        }
    }
}

impl SumPlan {
    pub(crate) fn parse(name: &Name, bytes: &[u8]) -> anyhow::Result<Self> {
        let plan: Self =
            serde_json::from_slice(bytes).with_context(|| format!("{name} is damaged"))?;
        let version = plan.version;
        ensure!(
            version == VERSION,
            "{name} has version {version}; upgrade profdrain"
        );
        Ok(plan)
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a plan has only plain fields")
    }
}
