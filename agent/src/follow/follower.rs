//! One followed process, and the steps that the moments of its life are made of.

use std::any::TypeId;
use std::sync::Arc;

use tracing::{debug, warn};

use super::arming::{Arming, LeakChecks};
use super::children::Children;
use super::collector::Collector;
use super::context::Context;
use super::description::Followed;
use super::flushing::Copies;
use super::gaps::{Doubt, Gap};
use super::life::{Life, Step, Tracing};
use super::publication::{Postponed, Publication, When};
use super::untraced::Untraced;
use crate::counts::{Event, Ledger, LoadKey, Refusal, Taken};
use crate::format::{End, Manifest, Reason};
use crate::hold::{Call, Hold, Traps, is_leader_in_probe};
use crate::process::shortage::{self, Shortage};
use crate::process::{AccessError, Address, Process, Standstill, Thread};
use crate::stacks::Moment;

/// What a follower needs of the tracer, which only the main thread can ask.
pub(crate) enum Request {
    /// Stop tracing the process, before this hold is released.
    LetGo(Hold),
    /// Start tracing the process.
    Trace,
    /// Stop at its system calls, for a leak check that no site would announce.
    TraceSystemCalls(Option<Hold>),
    /// Probes hold its other threads, so those need not be traced.
    KeepLeaderAlone,
    /// Undo that, before this hold is released.
    KeepAllThreads(Option<Hold>),
}

pub(crate) struct Follower {
    life: Life,
    tracing: Tracing,
    collector: Collector,
    arming: Arming,
    children: Children,
    untraced: Untraced,
    /// Its next reading as it runs stands for the one at the attach.
    lacks_first_reading: bool,
    doubt: Doubt,
    request: Option<Request>,
    /// It is forgotten whenever one mechanism takes the place of another.
    last_reset: Option<(Address, TypeId)>,
    /// The tracer has told of its end, and it will count no more.
    has_ended: bool,
    publication: Publication,
}

impl Follower {
    pub(crate) fn new(
        context: Arc<Context>,
        process: Arc<Process>,
        traps: Option<Box<dyn Traps>>,
        tracing: Tracing,
    ) -> Result<Self, AccessError> {
        Ok(Self {
            life: Life::Running,
            tracing,
            collector: Collector::new(context, process)?,
            arming: Arming::new(traps),
            children: Children::default(),
            untraced: Untraced::default(),
            lacks_first_reading: false,
            doubt: Doubt::None,
            request: None,
            last_reset: None,
            has_ended: false,
            publication: Publication::default(),
        })
    }

    pub(super) fn life(&self) -> Life {
        self.life
    }

    pub(super) fn take_step(&mut self, step: Step) {
        self.life = self.life.after(step);
        if matches!(step, Step::Exec) {
            self.check_untraced_threads(None);
            (self.doubt, self.untraced) = (Doubt::None, Untraced::default());
            self.last_reset = None;
        }
    }

    pub(super) fn note_end(&mut self) {
        self.has_ended = true;
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether it is to be finished now.
    pub(crate) fn is_dismissed(&self) -> bool {
        self.life == Life::Dismissed
    }

    pub(super) fn is_traced(&self) -> bool {
        self.tracing == Tracing::On
    }

    pub(super) fn set_tracing(&mut self, tracing: Tracing) {
        (self.tracing, self.last_reset) = (tracing, None);
        self.children.stop_watching();
    }

    pub(super) fn children(&mut self) -> &mut Children {
        &mut self.children
    }

    pub(super) fn watch_children_from_now(&mut self) {
        self.children.watch_from_now(self.collector.process());
    }

    /// For a process that the tracer has not seen fork.
    pub(super) fn check_for_missed_children(&mut self, thread: Thread) {
        let collector = &self.collector;
        if collector.is_of_interest() && self.children.take_news(collector.process(), thread) {
            self.report(Gap::MissedChild(match self.is_traced() {
                true => "it was cloned with CLONE_UNTRACED",
                false => "only the tracer follows children from their birth",
            }));
        }
    }

    /// For a gap that may hide a whole program, whatever this one is.
    pub(super) fn report(&self, gap: Gap) {
        let message = format!("{}: {gap}", self.collector.who());
        warn!("{message}");
        self.collector.context().note_gap(|| message);
        self.collector.note_missed_processes(&gap);
        self.collector.profiles().keep_shared_for_good();
    }

    /// For a process whose threads often stop for nothing.
    pub(super) fn try_to_untrace_threads(&mut self) {
        let Ok(thread) = self.process().live_thread() else {
            return;
        };
        let (collector, untraced) = (&self.collector, &mut self.untraced);
        if self.life == Life::Running
            && self.tracing == Tracing::On
            && (self.arming).with_traps(|traps| untraced.prepare(collector, thread, traps))
                == Some(true)
        {
            debug!("{}: only its first thread stays traced", collector.who());
            self.children.stop_watching();
            (self.request, self.last_reset) = (Some(Request::KeepLeaderAlone), None);
            self.arm(thread);
        }
    }

    /// For a process that forks often. Its children then inherit the patches that they need, and each
    /// is spared the writing.
    pub(super) fn arm_for_children(&mut self, hold: &Hold) {
        let is_fit = self.life == Life::Running && self.is_traced() && !self.untraced.has_probes();
        if let Some(thread) = hold.thread().filter(|_| is_fit) {
            self.last_reset = None;
            self.arming
                .arm_for_children(&mut self.collector, thread, hold);
            self.arm_during(thread, Some(hold));
        }
    }

    /// After each job, and while a `hold` keeps a new library from running.
    pub(super) fn check_untraced_threads(&mut self, hold: Option<&Hold>) {
        if self.untraced.take_missed_child() {
            self.report(Gap::MissedChild(
                "a thread that was not traced has made it, past the C library or after a hold ran out",
            ));
        }
        if self.request.is_none()
            && (self.collector.image())
                .is_some_and(|it| self.untraced.take_need_of_tracer(it.host()))
        {
            debug!("{}: all its threads are traced again", self.collector.who());
            self.request = Some(Request::KeepAllThreads(hold.cloned()));
        }
    }

    pub(super) fn collector(&mut self) -> &mut Collector {
        &mut self.collector
    }

    pub(super) fn arming(&mut self) -> &mut Arming {
        &mut self.arming
    }

    pub(super) fn process(&self) -> &Process {
        self.collector.process()
    }

    /// The held thread, or else any through which the process can be seen.
    pub(super) fn thread_of(&self, hold: &Hold) -> Thread {
        let process = self.process();
        let held = (hold.thread()).or(is_leader_in_probe(hold).then_some(process.leader()));
        (held.or_else(|| process.live_thread().ok())).unwrap_or(process.leader())
    }

    pub(super) fn ask_to_let_go(&mut self, hold: Hold) {
        self.request = Some(Request::LetGo(hold));
    }

    /// The thread must not go on before the tracer has heard what arming has found.
    pub(super) fn keep_for_request(&mut self, hold: Hold) {
        if let Some(Request::TraceSystemCalls(kept)) = &mut self.request {
            *kept = Some(hold);
        }
    }

    pub(crate) fn take_request(&mut self) -> Option<Request> {
        self.request.take()
    }

    /// Counts come first, in case the hold runs out meanwhile.
    pub(super) fn arm(&mut self, thread: Thread) {
        self.arm_during(thread, None);
    }

    pub(super) fn arm_during(&mut self, thread: Thread, hold: Option<&Hold>) {
        let is_traced = self.is_traced();
        if self
            .arming
            .arm(&mut self.collector, (thread, hold), is_traced)
            == LeakChecks::Unguarded
        {
            self.request.get_or_insert(Request::TraceSystemCalls(None));
        }
        self.collector.arm_events(thread);
    }

    pub(super) fn arm_if_due(&mut self, thread: Thread, hold: Option<&Hold>) {
        match self.arming.is_due(&self.collector) {
            true => self.arm_during(thread, hold),
            false => self.collector.arm_events(thread),
        }
    }

    /// The end of a removal is held, if one is under way.
    pub(super) fn renew_linker_steps(&mut self) {
        self.arming.renew_linker_steps(&self.collector);
    }

    pub(super) fn note_sandbox(&mut self, thread: Thread) {
        self.arming.note_sandbox(&mut self.collector, thread);
        self.last_reset = None;
        self.arm(thread);
    }

    pub(super) fn may_miss_merges(&self) -> bool {
        self.arming.may_miss_merges(&self.collector)
    }

    /// A hold for arming ran out, so the process may have passed a site before it was armed.
    pub(super) fn note_late_arming(&mut self) {
        if let Some(program) = self.collector.program_mut() {
            program.armed.mark_may_miss_merges();
            program.gaps.note(Gap::HoldRanOut);
        }
    }

    /// Puts an image to the daemon's policy once it has loaded what it was admitted for, or at its
    /// exec. If a library that it has yet to load is instrumented, the daemon will see it again.
    pub(super) fn is_turned_down(&mut self, thread: Thread) -> bool {
        let collector = &mut self.collector;
        let Some(program) = collector.program() else {
            return false;
        };
        if program.is_admitted || collector.context().admits(program.image.host(), thread) {
            collector
                .program_mut()
                .expect("it has an image")
                .is_admitted = true;
        } else {
            debug!(
                "{} runs a program that is not to be followed",
                collector.who()
            );
            // That program's modules are not this agent's to read.
            collector.withdraw_all();
            self.take_step(Step::Dismiss);
        }
        self.is_dismissed()
    }

    /// Where the threads are that a reading finds, if that can be known and is wanted.
    fn standstill(&self, hold: &Hold, call: Option<Call>, thread: Thread) -> Option<Standstill> {
        self.collector.has_lines().then_some(())?;
        let Some(call) = call else {
            let mut standstill = hold.standstill()?;
            self.untraced.complete(&mut standstill);
            return Some(standstill);
        };
        let is_alone = shortage::ignored(|| thread.stat().is_ok_and(|it| it.num_threads == 1));
        Some(Standstill {
            threads: vec![call.registers()],
            is_partial: !is_alone,
        })
    }

    /// Reads every load, and releases the hold. The held thread may be at a `call`.
    pub(super) fn read_held(
        &mut self,
        hold: Hold,
        call: Option<Call>,
        thread: Thread,
        moment: Reason,
    ) {
        if self.collector.look(thread) && self.is_turned_down(thread) {
            return;
        }
        if self.tracing == Tracing::Off {
            self.check_for_missed_children(thread);
        }
        // The tracer will read the host's loads at the end, where the process can wait for its turn.
        let is_read_again = moment == Reason::Exit && self.is_traced();
        let may_wait = is_read_again && self.collector.is_host_in_the_way();
        let standstill = (!is_read_again).then(|| self.standstill(&hold, call, thread));
        let is_due = |key: LoadKey| key.is_on_device() || !may_wait;
        let copies = self.collector.copy_where(thread, is_due);
        if let Some(standstill) = standstill.flatten() {
            (self.collector).copy_stacks(Moment::Reading, standstill, thread);
        }
        self.collector.enter_held(copies, hold, moment, Taken::Held);
        self.arming.check_for_misses(&mut self.collector);
    }

    pub(super) fn postpone_first_reading(&mut self) {
        self.lacks_first_reading = true;
    }

    /// Reads a process that no thread of is held. Returns the thread through which it was seen.
    pub(super) fn read_running(&mut self, moment: Reason) -> Option<Thread> {
        self.life.has_counts().then_some(())?;
        let is_first = std::mem::take(&mut self.lacks_first_reading) && moment == Reason::Interval;
        let moment = if is_first { Reason::Attach } else { moment };
        let (thread, copies) = self.collector.copy_running()?;
        self.enter_copies(copies, moment, Taken::Running);
        Some(thread)
    }

    /// For copies that no site has held a thread for.
    pub(super) fn enter_copies(&mut self, copies: Copies, moment: Reason, taken: Taken) {
        self.arming.check_for_misses(&mut self.collector);
        self.collector.enter_copies(copies, moment, taken);
        if self.tracing == Tracing::Off
            && let Ok(thread) = self.process().live_thread()
        {
            self.check_for_missed_children(thread);
        }
    }

    /// A patch that a killed agent has left shows each call again, after this agent's probe.
    pub(super) fn is_reset_repeated(&mut self, call: Call, hold: &Hold) -> bool {
        let is_other_way =
            |&mut (address, way): &mut _| address == call.address && way != hold.way();
        let is_repeated = self.last_reset.take_if(is_other_way).is_some();
        if !is_repeated {
            self.last_reset = Some((call.address, hold.way()));
        }
        is_repeated
    }

    pub(super) fn note_shortage(&mut self, shortage: Shortage, doubt: Doubt) {
        let message = format!("{}: {shortage}", self.collector.who());
        if self.doubt == Doubt::None {
            warn!("counts may be missing of {message}");
        }
        self.doubt = self.doubt.max(doubt);
        self.collector.note_gap(Gap::Short(shortage));
        // That is told only of a process that is known to be instrumented.
        self.collector.context().note_gap(|| message);
        if let Some(program) = self.collector.program_mut() {
            program.armed.mark_stale();
        }
        self.refuse_doubtful();
    }

    fn refuse_doubtful(&mut self) {
        let refused = || Event::Refused(Refusal::SeenTooLate);
        match self.doubt {
            Doubt::None => {}
            Doubt::Merges => self.collector.apply_to_merging_loads(refused),
            Doubt::Everything => self
                .collector
                .apply_where(|key| !key.is_on_device(), refused),
        }
    }

    /// What follows each job.
    pub(super) fn settle(&mut self) {
        self.collector.unwind_stacks();
        self.check_untraced_threads(None);
        self.refuse_doubtful();
        if self.tracing == Tracing::OnceInstrumented
            && self.request.is_none()
            && self.collector.ledger().loads().next().is_some()
        {
            (self.tracing, self.request) = (Tracing::Off, Some(Request::Trace));
        }
        if !self.life.is_followed() {
            self.arming.disarm_for_good();
        }
    }

    /// After a job.
    pub(super) fn publish(&mut self, when: When) {
        let is_traced = self.is_traced();
        self.publication
            .publish(&mut self.collector, when, is_traced);
    }

    /// Why a [`Job::Publish`](super::Job::Publish) is needed before long.
    pub(crate) fn postponed(&self) -> Option<Postponed> {
        self.publication.postponed(&self.collector)
    }

    /// `read` is for a process that has not ended, and tells whether it could be seen.
    pub(super) fn finish_with(
        mut self,
        end: Option<End>,
        moment: Reason,
        read: impl FnOnce(&mut Self) -> bool,
    ) -> Manifest {
        if end.is_some() {
            self.arming.drop_traps();
        }
        let (was_read, shortage) =
            shortage::during(|| end.is_none() && self.life.has_counts() && read(&mut self));
        match shortage {
            Some(shortage) => self.note_shortage(shortage, Doubt::Merges),
            None => self.refuse_doubtful(),
        }
        self.check_untraced_threads(None);
        self.arming.disarm_for_good();
        let was_killed = matches!(end, Some(End::Signaled { .. }));
        let was_killed_unheld = was_killed && !self.is_traced() && self.life.is_followed();
        let collector = &mut self.collector;
        collector.finish_searches();
        match moment {
            Reason::Snapshot => collector.report_unread_code_objects(),
            _ => collector.report_gaps(),
        }
        if was_killed_unheld {
            (collector.profiles_mut()).update(|ledger| ledger.resume_counting(|_| true));
        }
        if was_killed {
            (collector.profiles_mut()).update(Ledger::rule_out_earlier_merges);
        }
        let end =
            end.or_else(|| (!was_read && collector.process().has_ended()).then_some(End::Unknown));
        let with_gpu = collector.image().filter(|it| it.host().has_gpu_runtime());
        if let Some(why) = with_gpu.and_then(|image| image.code_objects().why_none()) {
            debug!("{}: no device profile: {why}", collector.who());
        }
        if !was_read {
            collector.unload_all(Reason::End);
        }
        if let Some(end) = end {
            debug!("{} {end}", collector.who());
        }
        collector.look_up_lines();
        collector.events_mut().finish(end);
        let manifest = collector.profiles_mut().finish(end);
        if !manifest.profiles.is_empty() {
            collector.offer_mappings();
        }
        manifest
    }

    pub(crate) fn describe(&self) -> Followed {
        Followed::of(&self.collector, self.is_traced())
    }
}
