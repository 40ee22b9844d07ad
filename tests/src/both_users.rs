//! Tests that run as both users, which is meant to test both ways of holding a process: the probes
//! with privileges, and the patches without.

use std::env;
use std::sync::LazyLock;

use crate::{LACKS_VARIABLE, Need, Scratch, Start, User, host, skip};

const BOTH: [User; 2] = [User::Current, User::Nobody];

/// What the agent chooses for each of [`BOTH`].
static MODES: LazyLock<[String; 2]> = LazyLock::new(|| BOTH.map(mode_of));

fn mode_of(user: User) -> String {
    let run = Scratch::for_user(user)
        .profdrain_run_with(&["-v"], ["true"])
        .finish();
    let said = run
        .stderr
        .lines()
        .find_map(|it| it.split_once("holding with "));
    said.map_or(run.stderr.as_str(), |(_, mode)| mode).into()
}

/// Fails if a user does not get the mode that this machine allows. Where the machine allows no
/// probes, half of the test counts as skipped.
pub fn both_users() -> [User; 2] {
    let lack = Need::CheapProbes.unmet();
    let privileged = if lack.is_none() { "probes" } else { "patches" };
    let expected = [privileged, "patches"].map(|mode| format!("{mode} and the tracer"));
    assert_eq!(*MODES, expected, "the modes of {BOTH:?}");
    if let Some(lack) = lack.filter(|_| env::var_os(LACKS_VARIABLE).is_none()) {
        skip(&format!("its half with probes {lack}"));
    }
    BOTH
}

/// Those of [`both_users`] that are worth a turn. In a guest each user has a pass of its own.
pub fn each_user() -> Vec<User> {
    let both = both_users();
    match User::Nobody.is_another() && env::var_os(host::PORT_VARIABLE).is_none() {
        true => both.into(),
        false => vec![User::Current],
    }
}
