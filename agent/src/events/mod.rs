//! `--events`: what followed processes do, as JSON Lines.
//!
//! A follower tells its [`ProcessEvents`] what it finds, and that arms probes in HIP and libgomp.
//! The relay's thread merges both into lines, and the output's thread writes them.

mod calls;
mod functions;
mod kind;
mod line;
mod names;
mod output;
mod process;
mod relay;
mod sink;
mod trace;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};

use anyhow::anyhow;
use serde_json::json;
use tracing::warn;

use self::functions::{FUNCTIONS, PROFILING_INTERFACE};
use self::kind::{Choice, Filter, Kind, Source};
use self::output::{Destination, Output};
pub(crate) use self::process::{Origin, ProcessEvents};
use self::relay::{Inbox, Note, Relay};
use self::sink::Sink;
pub(crate) use self::trace::Trace;
use crate::format::Name;
use crate::hold::EventProbes;
use crate::image::{HostModule, HostModules};
use crate::module::{ApiFile, HostFile, Sought};
use crate::process::Thread;
use crate::store::Access;
use crate::text::Text;

#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "event_options")]
pub(crate) struct Options {
    /// Write what the processes do with HIP and OpenACC as JSON Lines; - is stdout
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Only these events, as in launch,wait; or all those of agent, hip or openacc
    #[arg(long, value_name = "KINDS", value_delimiter = ',', requires = "events")]
    event_filter: Vec<Choice>,
}

impl Options {
    pub(crate) fn are_wanted(&self) -> bool {
        self.events.is_some()
    }
}

/// By the address of a file's other analysis, which the weak pointer keeps from being reused.
type Analyses = HashMap<usize, (Weak<HostFile>, Arc<ApiFile>)>;

/// What the events of all processes share.
pub(crate) struct Events {
    filter: Filter,
    sought: Vec<Sought>,
    probes: Option<Arc<EventProbes>>,
    inbox: Inbox,
    analyses: Mutex<Analyses>,
    next_key: AtomicU64,
}

impl Events {
    pub(crate) fn profile_written(&self, name: &Name) {
        let pid = name.profile_owner().unwrap_or(std::process::id() as i32);
        let details = json!({ "file": name.to_string() });
        self.inbox.post(pid, Note::Own(Kind::Profile, "", details));
    }

    /// Whether a process with these files has OpenACC events to give.
    pub(crate) fn concern(&self, thread: Thread, host: &HostModules) -> bool {
        self.wants_openacc()
            && (host.iter()).any(|it| self.api_of(thread, it).is_ok_and(|api| api.uses_openacc))
    }

    /// The same for a file that is not loaded yet.
    pub(crate) fn concern_file(&self, file: &std::fs::File) -> bool {
        self.wants_openacc() && ApiFile::analyse(file, &self.sought).uses_openacc
    }

    fn wants_openacc(&self) -> bool {
        let is_wanted =
            |it: &functions::Function| it.source == Source::OpenAcc && it.is_needed(&self.filter);
        self.probes.is_some() && FUNCTIONS.iter().any(is_wanted)
    }

    fn api_of(&self, thread: Thread, loaded: &HostModule) -> io::Result<Arc<ApiFile>> {
        let analyses = || self.analyses.lock().expect("no holder panics");
        let key = Arc::as_ptr(&loaded.file).addr();
        if let Some((_, known)) = analyses().get(&key) {
            return Ok(known.clone());
        }
        let api = Arc::new(ApiFile::analyse(
            &thread.open_mapped(&loaded.mapping)?,
            &self.sought,
        ));
        let mut analyses = analyses();
        if analyses.len() == analyses.capacity() {
            analyses.retain(|_, (file, _)| file.strong_count() > 0);
        }
        analyses.insert(key, (Arc::downgrade(&loaded.file), api.clone()));
        Ok(api)
    }

    fn new_key(&self) -> u64 {
        self.next_key.fetch_add(1, Ordering::Relaxed)
    }
}

/// The running stream, with its threads.
pub(crate) struct Stream {
    events: Arc<Events>,
    output: Arc<Output>,
    relay: JoinHandle<()>,
}

impl Stream {
    /// `None` if no events are asked for.
    pub(crate) fn start(
        options: &Options,
        access: Access,
        may_probe: bool,
    ) -> anyhow::Result<Option<Self>> {
        let Some(path) = &options.events else {
            return Ok(None);
        };
        let destination = Destination::open(path, access).map_err(|cause| {
            anyhow!(
                "cannot write events to {}: {cause}; give --events another file",
                Text::of(path)
            )
        })?;
        let filter = Filter(options.event_filter.clone());
        let needed = FUNCTIONS.iter().filter(|it| it.is_needed(&filter));
        let mut sought: Vec<_> = needed.map(|it| it.sought()).collect();
        let loaded = (!sought.is_empty()).then(|| match may_probe {
            true => EventProbes::load().map_err(|cause| cause.to_string()),
            false => Err("they need eBPF, which this --mode leaves out".into()),
        });
        let (probes, passages) = (loaded.transpose())
            .inspect_err(|cause| warn!("HIP and OpenACC events are unavailable: {cause}; writing only the agent's own, which --event-filter agent asks for"))
            .unwrap_or_default()
            .unzip();
        sought.push(Sought {
            name: PROFILING_INTERFACE,
            called_beside: None,
        });

        let output = Output::start(destination, path)?;
        let sink = Sink {
            filter: filter.clone(),
            output: output.clone(),
        };
        let events = Arc::new(Events {
            filter,
            sought,
            probes,
            inbox: Inbox::default(),
            analyses: Mutex::default(),
            next_key: AtomicU64::new(0),
        });
        let shared = events.clone();
        let relay = thread::Builder::new()
            .name("event-relay".into())
            .spawn(move || Relay::new(sink, passages).run(&shared.inbox))?;
        Ok(Some(Self {
            events,
            output,
            relay,
        }))
    }

    pub(crate) fn events(&self) -> Arc<Events> {
        self.events.clone()
    }

    /// Writes what is left. This blocks for as long as the reader keeps reading.
    pub(crate) fn finish(self) {
        self.events.inbox.close();
        if self.relay.join().is_err() {
            warn!("the events stop early, after a bug in profdrain");
        }
        let dropped = self.output.finish();
        if dropped > 0 {
            warn!(
                "dropped {dropped} events that were not read in time; write them to a local file, or choose fewer with --event-filter"
            );
        }
    }
}
