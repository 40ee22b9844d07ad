//! The one interface to patches, probes and breakpoints.

use std::fs::File;
use std::io;
use std::sync::Arc;

use collector_common::SiteKind;
use collector_common::linker::LinkerSteps;

use super::waiting::Hold;
use crate::module::HostFile;
use crate::process::{Address, FileId, Registers, Standstill};

/// Names a followed process. Unlike a pid, it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ProcessKey(pub(crate) u64);

/// A thread at the first instruction of a site.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) kind: SiteKind,
    pub(crate) address: Address,
    pub(crate) stack: Address,
    pub(crate) frame_pointer: Address,
    pub(crate) arguments: [u64; 2],
}

impl Call {
    pub(crate) fn registers(self) -> Registers {
        Registers {
            instruction: self.address,
            stack: self.stack,
            frame_pointer: self.frame_pointer,
            is_interrupted: false,
        }
    }
}

/// The start of a function, in a process and in the file that it was mapped from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Site {
    pub(crate) kind: SiteKind,
    /// Null in a file that the process has yet to map.
    pub(crate) address: Address,
    pub(crate) file: FileId,
    pub(crate) offset: u64,
    /// Counts would be lost or wrong without it, so a lack of it is reported.
    pub(crate) needed: bool,
}

/// The way from a site to its file.
pub(crate) trait SiteFiles {
    fn open(&self, site: &Site) -> io::Result<File>;

    /// `None` for a file that is not loaded.
    fn analysed(&self, site: &Site) -> Option<Arc<HostFile>>;
}

/// For sites that are all in this file.
impl SiteFiles for File {
    fn open(&self, _: &Site) -> io::Result<File> {
        self.try_clone()
    }

    fn analysed(&self, _: &Site) -> Option<Arc<HostFile>> {
        None
    }
}

/// What a mechanism tells of a thread.
pub(crate) enum Trapped {
    Held(Call, Hold),
    /// It has gone on from [the end of a removal](collector_common::linker::Step::EndOfRemoval).
    AfterRemoval,
}

/// A raw exec's patch starts at the site's own address, so a probe that came and went would leave a
/// broken instruction there. And it lies in the program's own code, which may be copied with the
/// probe's breakpoint in it.
pub(super) fn can_be_probed(site: &Site) -> bool {
    site.kind != SiteKind::RawExec
}

/// The kernel reports on the untraced threads of a process until this is dropped.
pub(crate) trait UntracedThreads: Send {
    /// Whether the process has made another that the tracer has not heard of.
    fn has_unseen_child(&self) -> bool;

    /// Where those were that the end of the process has cut short. Ask once they are gone.
    fn take_cut_short(&self) -> Standstill;
}

/// What makes the threads of one process wait at sites. Once it is disarmed and dropped, they
/// hold nobody.
pub(crate) trait Traps: Send {
    /// Arms `wanted`, which is all that is wanted now, most important first. Returns the sites
    /// that could not be armed, each with the cause. A `hold` of the process may save a pause.
    fn arm(
        &mut self,
        wanted: &[Site],
        files: &dyn SiteFiles,
        hold: Option<&Hold>,
    ) -> Vec<(Site, String)>;

    /// Lets threads pass the linker's steps that need no hold, where the mechanism can tell those by
    /// itself. The end of a removal that is under way is held. An exec ends this.
    fn pass_linker_steps(&mut self, _steps: LinkerSteps) {}

    /// Puts patches in the place of probes, if all of `wanted` can have one, since a forked child
    /// inherits only those. `hold` is of the only thread.
    fn arm_for_children(&mut self, _wanted: &[Site], _files: &dyn SiteFiles, _hold: &Hold) {}

    /// Holds nobody from now on, until it is armed again.
    fn withdraw(&mut self) {}

    /// Whether [`Self::arm_for_untraced_threads`] is worth a try, which may pause the process.
    fn can_hold_untraced_threads(&self, _wanted: &[Site], _files: &dyn SiteFiles) -> bool {
        false
    }

    /// None if the kernel cannot report on such threads, or not yet.
    fn watch_untraced_threads(&self) -> Option<Box<dyn UntracedThreads>> {
        None
    }

    /// Arms all of `wanted` so that it holds a thread which is not traced, or else changes nothing.
    fn arm_for_untraced_threads(&mut self, _wanted: &[Site], _files: &dyn SiteFiles) -> bool {
        false
    }

    /// Takes out of a process that runs on what dropping this would leave there. It may be armed
    /// again.
    fn disarm(&mut self) {}

    /// Takes out what an earlier image has left for the files that this one is yet to map. It is
    /// gone when this returns.
    fn forget_files(&mut self) {}

    /// Whether it must hear of [`SiteKind::Sandbox`].
    fn minds_sandbox(&self) -> bool {
        false
    }

    /// The process is about to restrict its own system calls. The next arming allows for that.
    fn note_sandbox(&mut self) {}

    /// The tracer has let the process go. The next arming allows for that.
    fn note_untraced(&mut self) {}

    /// The process has a new image, and only the thread that called exec.
    fn note_exec(&mut self);

    /// The first thread has ended, or is about to, while others go on.
    fn note_leader_gone(&mut self);

    /// Whether a thread may have passed an armed site unreported.
    fn may_have_missed(&self) -> bool;
}
