//! What llvm-cov says of a run, beside what `report` says.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use profdrain_tests::{Compiler, RawProfile, Scratch, Start, Toolchain, profiles, tool};
use serde_json::Value;

use super::report;

const MEASURES: [&str; 5] = ["lines", "functions", "regions", "branches", "mcdc"];

/// What llvm-cov gets.
pub(super) struct Oracle<'a> {
    pub(super) compiler: Compiler,
    pub(super) objects: &'a [PathBuf],
    pub(super) profiles: Vec<PathBuf>,
    pub(super) merge_options: Vec<OsString>,
}

impl Oracle<'_> {
    /// No tools of LLVM 23 are packaged, so those of 22 get its counters as text.
    fn llvm(&self) -> Toolchain {
        match self.compiler {
            Compiler::Clang14 => Toolchain::Llvm14,
            Compiler::Clang18 => Toolchain::Llvm18,
            _ => Toolchain::Llvm22,
        }
    }

    fn merge(&self, scratch: &Scratch) -> PathBuf {
        let (merged, mut inputs) = (scratch.join("oracle.profdata"), self.profiles.clone());
        if self.compiler == Compiler::Clang23 {
            for (index, input) in inputs.iter_mut().enumerate() {
                let text = as_text(input);
                *input = scratch.join(format!("{index}.proftext"));
                fs::write(input, text).unwrap();
            }
        }
        let mut merge = scratch.command(tool(self.llvm(), "llvm-profdata"));
        merge.arg("merge").args(&self.merge_options).args(inputs);
        merge.arg("-o").arg(&merged).succeed();
        merged
    }

    /// Compares each record of the lcov, each segment and each sum. Returns llvm-cov's totals.
    #[track_caller]
    pub(super) fn assert_agrees(&self, scratch: &Scratch, target: &str) -> Value {
        let merged = self.merge(scratch);
        let export = |options: &[&str]| {
            let mut export = scratch.command(tool(self.llvm(), "llvm-cov"));
            export.arg("export").args(options).arg(&self.objects[0]);
            for object in &self.objects[1..] {
                export.arg("--object").arg(object);
            }
            export.arg("--instr-profile").arg(&merged).succeed().stdout
        };
        let ours = |options: &[&str]| {
            let finished = (report(scratch).args(["--target", target]).args(options)).succeed();
            assert_eq!(finished.stderr, "");
            finished.stdout
        };
        let context = format!("{:?}, {}", self.compiler, self.objects[0].display());
        let [own, theirs] = [ours(&["--format", "lcov"]), export(&["--format=lcov"])];
        let leeway = Leeway {
            has_byte_counters: has_byte_counters(&profiles(scratch.out(), target)[0]),
            has_unordered_branches: self.llvm() != Toolchain::Llvm22,
        };
        assert_same(&leeway.records(&own), &leeway.records(&theirs), &context);

        let parse = |text: String| serde_json::from_str::<Value>(&text).unwrap();
        let mut part = parse(ours(&["--json", "--segments"]))["targets"][0].take();
        let mut own = part["coverage"].take();
        for (index, file) in own["files"].as_array_mut().unwrap().iter_mut().enumerate() {
            file["segments"] = part["segments"][index]["segments"].take();
        }
        let mut theirs =
            parse(export(&["--skip-expansions", "--skip-functions"]))["data"][0].take();
        let [own_facts, their_facts] =
            [(&own, "path"), (&theirs, "filename")].map(|it| leeway.facts(it.0, it.1));
        assert_same(&own_facts, &their_facts, &context);
        let lines = &theirs["totals"]["lines"];
        assert!(lines["covered"].as_u64() > Some(0), "{context}");
        theirs["totals"].take()
    }
}

/// Bit 60 of the version word.
fn has_byte_counters(file: &Path) -> bool {
    fs::read(file).unwrap()[15] & 0x10 != 0
}

fn as_text(file: &Path) -> String {
    let (mut text, profiles) = (String::new(), RawProfile::read_all(file));
    if has_byte_counters(file) {
        text += ":single_byte_coverage\n";
    }
    for function in profiles.iter().flat_map(|it| &it.functions) {
        let (name, hash, counters) = (&function.name, function.hash, &function.counters);
        writeln!(text, "{name}\n{hash}\n{}", counters.len()).unwrap();
        text.extend(counters.iter().map(|count| format!("{count}\n")));
        if !function.bitmap.is_empty() {
            writeln!(text, "${}", function.bitmap.len()).unwrap();
            text.extend(function.bitmap.iter().map(|byte| format!("{byte:#x}\n")));
        }
        text += "\n";
    }
    text
}

/// For each source file.
type Facts = BTreeMap<String, Vec<String>>;

/// Where llvm-cov's output has more in it than the program's run.
struct Leeway {
    /// It then adds up runs and instantiations, though a counter only says that something has run.
    has_byte_counters: bool,
    /// Older releases number the conditions of a line in the order that an unstable sort leaves.
    has_unordered_branches: bool,
}

impl Leeway {
    fn count(&self, count: u64) -> u64 {
        match self.has_byte_counters {
            true => count.min(1),
            false => count,
        }
    }

    /// Sorted, since the order of functions means nothing.
    fn records(&self, lcov: &str) -> Facts {
        let record = |text: &str| {
            let mut lines = text.lines().filter(|line| !line.starts_with("TN:"));
            let file = lines.next()?.to_owned();
            let mut facts = Vec::new();
            while let Some(line) = lines.next() {
                facts.push(match line.starts_with("BRDA:") {
                    true => self.condition([line, lines.next()?]),
                    false => self.fields(line).join(","),
                });
            }
            facts.sort();
            Some((file, facts))
        };
        lcov.split("end_of_record\n").filter_map(record).collect()
    }

    fn fields(&self, line: &str) -> Vec<String> {
        let mut fields: Vec<_> = line.split([':', ',']).map(String::from).collect();
        let at = match &*fields[0] {
            "FNDA" => 1,
            "DA" => 2,
            "BRDA" if fields[4] != "-" => 4,
            _ => return fields,
        };
        fields[at] = self.count(fields[at].parse().unwrap()).to_string();
        fields
    }

    fn condition(&self, outcomes: [&str; 2]) -> String {
        let outcomes = outcomes.map(|line| {
            let mut fields = self.fields(line);
            if self.has_unordered_branches {
                fields.drain(2..4);
            }
            fields.join(",")
        });
        outcomes.join(" ")
    }

    fn segments(&self, file: &Value) -> Vec<Value> {
        let mut segments = file["segments"].as_array().unwrap().clone();
        for segment in &mut segments {
            segment[2] = self.count(segment[2].as_u64().unwrap()).into();
        }
        // Neither has a segment that only goes on with the count before it.
        segments.dedup_by(|later, kept| {
            let goes_on = (&later[2], &later[3]) == (&kept[2], &kept[3]);
            self.has_byte_counters && goes_on && later[4] == false && kept[4] == false
        });
        segments
    }

    fn facts(&self, coverage: &Value, path: &str) -> Facts {
        let sums = |summary: &Value| {
            MEASURES.map(|measure| {
                let number = |name| summary[measure][name].as_u64().unwrap_or(0);
                format!("{measure} {}/{}", number("covered"), number("count"))
            })
        };
        let files = coverage["files"].as_array().unwrap().iter().map(|file| {
            let segments = self.segments(file).into_iter().map(|it| it.to_string());
            let facts = segments.chain(sums(&file["summary"]));
            (file[path].to_string(), facts.collect())
        });
        let totals = ("totals".into(), sums(&coverage["totals"]).into());
        files.chain([totals]).collect()
    }
}

/// Shows a few differences, and not megabytes.
#[track_caller]
fn assert_same(ours: &Facts, theirs: &Facts, context: &str) {
    let files = |facts: &Facts| facts.keys().cloned().collect::<Vec<_>>();
    assert_eq!(files(ours), files(theirs), "{context}");
    if let Some((file, own)) = ours.iter().find(|(file, own)| **own != theirs[*file]) {
        let mut surplus = BTreeMap::<_, i32>::new();
        for (facts, step) in [(own, 1), (&theirs[file], -1)] {
            (facts.iter()).for_each(|fact| *surplus.entry(fact).or_default() += step);
        }
        let only = |sign: i32| {
            let facts = surplus.iter().filter(|it| it.1.signum() == sign);
            facts.map(|it| it.0).take(30).collect::<Vec<_>>()
        };
        let (own, others) = (only(1), only(-1));
        panic!("{context}, {file}\nonly ours: {own:?}\nonly llvm-cov's: {others:?}");
    }
}
