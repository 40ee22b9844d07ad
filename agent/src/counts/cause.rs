//! Why a profile is refused or incomplete. The messages go into the manifest as they are.

use thiserror::Error;

use crate::format::Reason;

/// Why a module's counts cannot be right, so that it gets no profile.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
pub(crate) enum Refusal {
    #[error("the counts that it was forked with could not be read before it ran")]
    ForkMissed,
    #[error("its runtime merged a pool (%m) into the counters while it was not held")]
    MergeMissed,
    #[error("its runtime may have merged a pool (%m) just before the daemon met it")]
    MergeBeforeAttach,
    #[error("profdrain could not look at it in time, for lack of descriptors or memory")]
    SeenTooLate,
    #[error("it has its runtime merge profiles into the counters, and cannot be held there")]
    MergesUnwatched,
    #[error(
        "it has its runtime merge profiles into the counters, and ran before profdrain had found \
         that out; a longer --hold-timeout avoids this"
    )]
    SearchedTooLate,
    /// The counters before a merge could not be used.
    #[error(transparent)]
    BeforeMerge(BadReading),
    #[error(
        "its counters are a file (%c) that other runs have counted in too; put %p in \
         LLVM_PROFILE_FILE, or start them all under one `profdrain run`"
    )]
    SharedWithOtherRuns,
    #[error(
        "some of its code does not count in its file (%c); build all of the module with \
         -mllvm -runtime-counter-relocation, or leave out %c"
    )]
    PartlyContinuous,
    #[error("its counters have moved from one file (%c) to a second file")]
    SecondFile,
    #[error("it has changed its functions' value sites while it ran")]
    ValueSitesChanged,
    #[error("it has {0}, which cannot be subtracted; take a snapshot without --since")]
    Unsubtractable(&'static str),
    #[error(
        "a counter is lower than in the earlier snapshot, so it was reset or loaded again; take a \
         snapshot without --since"
    )]
    BelowBaseline,
    #[error("its earlier file in {folder} is missing or damaged")]
    NoBaseline { folder: String },
    #[error("its counters could not be read at the start of the window")]
    StartMissed,
    #[error("it has {0}, which cannot be subtracted; attach without --since-now")]
    NotForWindows(&'static str),
    #[error("the folder already has a profile of its file (%c); choose another with -o")]
    ProfileIsTaken,
    /// In an earlier agent's words.
    #[error("{0}")]
    Saved(String),
}

impl Refusal {
    /// Whether a later agent must refuse too. What is wrong only with `--since` or a window
    /// does not last.
    pub(super) fn lasts(&self) -> bool {
        !matches!(
            self,
            Self::Unsubtractable(_)
                | Self::BelowBaseline
                | Self::NoBaseline { .. }
                | Self::StartMissed
                | Self::NotForWindows(_)
                | Self::ProfileIsTaken
        )
    }
}

/// Why a profile lacks some executions. What it has is right.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
pub(crate) enum Incomplete {
    #[error("it was gone ({0}) before it could be read")]
    GoneUnread(Reason),
    #[error("the reading outlasted its hold")]
    HoldRanOut,
    /// With the system's words for it.
    #[error("{0}")]
    Unreadable(String),
    #[error(transparent)]
    BadReading(#[from] BadReading),
    #[error("it was let go for a leak check, and may have run on")]
    LetGoForLeakCheck,
    #[error("another run has taken over the file (%c) that it counts in")]
    Overwritten,
    #[error("it was unloaded while no agent followed the process, so what it last ran is missing")]
    UnloadedUnfollowed,
    #[error("an earlier load of it got no profile, so what that ran is missing")]
    EarlierLoadRefused,
    #[error("its earlier file in {folder} is missing or damaged")]
    EarlierFileLost { folder: String },
    #[error("its file was removed, and had the only copy of an earlier reading")]
    FileRemoved,
    #[error("its file could not be read back, so later counts were not added to it")]
    FileUnreadable,
    /// In an earlier agent's words.
    #[error("{0}")]
    Saved(String),
}

/// Why a reading cannot be told from a load's foreign counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub(crate) enum BadReading {
    #[error("its runtime was merging a pool into the counters")]
    Merging,
    #[error("a counter fell below its starting value")]
    BelowForeign,
}
