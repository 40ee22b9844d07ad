//! Finding out what a bucket has, with as little listing as a choice of runs allows.

use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};

use crate::format::bucket::keys::{WINDOWS, service_folder};
use crate::format::{MergeRecord, Name};
use crate::report::notes::Notes;
use crate::report::selection::Selection;
use crate::text::Text;
use crate::upload::Bucket;

const LAYOUT: u32 = 1;
/// It has a folder for each output of a merge.
pub(in crate::report) const MERGES: &str = "v1/merges";
/// A request mostly waits, and each keeps one object in memory.
pub(super) const REQUESTS_AT_ONCE: usize = 32;
const MAX_LISTED_NAMES: usize = 10;

/// An output's name, and its record unless the merge has not come that far.
pub(in crate::report) type Output = (String, anyhow::Result<Option<MergeRecord>>);

pub(in crate::report) fn merge_folder(name: &str) -> String {
    format!("{MERGES}/{name}")
}

pub(in crate::report) fn record_key(name: &str) -> String {
    format!("{}/{}", merge_folder(name), Name::merge_record())
}

/// The version of the layout that a folder of this name has.
pub(in crate::report) fn layout_of(folder: &str) -> Option<u32> {
    folder.strip_prefix('v')?.parse().ok()
}

/// Fails if it has nothing that this release can read.
pub(in crate::report) fn check_layout(bucket: &Bucket, notes: &mut Notes) -> anyhow::Result<()> {
    let (location, folders) = (bucket.location(), bucket.folders("")?);
    let versions = Vec::from_iter(folders.iter().filter_map(|it| layout_of(it)));
    for newer in versions.iter().filter(|&&it| it > LAYOUT) {
        notes.problem(format!(
            "left out {location}/v{newer}, since this profdrain reads layouts up to v{LAYOUT}; \
             upgrade profdrain"
        ));
    }
    if versions.is_empty() {
        let found = match folders.is_empty() {
            true => String::new(),
            false => format!(", only {}", listed(&folders)),
        };
        let folder = match location.folder().is_some() {
            true => ", or an output folder without file://",
            false => "",
        };
        bail!(
            "{location} has no folder v{LAYOUT} of windows{found}; give the very URL that --upload \
             or `merge -o` was given{folder}"
        );
    }
    Ok(())
}

pub(in crate::report) fn records(bucket: &Bucket) -> anyhow::Result<Vec<Output>> {
    let (names, mut records) = (bucket.folders(MERGES)?, Vec::new());
    let keys = names.iter().map(|it| record_key(it));
    bucket.get_each(keys, REQUESTS_AT_ONCE, |key, object| {
        let parse = |bytes: Vec<u8>| {
            MergeRecord::parse(&bytes)
                .with_context(|| format!("cannot read {}/{}", bucket.location(), Text::of(key)))
        };
        records.push(object.and_then(|it| it.map(parse).transpose()));
        anyhow::Ok(())
    })?;
    Ok(names.into_iter().zip(records).collect())
}

/// The folders that have all the chosen windows.
pub(super) fn window_folders(
    bucket: &Bucket,
    selection: &Selection,
) -> anyhow::Result<Vec<String>> {
    let mut folders = Vec::new();
    for service in services(bucket, selection)? {
        let service = format!("{WINDOWS}/{service}");
        if selection.times() == [None; 2] {
            folders.push(service);
            continue;
        }
        let is_chosen = |day: &String| {
            let last = |first: SystemTime| first + Duration::from_secs(24 * 3600 - 1);
            let first = humantime::parse_rfc3339(&format!("{day}T00:00:00Z")).ok();
            selection.meets(first, first.map(last))
        };
        let days = bucket.folders(&service)?.into_iter().filter(is_chosen);
        folders.extend(days.map(|day| format!("{service}/{day}")));
    }
    Ok(folders)
}

fn services(bucket: &Bucket, selection: &Selection) -> anyhow::Result<Vec<String>> {
    let mut folders = match selection.named_services() {
        Some(names) => names.into_iter().map(service_folder).collect(),
        None => bucket.folders(WINDOWS)?,
    };
    folders.retain(|it| selection.has_service_folder(it));
    folders.sort();
    folders.dedup();
    Ok(folders)
}

/// What it has, for a user whose choice has found nothing.
pub(in crate::report) fn describe(bucket: &Bucket, selection: &Selection) -> String {
    let mut all = Vec::new();
    for service in bucket.folders(WINDOWS).unwrap_or_default() {
        all.push((service, None));
    }
    let merged = records(bucket).unwrap_or_default().into_iter();
    for object in merged
        .flat_map(|it| it.1.ok().flatten())
        .flat_map(|it| it.objects)
    {
        let days = object
            .times
            .map(|it| it.chars().take(10).collect::<String>());
        all.push((service_folder(&object.service), Some(days)));
    }
    let mut days = Vec::new();
    for (service, known) in all.iter().filter(|it| selection.has_service_folder(&it.0)) {
        days.extend(match known {
            Some(days) => days.to_vec(),
            None => bucket
                .folders(&format!("{WINDOWS}/{service}"))
                .unwrap_or_default(),
        });
    }
    let mut services = Vec::from_iter(all.into_iter().map(|it| it.0));
    services.sort();
    services.dedup();
    let span = (days.iter().min().zip(days.iter().max())).map(|(first, last)| {
        format!(
            ", and the chosen ones have windows from {} to {} in UTC",
            Text::of(first),
            Text::of(last)
        )
    });
    match services.is_empty() {
        true => format!("{} has none at all", bucket.location()),
        false => format!(
            "the services of {} are {}{}",
            bucket.location(),
            listed(&services),
            span.unwrap_or_default()
        ),
    }
}

fn listed(names: &[String]) -> String {
    let shown = names.iter().take(MAX_LISTED_NAMES);
    let mut shown = Vec::from_iter(shown.map(|it| Text::of(it).to_string()));
    shown.extend(
        (names.len() > shown.len()).then(|| format!("and {} more", names.len() - shown.len())),
    );
    shown.join(", ")
}
