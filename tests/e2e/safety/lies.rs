//! A target chooses its memory, its files, its lists and its name.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, symlink};

use nix::sys::stat::Mode;
use profdrain_tests::{Need, require};

use super::*;

/// A program whose list of code objects names any file, and a code object to name.
pub fn liar_and_code_object() -> (PathBuf, PathBuf) {
    let liar = Build::new(Compiler::Clang22, "safety/liar.c").coverage();
    let object = Build::new(Compiler::Clang22, "classify.hip").coverage();
    (liar.flags(["-rdynamic"]).executable(), object.code_object())
}

fn snapshot(scratch: &Scratch, target: &Process) -> Command {
    let mut command = scratch.profdrain();
    command.args(["snapshot", "--device-version-word", "10", "-o", "out"]);
    command.arg(target.pid().to_string());
    command
}

#[test]
fn a_root_agent_copies_only_what_the_target_could_read() {
    require!(Need::Root);
    let (liar, object) = liar_and_code_object();
    let theirs = Scratch::for_user(User::Nobody);
    let secret = theirs.copy(&object, "secret");
    fs::set_permissions(&secret, Permissions::from_mode(0o600)).unwrap();
    theirs.copy(&object, "public");
    theirs.copy(&object, "closed/public");
    fs::set_permissions(theirs.join("closed"), Permissions::from_mode(0o700)).unwrap();
    symlink(&secret, theirs.join("link")).unwrap();
    nix::unistd::mkfifo(&theirs.join("fifo"), Mode::from_bits_truncate(0o666)).unwrap();

    let in_folder = |name: &str| format!("file://{}", theirs.join(name).display());
    let uris = [
        (in_folder("public"), 1),
        (in_folder("secret"), 0),
        (in_folder("closed/public"), 0),
        (in_folder("link"), 0),
        (in_folder("fifo"), 0),
        ("file:///dev/zero".into(), 0),
        ("memory://1#offset=0x1000&size=0xffffffffffff".into(), 0),
    ];
    for (uri, copies) in uris {
        let mut target = theirs.command(&liar).arg(&object).arg(&uri).start();
        target.wait_for_stdout("listed");
        let ours = Scratch::new();
        snapshot(&ours, &target).succeed();
        let objects = fs::read_dir(ours.out().join("objects"));
        assert_eq!(objects.map_or(0, Iterator::count), copies, "{uri}");
        assert_eq!(calls(ours.out(), "work"), 1);
        target.finish().assert_code(0);
    }
}

/// The dynamic linker does not read section headers, so the library still loads.
#[test]
fn a_library_that_overstates_its_sections_costs_only_its_own_profile() {
    let mut bytes = fs::read(plugin_path()).unwrap();
    let table = u64::from_le_bytes(bytes[40..48].try_into().unwrap()) as usize;
    for header in bytes[table..].chunks_exact_mut(64) {
        let is_writable = header[8] & 1 == 1;
        if is_writable {
            header[32..40].copy_from_slice(&(1_u64 << 46).to_le_bytes());
        }
    }
    for scratch in both_modes() {
        fs::write(scratch.join("libliar.so"), &bytes).unwrap();
        let target = words(puppet(), &["plugin=./libliar.so", &plugin(), "work=2"]);
        let run = scratch.profdrain_run(target).succeed();
        run.assert_stderr_has("libliar.so gets no profile");
        assert_eq!(calls(scratch.out(), "work"), 2);
        assert_eq!(calls(scratch.out(), "plugin_work"), 1);
    }
}

#[test]
fn a_name_stays_text() {
    let name = "../a\n\x1b[2J) R 1";
    let scratch = Scratch::new();
    let program = scratch.copy(puppet(), "b\n\x1b[2J");
    let mut target = scratch.command(program).arg(format!("name={name}")).start();
    tell(&mut target, "work=2");
    let taken = snapshot(&scratch, &target).arg("-v").succeed();
    assert!(!taken.stderr.contains('\x1b'), "{taken}");
    assert!(
        taken
            .stderr
            .lines()
            .all(|line| line.starts_with("profdrain: ")),
        "{taken}"
    );
    assert_eq!(manifests(scratch.out())[0]["process"]["name"], name);
    for file in fs::read_dir(scratch.out()).unwrap() {
        let file = file.unwrap().file_name();
        assert!(
            file.as_encoded_bytes().iter().all(u8::is_ascii_graphic),
            "{file:?}"
        );
    }
    assert_eq!(calls(scratch.out(), "work"), 2);
}

#[test]
fn no_link_in_the_output_folder_is_followed() {
    let scratch = Scratch::new();
    let mut target = start_puppet(&scratch);
    snapshot(&scratch, &target).succeed();
    let (file, folder) = (scratch.join("file"), scratch.join("folder"));
    fs::write(&file, "untouched").unwrap();
    fs::create_dir(&folder).unwrap();

    let profile = &profiles(scratch.out(), "host")[0];
    fs::remove_file(profile).unwrap();
    symlink(&file, profile).unwrap();
    tell(&mut target, "work=2");
    snapshot(&scratch, &target).succeed();
    assert_eq!(fs::read_to_string(&file).unwrap(), "untouched");
    assert_eq!(calls(scratch.out(), "work"), 2);

    fs::remove_dir_all(scratch.out().join("state")).unwrap();
    symlink(&folder, scratch.out().join("state")).unwrap();
    snapshot(&scratch, &target)
        .finish()
        .assert_code(1)
        .assert_stderr_has("state/");
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}
