//! The functions whose counters are changing fastest.

mod screen;
mod watched;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;
use std::time::{Instant, SystemTime};

use indicatif::HumanCount;
use serde::Serialize;

pub(crate) use self::screen::show_live;
use self::watched::Subject;
pub(crate) use self::watched::Watched;
use crate::format::{Layout, NamedFunction, function_names, timestamp};
use crate::image::ViewedLoad;
use crate::module::Digest;
use crate::process::{AccessError, Process};
use crate::symbolize::profile_name;
use crate::table::table;
use crate::text::Text;

const JSON_VERSION: u32 = 1;
const HEADINGS: [&str; 7] = [
    ">COUNTS/S",
    ">SHARE",
    ">CALLS/S",
    ">TOTAL",
    "TARGET",
    "MODULE",
    "FUNCTION",
];

/// Turns readings of processes into rates.
pub(crate) struct Meter {
    watched: Watched,
    functions: HashMap<Digest, Rc<Functions>>,
    read_at: Instant,
}

/// What every load of one build shares.
struct Functions {
    target: String,
    module: String,
    /// Only the front end always puts a function's entry count first.
    counts_calls: bool,
    all: Vec<NamedFunction>,
}

/// One function over one interval, summed over the processes and GPUs that have loaded it.
struct Activity {
    owner: Rc<Functions>,
    index: usize,
    counts: u64,
    calls: u64,
    total: u64,
}

/// Every function that has ever run, the hottest first.
pub(crate) struct Interval {
    subject: Subject,
    time: SystemTime,
    seconds: f64,
    counts: u64,
    functions: Vec<Activity>,
}

#[derive(Serialize)]
struct Row {
    function: String,
    target: String,
    module: String,
    counts_per_second: f64,
    share: f64,
    calls_per_second: Option<f64>,
    total: u64,
}

/// The head of an [`Interval`], for printing.
#[derive(Serialize)]
pub(crate) struct Hottest {
    version: u32,
    #[serde(flatten)]
    subject: Subject,
    time: String,
    seconds: f64,
    counts_per_second: f64,
    functions: Vec<Row>,
}

impl Meter {
    pub(crate) fn new(watched: Watched) -> Self {
        Self {
            watched,
            functions: HashMap::new(),
            read_at: Instant::now(),
        }
    }

    pub(crate) fn only_process(&self) -> Option<&Process> {
        self.watched.only_process()
    }

    /// What ran since the last call, or None once every process has ended.
    pub(crate) fn measure(&mut self) -> Result<Option<Interval>, AccessError> {
        let now = Instant::now();
        let Some(subject) = self.watched.read()? else {
            return Ok(None);
        };
        let mut known = std::mem::take(&mut self.functions);
        let mut functions = HashMap::new();
        for viewed in self.watched.modules() {
            let (Ok(layout), Some(counters)) = (viewed.layout.as_ref(), &viewed.counters) else {
                continue;
            };
            let owner = self.functions.entry(viewed.digest).or_insert_with(|| {
                (known.remove(&viewed.digest))
                    .unwrap_or_else(|| Functions::of(viewed, layout).into())
            });
            let earlier = viewed.earlier.as_ref().unwrap_or(counters);
            // A counter falls when it is reset, or when threads race to add to it.
            let change = |counter: usize| counters[counter].saturating_sub(earlier[counter]);
            for (index, function) in owner.all.iter().enumerate() {
                let own = || function.counters.clone();
                let total = sum(own().map(|counter| counters[counter]));
                if total != 0 {
                    let activity = functions.entry((viewed.digest, index)).or_insert(Activity {
                        owner: owner.clone(),
                        index,
                        counts: 0,
                        calls: 0,
                        total: 0,
                    });
                    activity.counts = sum(own().map(change).chain([activity.counts]));
                    activity.calls = sum([activity.calls, change(function.counters.start)]);
                    activity.total = sum([activity.total, total]);
                }
            }
        }
        let mut functions: Vec<_> = functions.into_iter().collect();
        functions.sort_unstable_by_key(|(key, it)| (Reverse((it.counts, it.total)), *key));
        Ok(Some(Interval {
            subject,
            time: SystemTime::now(),
            seconds: (now - std::mem::replace(&mut self.read_at, now)).as_secs_f64(),
            counts: sum(functions.iter().map(|(_, activity)| activity.counts)),
            functions: functions
                .into_iter()
                .map(|(_, activity)| activity)
                .collect(),
        }))
    }
}

fn sum(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}

impl Functions {
    fn of(viewed: &ViewedLoad, layout: &Layout) -> Self {
        let whole = || NamedFunction {
            name: b"(the whole module, whose names correlation keeps out of memory)".into(),
            counters: 0..layout.counters(),
        };
        let (version, is_correlated) = (layout.version, layout.is_correlated());
        Self {
            target: viewed.target.clone(),
            module: watched::module_name(viewed),
            counts_calls: !(version.is_ir_level() || version.has_byte_counters() || is_correlated),
            all: if is_correlated {
                vec![whole()]
            } else {
                function_names(layout)
            },
        }
    }
}

impl Interval {
    fn rate(&self, counts: u64) -> f64 {
        counts as f64 / self.seconds.max(f64::MIN_POSITIVE)
    }

    fn row(&self, activity: &Activity) -> Row {
        let owner = &activity.owner;
        Row {
            function: profile_name(&owner.all[activity.index].name),
            target: owner.target.clone(),
            module: owner.module.clone(),
            counts_per_second: self.rate(activity.counts),
            share: activity.counts as f64 / self.counts.max(1) as f64,
            calls_per_second: owner.counts_calls.then(|| self.rate(activity.calls)),
            total: activity.total,
        }
    }

    /// The first `rows` of the functions that ran in this interval.
    pub(crate) fn hottest(&self, rows: usize) -> Hottest {
        let active = self.functions.iter().take_while(|it| it.counts != 0);
        Hottest {
            version: JSON_VERSION,
            subject: self.subject.clone(),
            time: timestamp(self.time),
            seconds: self.seconds,
            counts_per_second: self.rate(self.counts),
            functions: active.take(rows).map(|it| self.row(it)).collect(),
        }
    }
}

fn shown_rate(rate: f64) -> String {
    match rate {
        ..10.0 if rate > 0.0 => format!("{rate:.1}"),
        _ => HumanCount(rate.round() as u64).to_string(),
    }
}

impl Row {
    fn cells(&self) -> [String; HEADINGS.len()] {
        [
            shown_rate(self.counts_per_second),
            format!("{:.1}%", self.share * 100.0),
            self.calls_per_second.map_or("-".into(), shown_rate),
            HumanCount(self.total).to_string(),
            self.target.clone(),
            Text::of(&self.module).to_string(),
            Text::of(&self.function).to_string(),
        ]
    }
}

impl fmt::Display for Hottest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, rate) = (
            Text::of(&self.subject.name),
            shown_rate(self.counts_per_second),
        );
        let which = self.subject.which();
        writeln!(out, "{name} {which} at {}: {rate} counts/s", self.time)?;
        if self.functions.is_empty() {
            return writeln!(out, "  no instrumented code ran\n");
        }
        let mut rows = table(&HEADINGS);
        rows.add_rows(self.functions.iter().map(Row::cells));
        writeln!(out, "{}\n", rows.trim_fmt())
    }
}
