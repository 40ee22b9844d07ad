//! One line of the diagnosis.

use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Check {
    pub(super) name: &'static str,
    pub(super) state: State,
    pub(super) found: String,
    pub(super) remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Ok,
    /// Some uses are ruled out.
    Limited,
    /// Nothing can be collected.
    Blocked,
}

impl Check {
    pub(super) fn ok(name: &'static str, found: impl ToString) -> Self {
        Self {
            name,
            state: State::Ok,
            found: found.to_string(),
            remedy: None,
        }
    }

    pub(super) fn limited(name: &'static str, found: impl ToString, remedy: impl ToString) -> Self {
        Self {
            state: State::Limited,
            remedy: Some(remedy.to_string()),
            ..Self::ok(name, found)
        }
    }

    pub(super) fn blocked(name: &'static str, found: impl ToString, remedy: impl ToString) -> Self {
        Self {
            state: State::Blocked,
            ..Self::limited(name, found, remedy)
        }
    }
}
