//! Disks that are full, stuck or taken away, and targets that run out of memory.

use std::fs::{File, Permissions};
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use profdrain_tests::{Need, require, skip};

use super::*;

const OFTEN: [&str; 2] = ["--interval", "20ms"];

/// Attaches to a puppet that has worked twice, and waits until the folder says so.
fn follow(scratch: &Scratch) -> (Process, Process) {
    let mut target = start_puppet(scratch);
    tell(&mut target, "work=2");
    let agent = attach(scratch, &OFTEN, &target);
    eventually("there is a manifest", || {
        !manifests(scratch.out()).is_empty()
    });
    (target, agent)
}

#[test]
fn a_full_disk_leaves_earlier_files_whole_and_writing_resumes() {
    require!(Need::Root);
    let scratch = Scratch::new();
    let mut target = start_puppet(&scratch);
    tell(&mut target, "work=2");
    let script = r#"mkdir out && mount -t tmpfs -o size=64k none out && exec "$@""#;
    let mut command = scratch.command("unshare");
    command
        .args(["--mount", "sh", "-c", script, "sh"])
        .arg(scratch.profdrain_path());
    command.args(["attach", "-v", "-o", "out"]).args(OFTEN);
    let mut agent = command.arg(target.pid().to_string()).start();
    agent.wait_for_stderr("wrote manifest");
    let out = PathBuf::from(format!("/proc/{}/cwd/out", agent.pid()));

    fs::write(out.join("filler"), [1; 64 << 10]).unwrap_err();
    tell(&mut target, "work=1");
    agent.wait_for_stderr("No space left on device");
    assert_eq!(calls(&out, "work"), 2);
    fs::remove_file(out.join("filler")).unwrap();
    agent.wait_for_stderr("writing works again");
    assert_eq!(calls(&out, "work"), 3);
    target.finish().assert_code(0);
    agent.wait().assert_code(0);
}

#[test]
fn a_folder_that_stays_read_only_makes_attach_fail() {
    let scratch = Scratch::for_user(User::Nobody);
    let (mut target, agent) = follow(&scratch);
    fs::set_permissions(scratch.out(), Permissions::from_mode(0o555)).unwrap();
    tell(&mut target, "work=1");
    target.finish().assert_code(0);
    let agent = agent.wait();
    fs::set_permissions(scratch.out(), Permissions::from_mode(0o755)).unwrap();
    let agent = agent
        .assert_code(1)
        .assert_stderr_has("could not be written");
    assert!(
        agent.stderr.to_lowercase().contains("permission denied"),
        "{agent}"
    );
    assert_eq!(calls(scratch.out(), "work"), 2);
}

#[test]
fn a_removed_folder_is_made_again() {
    for scratch in both_modes() {
        let (mut target, agent) = follow(&scratch);
        eventually("it is removed", || {
            fs::remove_dir_all(scratch.out()).is_ok()
        });
        tell(&mut target, "work=1");
        target.finish().assert_code(0);
        agent.wait().assert_stderr_has("made it again");
        assert_eq!(calls(scratch.out(), "work"), 3);
    }
}

/// Makes each `open` of a file, or in a folder, hang until it is allowed or this is dropped.
struct Gate(File);

impl Gate {
    fn before(path: &Path) -> Self {
        let path = std::ffi::CString::new(path.as_os_str().as_bytes()).unwrap();
        let events = libc::FAN_OPEN_PERM | libc::FAN_EVENT_ON_CHILD;
        let flags = (libc::O_RDONLY | libc::O_CLOEXEC) as u32;
        // SAFETY: the path is terminated, and nothing else owns the new descriptor.
        unsafe {
            let gate = libc::fanotify_init(libc::FAN_CLASS_CONTENT | libc::FAN_CLOEXEC, flags);
            let marked = libc::fanotify_mark(
                gate,
                libc::FAN_MARK_ADD,
                events,
                libc::AT_FDCWD,
                path.as_ptr(),
            );
            assert_eq!(marked, 0, "fanotify: {}", std::io::Error::last_os_error());
            Self(File::from_raw_fd(gate))
        }
    }

    /// Waits for an `open`, and leaves it hanging unless it is by `allowed`.
    fn take_one(&mut self, allowed: i32) {
        let mut event = [0; 24];
        self.0.read_exact(&mut event).unwrap();
        if event[20..] == allowed.to_ne_bytes() {
            let answer = [&event[16..20], &libc::FAN_ALLOW.to_ne_bytes()].concat();
            self.0.write_all(&answer).unwrap();
        }
    }
}

#[test]
fn a_stuck_output_disk_holds_no_target() {
    require!(Need::Root);
    for scratch in both_modes() {
        let (mut target, agent) = follow(&scratch);
        let mut gate = Gate::before(&scratch.out());
        tell(&mut target, "work=1");
        gate.take_one(0);
        target.write_line(&format!("{} handle=12 raise=12 work=1", plugin()));
        target.finish().assert_code(0);
        drop(gate);
        agent.wait().assert_code(0);
        assert_eq!(calls(scratch.out(), "work"), 4);
        assert_eq!(calls(scratch.out(), "plugin_work"), 1);
    }
}

#[test]
fn a_hold_ends_on_time_while_the_agent_is_stuck_on_a_targets_file() {
    require!(Need::Root);
    for scratch in both_modes() {
        let library = scratch.copy(plugin_path(), "libslow.so");
        let mut target = start_puppet(&scratch);
        let agent = attach(&scratch, &["--hold-timeout", "100ms"], &target);
        let mut gate = Gate::before(&library);
        target.write_line("plugin=./libslow.so");
        gate.take_one(target.pid());
        target.wait_for_stdout("did plugin");
        tell(&mut target, "handle=12");
        tell(&mut target, "raise=12");
        target.finish().assert_code(0);
        drop(gate);
        agent.wait().assert_code(1).assert_stderr_has("thrown away");
        let counts = counters(&profiles(scratch.out(), "host"));
        assert!(!counts.contains_key("plugin_work"));
    }
}

#[test]
fn a_target_that_its_memory_limit_kills_keeps_its_counts() {
    require!(Need::Root);
    let scratch = Scratch::new();
    let hierarchies = [
        (
            "/sys/fs/cgroup/memory",
            "memory.limit_in_bytes",
            "memory.swappiness",
        ),
        ("/sys/fs/cgroup", "memory.max", "memory.swap.max"),
    ];
    let group = hierarchies.into_iter().find_map(|(top, limit, swap)| {
        let group = tempfile::tempdir_in(top).ok()?.keep();
        if !group.join(limit).exists() {
            fs::remove_dir(group).unwrap();
            return None;
        }
        fs::write(group.join(limit), "32M").unwrap();
        let _ = fs::write(group.join(swap), "0");
        Some(group)
    });
    let Some(group) = group else {
        return skip("needs a memory control group");
    };
    let mut target = start_puppet(&scratch);
    let agent = attach(&scratch, &[], &target);
    fs::write(group.join("cgroup.procs"), target.pid().to_string()).unwrap();
    target.write_line("work=3 eat-memory");
    target.wait_for_exit();
    drop(target);
    eventually("the group is removed", || fs::remove_dir(&group).is_ok());
    agent.wait().assert_code(0);
    assert_eq!(calls(scratch.out(), "work"), 3);
    assert_eq!(manifests(scratch.out())[0]["end"]["signal"], libc::SIGKILL);
}
