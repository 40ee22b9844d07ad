//! An inspection as a terminal shows it.

use std::collections::{BTreeSet, HashSet};
use std::fmt::{self, Display, Formatter};

use console::style;
use nix::unistd::{Uid, User};

use super::findings::{Collected, Contents, Inspection, Module, Running, Subject};
use crate::format::{HOST, Identity, NON_ATOMIC};
use crate::table::{counted, table};
use crate::text::Text;

const FLAGS: &str = "\
Compile and link with one of these:
  clang, for coverage   -fprofile-instr-generate -fcoverage-mapping
  clang, for PGO        -fprofile-generate
  rustc, for coverage   -C instrument-coverage
  rustc, for PGO        -C profile-generate";
const DEVICE_FLAGS: &str = "\
To count on the GPU, compile the HIP sources with clang 22 or later and
  -fprofile-instr-generate -fcoverage-mapping -fprofile-update=atomic";

impl Display for Inspection {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Subject::File { path, contents } => show_contents(out, Text::of(path), contents, false),
            Subject::Process(running) => show_contents(
                out,
                name(&running.process),
                &running.contents,
                running.gpu_runtime,
            ),
            Subject::Folder { path, processes } => show_folder(out, path, processes),
            Subject::Machine { processes, denied } => show_machine(out, processes, *denied),
        }
    }
}

fn name(process: &Identity) -> String {
    let rank = process
        .rank
        .map_or(String::new(), |rank| format!(", rank {rank}"));
    let pod = (process.kubernetes.as_ref()).map_or(String::new(), |it| {
        format!(" in {}", Text::of(&it.full_name()))
    });
    format!(
        "{} (pid {}{rank}{pod})",
        Text::of(&process.name),
        process.pid
    )
}

fn show_contents(
    out: &mut Formatter<'_>,
    title: impl Display,
    contents: &Contents,
    has_gpu_runtime: bool,
) -> fmt::Result {
    let (title, modules) = (style(title).bold(), &contents.modules);
    if let Some(cause) = &contents.unsupported {
        writeln!(out, "{title} cannot be collected.\n\n{cause}.")?;
    } else if modules.is_empty() {
        writeln!(out, "{title} is not instrumented.\n\n{FLAGS}")?;
    } else {
        let extent = counted(modules.len(), "instrumented module", "instrumented modules");
        writeln!(out, "{title}: {extent}")?;
        show_modules(out, modules)?;
    }
    let plain = &contents.uninstrumented_code_objects;
    if !plain.is_empty() {
        let gpus = Vec::from_iter(BTreeSet::from_iter(plain.iter().map(String::as_str)));
        let objects = counted(plain.len(), "code object has", "code objects have");
        writeln!(
            out,
            "\n{objects} no counters ({}).\n{DEVICE_FLAGS}",
            gpus.join(", ")
        )?;
    } else if has_gpu_runtime && modules.iter().all(|module| module.target == HOST) {
        writeln!(
            out,
            "\nIt has loaded no code object with counters so far.\n{DEVICE_FLAGS}"
        )?;
    }
    Ok(())
}

fn show_modules(out: &mut Formatter<'_>, modules: &[Module]) -> fmt::Result {
    let mut rows = table(&[
        "TARGET",
        ">RAW",
        "MODE",
        ">FUNCTIONS",
        ">COUNTERS",
        "MODULE",
    ]);
    let or_dash = |number: Option<usize>| number.map_or("-".into(), |it| it.to_string());
    for module in modules {
        let state = if module.loaded == Some(false) {
            " (not loaded)"
        } else {
            ""
        };
        rows.add_row([
            Text::of(&module.target).to_string(),
            or_dash(module.raw_version.map(|version| version as usize)),
            Text::of(&shown_mode(module)).to_string(),
            or_dash(module.functions.filter(|&functions| functions != 0)),
            or_dash(module.counters),
            format!("{}{state}", place(module)),
        ]);
    }
    if !modules.is_empty() {
        writeln!(out, "{}", rows.trim_fmt())?;
    }
    for module in modules {
        for (label, cause) in [
            ("refused", module.refused.as_deref()),
            ("incomplete", module.incomplete.as_deref()),
            ("not atomic", module.non_atomic.then_some(NON_ATOMIC)),
        ] {
            if let Some(cause) = cause {
                let (label, target) = (style(label).yellow(), Text::of(&module.target));
                writeln!(
                    out,
                    "  {label}: {} ({target}): {}",
                    place(module),
                    Text::of(cause)
                )?;
            }
        }
    }
    Ok(())
}

fn place(module: &Module) -> Text<'_> {
    Text::of(module.path.as_deref().unwrap_or("in memory"))
}

fn shown_mode(module: &Module) -> String {
    let mut words: Vec<_> = module.mode.iter().map(String::as_str).collect();
    if module.refused.is_some() {
        return "refused".into();
    }
    if module.functions == Some(0) && !words.contains(&"debug-info-correlation") {
        words.push("binary-correlation");
    }
    words.extend((module.coverage_mapping == Some(true)).then_some("coverage"));
    words.join(", ")
}

fn show_folder(out: &mut Formatter<'_>, path: &str, processes: &[Collected]) -> fmt::Result {
    let modules = processes.iter().flat_map(|process| &process.modules);
    let sampled = processes.iter().flat_map(|process| &process.samples);
    let files: HashSet<_> = (modules.filter_map(|module| module.profile.as_ref()))
        .chain(sampled.map(|profile| &profile.file))
        .collect();
    writeln!(
        out,
        "{}: {} of {}",
        style(Text::of(path)).bold(),
        counted(files.len(), "profile", "profiles"),
        counted(processes.len(), "process", "processes")
    )?;
    for Collected {
        process,
        end,
        samples,
        modules,
    } in processes
    {
        let end = end.map_or("was still running when last read".into(), |end| {
            end.to_string()
        });
        writeln!(out, "\n{} {end}", style(name(process)).bold())?;
        show_modules(out, modules)?;
        if !samples.is_empty() {
            let mut rows = table(&[">SAMPLES", ">FUNCTIONS", "SAMPLE PROFILE", "MODULE"]);
            rows.add_rows(samples.iter().map(|profile| {
                [
                    profile.samples.to_string(),
                    profile.functions.to_string(),
                    Text::of(&profile.file).to_string(),
                    Text::of(&profile.path).to_string(),
                ]
            }));
            writeln!(out, "{}", rows.trim_fmt())?;
        }
    }
    Ok(())
}

fn show_machine(out: &mut Formatter<'_>, processes: &[Running], denied: usize) -> fmt::Result {
    let mut rows = table(&[
        ">PID",
        "USER",
        ">HOST MODULES",
        ">CODE OBJECTS",
        ">COUNTERS",
        "PROGRAM",
    ]);
    for Running {
        process,
        gpu_runtime,
        contents,
    } in processes
    {
        let modules = &contents.modules;
        let on_host = modules
            .iter()
            .filter(|module| module.target == HOST)
            .count();
        let user = User::from_uid(Uid::from_raw(process.uid)).ok().flatten();
        rows.add_row([
            process.pid.to_string(),
            user.map_or(process.uid.to_string(), |user| {
                Text::of(&user.name).to_string()
            }),
            on_host.to_string(),
            if *gpu_runtime {
                (modules.len() - on_host).to_string()
            } else {
                "-".into()
            },
            modules
                .iter()
                .filter_map(|it| it.counters)
                .sum::<usize>()
                .to_string(),
            Text::of(process.executable.as_ref().unwrap_or(&process.name)).to_string(),
        ]);
    }
    match processes {
        [] => writeln!(out, "No instrumented process was found.\n\n{FLAGS}")?,
        _ => writeln!(out, "{}", rows.trim_fmt())?,
    }
    if denied != 0 {
        let others = counted(denied, "other process", "other processes");
        writeln!(
            out,
            "\n{others} may not be read; {}, or see `profdrain doctor`.",
            crate::process::to_trace_anything()
        )?;
    }
    Ok(())
}
