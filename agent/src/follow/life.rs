//! Where a followed process is in its life, and whether it is traced.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    /// Its memory is still its parent's, or the agent's own, so it has no counts until it execs.
    Borrowing,
    Running,
    /// It has called `exit`.
    Exiting,
    /// It was let go after a last reading, and only its end is awaited.
    Left,
    /// The daemon's policy has turned down the program that it runs.
    Dismissed,
}

/// What changes a [`Life`].
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// It turns out to run in another's memory.
    Borrow,
    Exec,
    Exit,
    LetGo,
    Dismiss,
}

impl Life {
    pub(super) fn after(self, step: Step) -> Self {
        match (self, step) {
            (Self::Dismissed, _) | (_, Step::Dismiss) => Self::Dismissed,
            (Self::Left, _) | (_, Step::LetGo) => Self::Left,
            (_, Step::Exec) => Self::Running,
            (Self::Borrowing, Step::Exit) | (_, Step::Borrow) => Self::Borrowing,
            (Self::Running | Self::Exiting, Step::Exit) => Self::Exiting,
        }
    }

    /// Whether its holds are still dealt with.
    pub(super) fn is_followed(self) -> bool {
        !matches!(self, Self::Left | Self::Dismissed)
    }

    /// Whether its memory has counts that are the agent's to read.
    pub(super) fn has_counts(self) -> bool {
        matches!(self, Self::Running | Self::Exiting)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tracing {
    Off,
    On,
    /// It asks to be traced after a job, if it has an instrumented load. That is for a GPU runtime,
    /// which may never load one, and for a process that could not be traced just now.
    OnceInstrumented,
}

#[cfg(test)]
mod tests {
    use super::{Life, Step};

    const STEPS: [Step; 5] = [
        Step::Borrow,
        Step::Exec,
        Step::Exit,
        Step::LetGo,
        Step::Dismiss,
    ];

    #[test]
    fn a_process_that_was_let_go_is_never_followed_again() {
        for step in STEPS {
            assert!(!Life::Running.after(Step::LetGo).after(step).is_followed());
            assert_eq!(
                Life::Exiting.after(Step::Dismiss).after(step),
                Life::Dismissed
            );
        }
    }

    #[test]
    fn only_an_exec_gives_a_child_of_vfork_counts_of_its_own() {
        for step in STEPS {
            let life = Life::Running.after(Step::Borrow).after(step);
            assert_eq!(life.has_counts(), matches!(step, Step::Exec), "{step:?}");
        }
    }
}
