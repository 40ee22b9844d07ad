//! The configuration file, its filters, and reloading it.

use std::fs;
use std::os::unix::fs::FileExt;

use procfs::process::{MMPermissions, MMapPath};
use profdrain_tests::*;

use super::{await_following, stop};

fn configure(machine: &Machine, text: &str) {
    fs::write(machine.scratch.join("profdrain.toml"), text).unwrap();
}

const CONFIG: [&str; 2] = ["--config", "profdrain.toml"];

/// Of two processes that were there before the daemon and two that come later, only those that
/// `wanted` starts are traced and collected.
fn assert_filters(machine: &Machine, filter: &str, wanted: &[&str], unwanted: &[&str]) {
    let start = |launcher: &[&str], times: &str| {
        machine.start(launcher.iter().chain(&["work", times, "say", "up", "read"]))
    };
    configure(machine, &format!("[filter]\n{filter}"));
    let mut targets = vec![(start(wanted, "1"), true), (start(unwanted, "20"), false)];
    let daemon = machine.daemon(&CONFIG);
    targets.extend([
        (start(wanted, "300"), true),
        (start(unwanted, "4000"), false),
    ]);
    for (target, is_wanted) in targets {
        if is_wanted {
            await_following(machine, &target);
        }
        assert_eq!(target.is_traced(), is_wanted);
        target.end(Signal::SIGKILL);
    }
    stop(daemon);
    assert_eq!(calls_by_file(machine.scratch.out(), "work"), [1, 300]);
}

fn two_names(machine: &Machine) {
    machine.scratch.copy(steps_program(), "bin/server");
    fs::hard_link(
        machine.scratch.join("bin/server"),
        machine.scratch.join("bin/other"),
    )
    .unwrap();
}

#[test]
fn by_executable() {
    require!(Need::Ebpf);
    for pattern in ["serv*", "/**/bin/server"] {
        let machine = Machine::new();
        two_names(&machine);
        assert_filters(
            &machine,
            &format!("executables = ['{pattern}']"),
            &["bin/server"],
            &["bin/other"],
        );
    }
}

#[test]
fn by_user() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    two_names(&machine);
    assert_filters(
        &machine,
        "users = ['nobody']",
        &["setpriv", "--reuid=nobody", "bin/server"],
        &["bin/server"],
    );
}

#[test]
fn by_cgroup_and_by_unit() {
    require!(Need::Ebpf);
    let cgroup = Cgroup::new();
    let launcher = cgroup.launcher("wanted.service");
    let inside = Vec::from_iter(launcher.iter().map(String::as_str).chain(["bin/server"]));
    for filter in ["cgroups = ['/**/wanted.*']", "units = ['wanted']"] {
        let machine = Machine::new();
        two_names(&machine);
        assert_filters(&machine, filter, &inside, &["bin/server"]);
    }
}

#[test]
fn gpu_processes_only() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    configure(&machine, "[filter]\ngpu_only = true");
    let daemon = machine.daemon(&CONFIG);
    let cpu = machine.start(steps("work 7 say up read"));
    assert!(!cpu.is_traced());
    cpu.process.finish();
    let classify = Build::new(Compiler::Clang22, "classify.hip")
        .coverage()
        .executable();
    machine.command(machine.scratch.on_gpu(classify)).succeed();
    stop(daemon);
    let all = counters(&profiles(machine.scratch.out(), ""));
    assert_eq!(
        (all.get("work"), all["main"][0], all["_Z8classifyPii"][0]),
        (None, 1, 128)
    );
}

#[test]
fn a_process_outside_the_filters_is_not_held_for_a_known_file() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    two_names(&machine);
    let daemon = machine.daemon(&["--executable", "server", "--hold-timeout", "1min"]);
    machine.command(["bin/server", "work", "1"]).succeed();
    machine.command(["bin/other"]).succeed();
    // A stopped daemon would keep whatever it held for longer than the harness waits.
    daemon.signal(Signal::SIGSTOP);
    machine
        .command(["bin/other", "exec", "exec", "exec", "work", "20"])
        .succeed();
    daemon.signal(Signal::SIGCONT);
    stop(daemon);
    assert_eq!(calls_by_file(machine.scratch.out(), "work"), [1]);
}

#[test]
fn a_reload_takes_effect_and_a_bad_one_is_refused() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    two_names(&machine);
    configure(&machine, "[filter]\nexecutables = ['server']");
    let mut daemon = machine.daemon(&CONFIG);
    let server = machine.start(["bin/server", "work", "1", "say", "up", "read"]);
    let other = machine.start(["bin/other", "work", "20", "say", "up", "read"]);

    configure(&machine, "[filter]\n\nexecutable = ['other']");
    daemon.signal(Signal::SIGHUP);
    let refusal = daemon.process.wait_for_stderr("the old settings stay");
    assert!(
        refusal.contains("profdrain.toml, line 3: unknown field `executable`"),
        "{refusal}"
    );
    assert!(server.is_traced() && !other.is_traced());
    machine.command(["bin/server", "work", "300"]).succeed();

    configure(&machine, "[filter]\nexecutables = ['other']");
    daemon.signal(Signal::SIGHUP);
    daemon.process.wait_for_stderr("reloaded");
    assert!(other.is_traced());
    machine.command(["bin/other", "work", "4000"]).succeed();
    machine.command(["bin/server", "work", "50000"]).succeed();
    let status = machine.status();
    assert_eq!(
        status["followed"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|followed| followed["process"]["name"] == "server")
            .count(),
        0
    );
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert_eq!(
        calls_by_file(machine.scratch.out(), "work"),
        [1, 20, 300, 4000]
    );
}

#[test]
fn flags_override_the_file() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    configure(
        &machine,
        "output = 'elsewhere'\ntrace = false\n[filter]\nexecutables = ['nothing']",
    );
    let daemon = machine.daemon(&[CONFIG[0], CONFIG[1], "--executable", "steps"]);
    let target = machine.start(steps("work 7 say up read"));
    assert!(!target.is_traced());
    target.process.finish();
    stop(daemon);
    assert_eq!(calls(machine.scratch.out(), "work"), 7);
}

#[test]
fn doing_without_the_tracer_is_refused_where_there_are_no_probes() {
    require!(Need::Ebpf);
    const REFUSAL: &str = "--no-trace need probes";
    let machine = Machine::new();
    configure(&machine, "");
    let mut daemon = machine.daemon(&CONFIG);
    configure(&machine, "trace = false");
    daemon.signal(Signal::SIGHUP);
    if Need::Probes.is_met() {
        daemon.process.wait_for_stderr("reloaded");
        return stop(daemon);
    }
    let refusal = daemon.process.wait_for_stderr("the old settings stay");
    assert!(refusal.contains(REFUSAL), "{refusal}");
    daemon.end(Signal::SIGTERM).assert_code(0);
    let refused = machine.profdrain(&["daemon", "--no-trace"]).finish();
    let refused = refused.assert_code(1).assert_stderr_has(REFUSAL);
    refused.assert_stderr_has("boot a newer kernel");
}

/// The executable mappings of files, as they are in the process and on disk.
fn code_of(target: &Inside) -> impl Iterator<Item = (u8, u8)> {
    let process = procfs::process::Process::new(target.outer_pid).unwrap();
    let memory = process.mem().unwrap();
    let code = (process.maps().unwrap().into_iter())
        .filter(|it| it.perms.contains(MMPermissions::EXECUTE));
    code.flat_map(move |mapping| {
        let MMapPath::Path(path) = mapping.pathname else {
            return Vec::new();
        };
        let mut loaded = vec![0; (mapping.address.1 - mapping.address.0) as usize];
        (memory.read_exact_at(&mut loaded, mapping.address.0)).unwrap();
        let stored = fs::read(path).unwrap().split_off(mapping.offset as usize);
        loaded.into_iter().zip(stored).collect()
    })
}

#[test]
fn the_code_of_a_new_process_is_patched_unless_that_is_forbidden() {
    require!(Need::Ebpf);
    const PROBE: u8 = 0xcc;
    for (text, flags, is_patched) in [
        ("", &[][..], true),
        ("patch = false", &[], false),
        ("patch = true", &["--no-patch"], false),
    ] {
        let machine = Machine::new();
        configure(&machine, text);
        let daemon = machine.daemon(&[&CONFIG, flags].concat());
        let target = machine.start(steps("work 7 say up read"));
        await_following(&machine, &target);
        let has_patch = code_of(&target).any(|(now, stored)| now != stored && now != PROBE);
        assert_eq!(has_patch, is_patched, "{text} {flags:?}");
        target.process.finish().assert_code(0);
        daemon.end(Signal::SIGTERM).assert_code(0);
        assert_eq!(calls(machine.scratch.out(), "work"), 7);
    }
}

#[test]
fn a_bad_file_or_a_lack_of_rights_stops_the_start() {
    let scratch = Scratch::for_user(User::Nobody);
    fs::write(scratch.join("profdrain.toml"), "\r\ninterval = 'often'\r\n").unwrap();
    scratch
        .profdrain()
        .arg("daemon")
        .args(CONFIG)
        .finish()
        .assert_code(1)
        .assert_stderr_has("line 2: \"often\"");
    scratch
        .profdrain()
        .arg("daemon")
        .finish()
        .assert_code(1)
        .assert_stderr_has(match has_pidfds() {
            true => "needs root",
            false => "this kernel is too old",
        });
}

#[test]
fn a_program_that_was_kept_out_is_followed_once_its_folder_matches() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    machine.scratch.copy(steps_program(), "stage/steps");
    let daemon = machine.daemon(&["--executable", "/**/app/*"]);
    machine.command(["stage/steps", "work", "1"]).succeed();
    fs::rename(machine.scratch.join("stage"), machine.scratch.join("app")).unwrap();
    machine.command(["app/steps", "work", "20"]).succeed();
    stop(daemon);
    assert_eq!(calls_by_file(machine.scratch.out(), "work"), [20]);
}
