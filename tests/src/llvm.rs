//! What LLVM's own tools find in profiles.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use profdrain_toolchains::Toolchain;
use tempfile::NamedTempFile;

use crate::{RawProfile, Start, host, source_path, tool};

/// Each function's counters by its name. Functions that share a name are `NAME#HASH`.
pub type Counters = BTreeMap<String, Vec<u64>>;

/// The sorted `*.profraw` files in `folder` whose names start with `start`: `host`, `gfx` or "".
pub fn profiles(folder: impl AsRef<Path>, start: &str) -> Vec<PathBuf> {
    let folder = folder.as_ref();
    let mut files: Vec<_> = fs::read_dir(folder)
        .unwrap_or_else(|error| panic!("{}: {error}", folder.display()))
        .map(|entry| entry.unwrap().path())
        .filter(|path| {
            let name = path.file_name().unwrap().to_string_lossy();
            name.starts_with(start) && name.ends_with(".profraw")
        })
        .collect();
    files.sort();
    files
}

/// The LLVM release whose tools read the first file's raw version; there is none for version 11.
#[track_caller]
fn reader_of(files: &[PathBuf]) -> Option<Toolchain> {
    let path = files.first().expect("there is no profile to read");
    let mut header = [0; 16];
    if let Err(error) = File::open(path).and_then(|mut file| file.read_exact(&mut header)) {
        panic!("{}: {error}", path.display());
    }
    match header[8] {
        8 => Some(Toolchain::Llvm14),
        9 => Some(Toolchain::Llvm18),
        10 => Some(Toolchain::Llvm22),
        11 => None,
        version => panic!("{} has the unknown raw version {version}", path.display()),
    }
}

/// Runs `llvm-profdata merge` of the release that matches the files, which must not warn.
#[track_caller]
pub fn merge(files: &[PathBuf], options: &[&str], output: &Path) {
    let llvm = reader_of(files).expect("no llvm-profdata reads raw version 11");
    let mut command = Command::new(tool(llvm, "llvm-profdata"));
    command.arg("merge").args(options);
    let messages = host::convert(&command, files, output)
        .unwrap_or_else(|| command.args(files).arg("-o").arg(output).succeed().stderr);
    assert!(messages.is_empty(), "{command:?} of {files:?}\n{messages}");
}

/// The counters of files of one raw version, summed by llvm-profdata or, for 11, by [`RawProfile`].
#[track_caller]
pub fn counters(files: &[PathBuf]) -> Counters {
    let functions = match reader_of(files) {
        Some(_) => merged_by_llvm(files),
        None => merged_here(files),
    };
    let mut uses = BTreeMap::<&str, usize>::new();
    for (name, _) in functions.keys() {
        *uses.entry(name).or_default() += 1;
    }
    let key = |(name, hash): &(String, u64)| match uses[name.as_str()] {
        1 => name.clone(),
        _ => format!("{name}#{hash}"),
    };
    functions
        .iter()
        .map(|(function, counts)| (key(function), counts.clone()))
        .collect()
}

#[track_caller]
fn merged_by_llvm(files: &[PathBuf]) -> BTreeMap<(String, u64), Vec<u64>> {
    let output = NamedTempFile::new().unwrap();
    merge(files, &["--text"], output.path());
    functions_in(&String::from_utf8_lossy(&fs::read(&output).unwrap()))
}

/// From a profile's text form.
pub(crate) fn functions_in(text: &str) -> BTreeMap<(String, u64), Vec<u64>> {
    let lines: Vec<&str> = text.lines().collect();
    // A function is its name, then its hash, counter count and counters, each under a comment.
    (0..lines.len())
        .filter(|&at| lines[at] == "# Func Hash:")
        .map(|at| {
            let number = |line: &&str| line.parse::<u64>().unwrap();
            let counts = &lines[at + 5..][..number(&lines[at + 3]) as usize];
            (
                (lines[at - 1].into(), number(&lines[at + 1])),
                counts.iter().map(number).collect(),
            )
        })
        .collect()
}

fn merged_here(files: &[PathBuf]) -> BTreeMap<(String, u64), Vec<u64>> {
    let mut sums = BTreeMap::new();
    for function in files
        .iter()
        .flat_map(RawProfile::read_all)
        .flat_map(|profile| profile.functions)
    {
        let sum: &mut Vec<u64> = sums
            .entry((function.name, function.hash))
            .or_insert_with(|| vec![0; function.counters.len()]);
        assert_eq!(
            sum.len(),
            function.counters.len(),
            "one function's counters differ in number"
        );
        sum.iter_mut()
            .zip(function.counters)
            .for_each(|(sum, count)| *sum += count);
    }
    sums
}

/// llvm-cov's counts for the lines of one source file.
#[derive(Debug)]
pub struct LineCounts {
    source: String,
    pub by_number: BTreeMap<usize, u64>,
}

impl LineCounts {
    /// The count of the one line that contains `text`.
    #[track_caller]
    pub fn at(&self, text: &str) -> u64 {
        let found: Vec<_> = (1..)
            .zip(self.source.lines())
            .filter(|(_, line)| line.contains(text))
            .collect();
        let [(number, _)] = found[..] else {
            panic!("{text:?} is not on exactly one line: {found:?}")
        };
        *self
            .by_number
            .get(&number)
            .unwrap_or_else(|| panic!("line {number} has no count: {:?}", self.by_number))
    }
}

/// What llvm-cov says of `source`, given the program or code object and its profiles.
#[track_caller]
pub fn line_counts(object: &Path, files: &[PathBuf], source: impl AsRef<Path>) -> LineCounts {
    let source = source_path(source);
    let merged = NamedTempFile::new().unwrap();
    merge(files, &[], merged.path());
    let export = Command::new(tool(reader_of(files).unwrap(), "llvm-cov"))
        .args(["export", "--format=lcov", "--instr-profile"])
        .args([merged.path(), object])
        .succeed();
    let heading = format!("SF:{}", source.display());
    let by_number: BTreeMap<_, _> = export
        .stdout
        .lines()
        .skip_while(|line| *line != heading)
        .take_while(|line| *line != "end_of_record")
        .filter_map(|line| line.strip_prefix("DA:")?.split_once(','))
        .map(|(number, count)| (number.parse().unwrap(), count.parse().unwrap()))
        .collect();
    assert!(
        !by_number.is_empty(),
        "nothing about {} in\n{export}",
        source.display()
    );
    LineCounts {
        source: fs::read_to_string(source).unwrap(),
        by_number,
    }
}
