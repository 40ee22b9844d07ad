//! What a bucket holds, as `profdrain report` sums it and llvm-profdata reads that.

use std::fs;

use tempfile::TempDir;

use crate::llvm::functions_in;
use crate::{Counters, Scratch, Start, Toolchain, prefix, tool};

/// Where a test uploads to.
pub struct Bucket {
    pub url: String,
    /// What a command needs to reach it.
    pub environment: Vec<(&'static str, String)>,
}

impl Bucket {
    /// A folder of this name, as `file://`.
    pub fn in_folder(scratch: &Scratch, name: &str) -> Self {
        Self {
            url: format!("file://{}", scratch.join(name).display()),
            environment: Vec::new(),
        }
    }

    /// The profile of `target` in LLVM's text form, with `report`'s messages. The text is empty if
    /// `report` finds nothing.
    pub fn text(&self, target: &str, options: &[&str]) -> (String, String) {
        let (scratch, folder) = (Scratch::new(), TempDir::new().unwrap());
        let mut report = scratch.profdrain();
        report.args(["report", &self.url, "--format", "profdata", "-o"]);
        report.arg(folder.path()).args(options);
        report.arg("--llvm").arg(prefix(Toolchain::Llvm22));
        let messages = report.envs(self.environment.clone()).finish().stderr;
        let profile = folder.path().join(format!("{target}.profdata"));
        if !profile.exists() {
            return (String::new(), messages);
        }
        let mut merge = scratch.command(tool(Toolchain::Llvm22, "llvm-profdata"));
        merge.args(["merge", "--text", "-o", "text"]).arg(profile);
        merge.succeed();
        (fs::read_to_string(scratch.join("text")).unwrap(), messages)
    }

    pub fn counters(&self, target: &str, options: &[&str]) -> Counters {
        let functions = functions_in(&self.text(target, options).0).into_iter();
        functions
            .map(|((name, _), counts)| (name, counts))
            .collect()
    }

    /// The lcov trace file of all targets.
    #[track_caller]
    pub fn lcov(&self) -> String {
        let scratch = Scratch::new();
        let mut report = scratch.profdrain();
        report.args(["report", &self.url, "--format", "lcov"]);
        report.envs(self.environment.clone()).succeed().stdout
    }

    /// How often a function of the host was entered in the windows that `options` choose.
    pub fn calls(&self, function: &str, options: &[&str]) -> u64 {
        (self.counters("host", options).get(function)).map_or(0, |counts| counts[0])
    }
}
