use std::cell::Cell;
use std::io;

use super::*;
use crate::format::{ModuleEntry, Reason};
use crate::reading::sample::Sample;
use crate::store::Access;

/// A folder whose agent is killed after some steps.
struct Cut<'a> {
    folder: &'a Folder,
    steps_left: Cell<usize>,
}

impl Steps for Cut<'_> {
    fn folder(&self) -> &Folder {
        self.folder
    }

    fn take(&self, step: Step<'_>) -> io::Result<()> {
        let left = self.steps_left.get().checked_sub(1);
        self.steps_left.set(left.ok_or(io::ErrorKind::Interrupted)?);
        self.folder.take(step)
    }
}

/// Two sums, their manifest and the plan; four profiles, two manifests and two states; three files
/// to install; the plan again.
const STEPS: usize = 4 + 8 + 3 + 1;
const BUILDS: [&str; 2] = ["first", "second"];

/// A process that has ended, and has counted `count` in each counter of each build.
fn add_run(folder: &Folder, pid: i32, count: u64) {
    let mut manifest = Manifest::new(Identity {
        id: pid.to_string(),
        pid,
        ..summed_runs().unwrap()
    });
    manifest.end = Some(End::Exited { code: 0 });
    for build in BUILDS {
        let name = Name::profile("host", build.as_bytes(), pid, build);
        let file = Sample::new(10, 0).with_counters([count; 4]).file();
        folder.write(&name, &[file]).unwrap();
        manifest.profiles.push(Arc::new(ProfileEntry {
            file: name.to_string(),
            module: ModuleEntry {
                target: "host".into(),
                path: None,
                uri: build.into(),
                build_id: None,
                digest: build.into(),
                object: None,
                mapping: None,
                non_atomic: false,
            },
            raw_version: 10,
            version_word: "10".into(),
            mode: Vec::new(),
            functions: 2,
            counters: 4,
            read_at: String::new(),
            reason: Reason::End,
            reasons: Vec::new(),
            may_lag: false,
            inherited_counts: false,
            incomplete: None,
            since: None,
            runs: None,
            flight: Default::default(),
        }));
    }
    let name = Name::manifest(&manifest.process);
    folder.write(&name, &[manifest.to_bytes()]).unwrap();
}

/// The first counter in each profile of a build, as `llvm-profdata merge DIR/*.profraw` finds them.
fn counted(folder: &Folder, build: &str) -> Vec<u64> {
    let is_its = |name: &Name| name.file().starts_with(&format!("host.{build}."));
    let first_counter = |name| {
        let file = folder.read(&name).unwrap().unwrap();
        profraw::word_at(&profraw::decode_file(&file).unwrap().2.counters, 0)
    };
    let names = folder.list().unwrap().into_iter();
    names.filter(is_its).map(first_counter).collect()
}

fn sum(steps: &dyn Steps) -> anyhow::Result<()> {
    Summer::default().sum_finished_runs(steps, &HashSet::new())
}

/// Each run has a digit of its own in the total, which shows whether it is in it once.
#[test]
fn a_sum_and_its_recovery_can_be_cut_at_each_step() {
    let mut cuts = 0;
    for (first, second) in
        (0..=STEPS).flat_map(|first| (0..=STEPS).map(move |second| (first, second)))
    {
        let temporary = tempfile::tempdir_in("/dev/shm").unwrap();
        let folder = &Folder::create(temporary.path(), Access::Owner).unwrap();
        add_run(folder, 1, 1);
        add_run(folder, 2, 10);
        sum(folder).unwrap();
        add_run(folder, 3, 100);
        add_run(folder, 4, 1000);
        for steps in [first, second] {
            let steps_left = Cell::new(steps);
            let result = sum(&Cut { folder, steps_left });
            assert!(result.is_ok() || steps < STEPS, "a sum has more steps");
            cuts += usize::from(result.is_err());
            for build in BUILDS {
                let total = counted(folder, build).iter().sum::<u64>().to_string();
                assert!(
                    !total.contains('2'),
                    "{total} after {first} and {second} steps"
                );
            }
        }
        sum(folder).unwrap();
        assert_eq!(BUILDS.map(|build| counted(folder, build)), [[1111], [1111]]);
        let mut manifests = folder.list().unwrap();
        manifests.retain(Name::is_manifest);
        assert_eq!(manifests, [Name::manifest(&summed_runs().unwrap())]);
        let summary = Manifest::parse(&folder.read(&manifests[0]).unwrap().unwrap()).unwrap();
        let runs: Vec<_> = summary.profiles.iter().map(|it| it.runs).collect();
        assert_eq!(runs, [Some(4), Some(4)]);
    }
    assert!(cuts > 200, "only {cuts} sums were cut");
}
