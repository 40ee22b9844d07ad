//! HIP's calls, against what the test programs do.

use profdrain_tests::{
    Build, Compiler, Need, Scratch, Start, counters, gpu_arch, profiles, require,
};
use serde_json::{Value, json};

use super::{FILE, all, assert_fields, attach, names, run, trace};

/// One event for each call: the one that has its duration.
fn calls(events: &[Value]) -> Vec<&Value> {
    events
        .iter()
        .filter(|event| event["duration_ns"].is_u64())
        .collect()
}

#[test]
fn classify_gives_its_calls_in_order_and_a_span_for_each() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let program = Build::new(Compiler::Clang22, "classify.hip")
        .coverage()
        .executable();
    let (finished, events) = run(&scratch, &[], scratch.on_gpu(program));
    assert_eq!(finished.stdout, "sum 166\n");
    assert!(!finished.stderr.contains("warning"), "{finished}");
    assert_eq!(
        counters(&profiles(scratch.out(), "gfx"))["_Z8classifyPii"],
        [128, 28, 34]
    );

    let expected = "device_init_start device_init_end alloc enqueue_launch_start enqueue_launch_end \
        wait_start wait_end enqueue_download_start enqueue_download_end \
        device_shutdown_start device_shutdown_end";
    assert_eq!(
        names(&events, "hip"),
        expected.split(' ').collect::<Vec<_>>()
    );
    let device = &all(&events, "alloc")[0]["address"];
    assert_fields(
        &calls(&events)[1..5],
        json!([
            { "function": "hipMalloc", "bytes": 400, "status": 0 },
            { "kernel": "_Z8classifyPii", "kernel_demangled": "classify(int*, int)", "grid": [2, 1, 1], "block": [64, 1, 1] },
            { "function": "hipDeviceSynchronize" },
            { "function": "hipMemcpy", "bytes": 400, "from": device },
        ]),
    );
    assert_fields(
        &all(&events, "module_load"),
        json!([{ "target": "host" }, { "target": gpu_arch() }]),
    );
    assert_fields(
        &all(&events, "module_unload"),
        json!([{ "target": gpu_arch() }]),
    );
    assert_eq!(all(&events, "runtime_shutdown").len(), 1);

    let made = trace::report(&scratch, &[FILE]).assert_code(0);
    let entries = trace::entries(&made.stdout);
    let spans: Vec<_> = entries.iter().filter(|it| it["ph"] == "X").collect();
    let names = [
        "device_init",
        "alloc",
        "enqueue_launch classify(int*, int)",
        "wait",
        "enqueue_download",
        "device_shutdown",
    ];
    assert_fields(&spans, json!(names.map(|name| json!({ "name": name }))));
    for pair in spans[1..].windows(2) {
        let [start, length] = ["ts", "dur"].map(|field| pair[0][field].as_f64().unwrap());
        assert!(
            length > 0.0 && Some(start + length) <= pair[1]["ts"].as_f64(),
            "{pair:?}"
        );
    }
}

#[test]
fn attach_names_the_kernels_of_a_stripped_program_and_tells_copies_apart() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let build = Build::new(Compiler::Clang22, "events/transfers.hip");
    let mut target = scratch.command_line(scratch.on_gpu(build.clone().stripped().executable()));
    let (finished, events) = attach(&scratch, target.arg(build.code_object()).start());
    let (first, refusal) = finished
        .stdout
        .lines()
        .last()
        .unwrap()
        .split_once(' ')
        .unwrap();
    let refusal: i32 = refusal.parse().unwrap();
    assert_ne!(refusal, 0);
    let stream = &all(&events, "wait_start")[0]["stream"];
    assert_ne!(stream, "0x0");
    assert_fields(
        &calls(&events),
        json!([
            { "event": "alloc", "bytes": 32, "address": first },
            { "event": "alloc", "bytes": 64, "memory": "device" },
            { "event": "enqueue_upload_end", "bytes": 32, "to": first },
            { "event": "enqueue_copy_end", "bytes": 16, "from": first, "stream": stream },
            { "kernel_demangled": "void fill<7>(int*)", "grid": [3, 2, 1], "block": [4, 1, 2], "stream": stream },
            { "event": "wait_end", "function": "hipStreamSynchronize" },
            { "kernel": "by_name", "grid": [1, 2, 3], "block": [4, 5, 2], "stream": "0x0" },
            { "event": "enqueue_download_end", "bytes": 8 },
            { "event": "free", "bytes": 64, "status": 0 },
            { "event": "free", "bytes": null, "status": refusal },
            { "event": "device_shutdown_end" },
        ]),
    );
}

#[test]
fn a_kernel_is_named_in_an_unoptimised_program_at_a_fixed_address() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let build = Build::new(Compiler::Clang22, "classify.hip").flags([
        "-Xarch_host",
        "-O0",
        "-fno-pic",
        "-no-pie",
    ]);
    let words = scratch.on_gpu(build.stripped().executable());
    let (_, events) = run(&scratch, &["--event-filter", "launch_start"], words);
    assert_fields(
        &events.iter().collect::<Vec<_>>(),
        json!([{ "kernel": "_Z8classifyPii" }]),
    );
}

/// The library is a stand-in, because the packaged one was built by GCC, and AMD's are by clang.
#[test]
fn a_call_that_the_library_makes_itself_is_not_reported() {
    require!(Need::Probes);
    let program = Build::new(Compiler::Clang22, "events/table_user.cpp").executable();
    for level in ["-O1", "-O3"] {
        let scratch = Scratch::new();
        let library = Build::new(Compiler::Clang22, "events/table.cpp")
            .flags([level])
            .stripped()
            .shared_library();
        let (finished, events) = run(&scratch, &["--event-filter", "hip"], [&program, &library]);
        assert_eq!(finished.stderr, "");
        let round = [
            json!({ "event": "alloc", "address": "0x1000", "bytes": 24 }),
            json!({ "event": "free", "bytes": null, "status": 3 }),
            // This follows a call that an exception has left.
            json!({ "event": "wait_start" }),
            json!({ "event": "wait_end" }),
        ];
        assert_fields(
            &events.iter().collect::<Vec<_>>(),
            json!([round.clone(), round].concat()),
        );
    }
}
