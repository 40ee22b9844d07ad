use std::sync::Arc;

use fastrand::Rng;

use super::*;
use crate::format::bucket::keys::WindowKey;
use crate::format::{End, Manifest, PidSpace, Reason, profraw, timestamp};
use crate::process::boot_id;
use crate::reading::sample::Sample;
use crate::store::{Access, STEPS_LEFT};
use crate::upload::bucket::Bucket;
use crate::upload::outbox::shrink;
use crate::upload::sender::Sender;

struct Node {
    folder: Folder,
    bucket: Bucket,
    sealer: Sealer,
    /// Each window that the bucket has ever had.
    seen: BTreeMap<String, Vec<u8>>,
    _files: tempfile::TempDir,
}

impl Node {
    fn new() -> Self {
        let files = tempfile::tempdir_in("/dev/shm").unwrap();
        let url = format!("file://{}/bucket", files.path().display());
        Self {
            folder: Folder::create(&files.path().join("out"), Access::Owner).unwrap(),
            bucket: Bucket::open(&url.parse().unwrap()).unwrap(),
            sealer: Sealer::new(Scope::Machine, None),
            seen: BTreeMap::new(),
            _files: files,
        }
    }

    /// The process has counted `count` so far, in a profile of this `owner`.
    fn write(&self, pid: i32, owner: &str, count: u64, end: Option<End>) {
        let mut manifest = Manifest::new(Identity {
            id: pid.to_string(),
            pid,
            name: ["even", "odd"][pid as usize % 2].into(),
            // Of another pid namespace nothing is known to be gone.
            space: PidSpace {
                boot_id: boot_id().into(),
                pid_namespace: 0,
            },
            ..Identity::default()
        });
        let name = Name::profile("host", b"app", owner, "id");
        let sample = Sample::new(10, 0x1000 * pid as u64).with_counters([count, 1, 0, 0]);
        self.folder.write(&name, &[sample.file()]).unwrap();
        let entry = serde_json::json!({
            "file": name.to_string(), "module": {"target": "host", "uri": "app", "digest": "d"},
            "raw_version": 10, "version_word": "10", "mode": [], "functions": 2, "counters": 4,
            "read_at": timestamp(SystemTime::now()), "reason": Reason::Interval, "reasons": [],
            "may_lag": false, "inherited_counts": false,
        });
        manifest.profiles = vec![Arc::new(serde_json::from_value(entry).unwrap())];
        manifest.end = end;
        let name = Name::manifest(&manifest.process);
        self.folder.write(&name, &[manifest.to_bytes()]).unwrap();
    }

    fn run(&self, pid: i32, count: u64, end: Option<End>) {
        self.write(pid, &pid.to_string(), count, end);
    }

    fn seal(&mut self) -> anyhow::Result<()> {
        (self.sealer).seal(&self.folder, &Claims::default(), |_| true, false)
    }

    fn send(&mut self) -> anyhow::Result<()> {
        Sender::new(String::new(), None, Vec::new()).send_all(&self.folder, &self.bucket)
    }

    /// Returns whether the agent was killed in `work`, which it is after `steps`.
    fn cut(&mut self, steps: usize, work: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> bool {
        STEPS_LEFT.set(steps);
        let was_killed = work(self).is_err();
        assert!(STEPS_LEFT.replace(usize::MAX) == 0 || !was_killed);
        if was_killed {
            self.sealer = Sealer::new(Scope::Machine, None);
        }
        was_killed
    }

    /// The bucket takes the oldest window that has been tried, and its reply is lost.
    fn lose_reply(&self) {
        let notes = self.folder.list_in(Name::UPLOAD).unwrap();
        if let Some(window) = Waiting::among(&notes).find(|it| it.was_tried) {
            let object = self.folder.read(&window.name()).unwrap().unwrap();
            self.bucket.put(&window.key.to_string(), object).unwrap();
        }
    }

    /// Of all that the bucket has, none of which may ever change.
    fn sum(&mut self) -> Option<Part> {
        for object in self.bucket.list(keys::WINDOWS).unwrap() {
            let key = object.unwrap();
            assert!(WindowKey::parse(&key).is_some(), "{key}");
            let bytes = self.bucket.get(&key).unwrap().unwrap();
            assert_eq!(self.seen.entry(key).or_insert(bytes.clone()), &bytes);
        }
        let parts = (self.seen.values()).flat_map(|it| Window::decode(it).unwrap().parts);
        parts.reduce(|mut sum, part| {
            sum.add(&part);
            sum
        })
    }

    /// Seals and sends. Returns the bucket's first counter, and all that it says besides.
    fn finish(&mut self) -> (u64, Part) {
        self.seal().unwrap();
        self.send().unwrap();
        let sum = self.sum().unwrap();
        let object = self.bucket.get(&keys::build(sum.build)).unwrap().unwrap();
        let blank = Blank::decode(sum.build, &object).unwrap();
        let (_, _, counts) =
            profraw::decode_file(&blank.profile(&sum.executions).unwrap()).unwrap();
        (profraw::word_at(&counts.counters, 0), sum)
    }

    fn files(&self) -> Vec<String> {
        let names = [self.folder.list(), self.folder.list_in(Name::UPLOAD)];
        (names
            .into_iter()
            .flat_map(Result::unwrap)
            .map(|it| it.to_string()))
        .collect()
    }
}

const EXITED: Option<End> = Some(End::Exited { code: 0 });

/// Each stretch of a run has a digit of its own in the total, which shows whether it is in it once.
#[test]
fn a_seal_and_its_recovery_can_be_cut_at_each_step() {
    let cut_twice = |first, second| {
        let mut node = Node::new();
        node.run(1, 1, None);
        node.run(2, 10, None);
        node.seal().unwrap();
        node.run(1, 101, None);
        node.run(2, 1010, EXITED);
        node.run(3, 10_000, EXITED);
        let cuts = [first, second].map(|steps| node.cut(steps, Node::seal));
        node.run(1, 100_101, EXITED);
        let (total, sum) = node.finish();
        let found = (total, sum.runs, sum.marks.seam, sum.marks.incomplete);
        assert_eq!(found, (111_111, 3, 0, None), "after {first} and {second}");
        node.seal().unwrap();
        assert_eq!(node.files(), ["upload", "upload/lock"]);
        cuts
    };
    let mut cuts = 0;
    for first in (0..).take_while(|&first| cut_twice(first, 0)[0]) {
        cuts += (0..)
            .take_while(|&second| cut_twice(first, second)[1])
            .count();
    }
    assert!(cuts > 150, "only {cuts} seals were cut");
}

#[test]
fn kills_lost_replies_and_a_full_outbox_leave_each_execution_once() {
    let (mut kills, mut windows) = (0, 0);
    for seed in 0..30 {
        let (mut node, mut random) = (Node::new(), Rng::with_seed(seed));
        let (mut running, mut total, mut last_pid) = ([(1, 0), (2, 0), (3, 0)], 0, 3);
        for _ in 0..60 {
            let (pid, count) = &mut running[random.usize(..3)];
            let (more, ends) = (random.u64(1..100), random.u8(..4) == 0);
            (*count, total) = (*count + more, total + more);
            node.run(*pid, *count, EXITED.filter(|_| ends));
            if ends {
                last_pid += 1;
                (*pid, *count) = (last_pid, 0);
            }
            let steps = random.usize(..16);
            kills += usize::from(match random.u8(..8) {
                0 => node.cut(steps / 4, Node::send),
                1 | 2 => node.cut(steps, |it| shrink(&it.folder, 0)),
                _ => node.cut(steps, Node::seal),
            });
            node.lose_reply();
            node.sum();
        }
        assert_eq!(node.finish().0, total, "with the seed {seed}");
        windows += node.seen.len();
    }
    assert!(kills > 300 && windows > 300, "{kills}, {windows}");
}

#[test]
fn a_full_outbox_keeps_its_counts_in_fewer_windows() {
    let mut node = Node::new();
    for count in 1..=8 {
        node.run(1, count, None);
        node.seal().unwrap();
    }
    shrink(&node.folder, 0).unwrap();
    assert_eq!(node.finish().0, 8);
    // A day may end among them.
    assert!((4..=5).contains(&node.seen.len()), "{:?}", node.seen.keys());
}

#[test]
fn a_small_fall_is_no_reset_and_a_large_one_is_marked() {
    let mut node = Node::new();
    for count in [1000, 990, 1005] {
        node.run(1, count, None);
        node.seal().unwrap();
    }
    let (total, sum) = node.finish();
    assert_eq!((total, sum.marks.incomplete), (1005, None));
    node.run(1, 7, None);
    let (total, sum) = node.finish();
    assert!(total == 1005 && sum.marks.incomplete.unwrap().contains("fell"));
}

#[test]
fn a_profile_whose_baseline_is_lost_is_not_sent_again() {
    for damage in [None, Some(b"PDNOTED\n")] {
        let mut node = Node::new();
        node.run(1, 100, None);
        node.finish();
        let notes = node.folder.list_in(Name::UPLOAD).unwrap();
        let note = notes.iter().find(|it| it.stem(".sent").is_some()).unwrap();
        node.folder.remove(note).unwrap();
        (damage.iter()).for_each(|it| node.folder.write(note, &[it]).unwrap());
        node.run(1, 110, None);
        node.seal().unwrap();
        node.run(1, 111, None);
        let (total, sum) = node.finish();
        assert!(total == 101 && sum.marks.incomplete.unwrap().contains("left out"));
    }
}

#[test]
fn a_shared_profile_is_sent_once_and_stays_until_its_last_process_ends() {
    let mut node = Node::new();
    node.write(1, "shared", 10, None);
    node.write(2, "shared", 20, EXITED);
    assert_eq!(node.finish().0, 20);
    node.write(1, "shared", 25, EXITED);
    let (total, sum) = node.finish();
    assert_eq!((total, sum.marks.seam), (25, 0));
    node.seal().unwrap();
    assert_eq!(node.files(), ["upload", "upload/lock"]);
}
