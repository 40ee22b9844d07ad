//! Programs and compilers that were not made for these tests.

use profdrain_tests::{Build, Compiler, Scratch, Start, Toolchain, source_path, sqlite, tool};

use super::*;

#[test]
fn sqlites_ten_hottest_functions_agree_with_perf_report() {
    require!(Need::PerfEvents);
    // In percent. Each tool samples one run at moments of its own. With 60,000 samples each, this is
    // over five standard deviations of their difference for a function that takes a tenth of the time.
    const CHANCE: f64 = 1.0;
    // A number of rounds would give a faster machine fewer samples.
    const FOR_TWELVE_CPU_SECONDS: &str = r#"(ulimit -t 12; exec "$0" 1000000); [ $? = 137 ]"#;
    let program = sqlite(Compiler::Clang22).flags(FOR_PROFILING).executable();
    let scratch = Scratch::new();
    let perf = || {
        let mut perf = scratch.command(tool(Toolchain::Perf, "perf"));
        perf.env("HOME", scratch.path());
        perf
    };
    perf()
        .args([
            "record",
            "--no-buildid",
            "--no-bpf-event",
            "--all-user",
            "-operf.data",
            "-F",
            "4999",
            "--",
        ])
        .arg(scratch.profdrain_path())
        .args(["sample", "--frequency", "5003", "-o", "out", "--"])
        .args(["sh", "-c", FOR_TWELVE_CPU_SECONDS])
        .arg(&program)
        .succeed();
    let report = perf()
        .args([
            "report",
            "-iperf.data",
            "--stdio",
            "--quiet",
            "--dsos",
            "sqlite",
            "--sort",
            "symbol",
        ])
        .args(["--percentage", "relative"])
        .succeed()
        .stdout;
    let theirs: Vec<(&str, f64)> = (report.lines())
        .filter_map(|line| line.split_once("%  [.] "))
        .map(|(percent, name)| {
            (
                name.split(' ').next().unwrap(),
                percent.trim().parse().unwrap(),
            )
        })
        .collect();

    let functions = functions(&scratch, "sqlite");
    let percent = |name: &str| 100.0 * share(&functions, name);
    let mut ours: Vec<_> = functions
        .keys()
        .map(|name| (&**name, percent(name)))
        .collect();
    ours.sort_by(|a, b| b.1.total_cmp(&a.1));
    let both = format!("profdrain: {:.2?}\nperf: {:?}", &ours[..12], &theirs[..12]);
    println!("{both}");
    for (name, _) in theirs[..10].iter().chain(&ours[..10]) {
        let (_, expected) = theirs.iter().find(|(found, _)| found == name).expect(&both);
        let allowed = CHANCE.max(expected / 10.0);
        assert!((percent(name) - expected).abs() < allowed, "{name}\n{both}");
    }
}

#[test]
fn an_ispc_program_has_its_functions_and_inlined_calls() {
    require!(Need::PerfEvents);
    let scratch = Scratch::new();
    let ispc = || scratch.command(tool(Toolchain::Ispc, "ispc"));
    let flag = "--sample-profiling-debug-info";
    let has_flag = ispc().arg("--help").finish().stdout.contains(flag);
    ispc()
        .args(["-O2", "--pic", "--target=sse4-i32x4", "-o", "escape.o"])
        .arg(if has_flag { flag } else { "-g" })
        .arg(source_path("sample/escape.ispc"))
        .succeed();
    let main = Build::new(Compiler::Clang22, "sample/escape.c").flags(["-c"]);
    let mut link = scratch.command(tool(Toolchain::Llvm22, "clang"));
    link.arg(main.executable())
        .args(["escape.o", "-o", "escape"])
        .succeed();

    sample_command(&scratch, "./escape").succeed();
    let functions = functions(&scratch, "escape");
    assert!(share(&functions, "escape") > 0.9, "{functions:?}");
    let calls = functions["escape"]["callsites"].as_array().unwrap();
    // ispc starts a function at its first statement, two lines before the call.
    let in_steps: u64 = (calls.iter().filter(|call| call["line"] == 2))
        .map(|call| &call["samples"][0])
        .filter(|callee| callee["name"].as_str().unwrap().starts_with("steps"))
        .map(|callee| callee["total"].as_u64().unwrap())
        .sum();
    let total = functions["escape"]["total"].as_u64().unwrap();
    assert!(in_steps * 10 > total * 8, "{functions:?}");
}
