//! An instrumented threaded server under load.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use profdrain_tests::{Build, Compiler};

use super::programs::check_calls;
use super::target::Target;
use super::{Bench, Comparison};

const CLIENTS: usize = 4;
const CONNECTIONS_A_CLIENT: usize = 80;
/// A connection's first request waits for its thread, and so bears on the 99th percentile.
const REQUESTS_A_CONNECTION: usize = 50;
const REQUESTS: usize = CLIENTS * CONNECTIONS_A_CLIENT * REQUESTS_A_CONNECTION;
/// Loads that are not timed. A server runs for long, and its first threads are traced.
const WARM_UPS: usize = 2;

/// The time of each request.
fn client(port: u16) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    for _ in 0..CONNECTIONS_A_CLIENT {
        let mut connection = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        connection.set_nodelay(true)?;
        for _ in 0..REQUESTS_A_CONNECTION {
            let (began, mut word) = (Instant::now(), [0; 8]);
            connection.write_all(&word)?;
            connection.read_exact(&mut word)?;
            times.push(began.elapsed());
            ensure!(word != [0; 8], "the server only echoes");
        }
    }
    Ok(times)
}

fn clients(port: u16) -> Result<Vec<Duration>> {
    let times = thread::scope(|scope| {
        let clients = [(); CLIENTS].map(|()| scope.spawn(|| client(port)));
        clients.map(|it| it.join().expect("a client does not panic"))
    });
    Ok(times.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

/// The time of all requests, and the 99th percentile of one.
fn load(server: &mut Command) -> Result<(Duration, Duration)> {
    let server = Target::start(server)?;
    let port = u16::try_from(server.ask("listen", CLIENTS as u64)?.value)?;
    for _ in 0..WARM_UPS {
        clients(port)?;
    }
    let began = Instant::now();
    let mut times = clients(port)?;
    let elapsed = began.elapsed();
    server.finish()?;
    times.sort_unstable();
    Ok((elapsed, times[REQUESTS * 99 / 100]))
}

pub fn under_load(bench: &Bench) -> Result<Vec<Comparison>> {
    let program = Build::new(Compiler::Clang22, "bench/server.c")
        .flags(["-fprofile-instr-generate", "-fprofile-update=atomic"])
        .link("-lpthread")
        .executable();
    let followed = || {
        let times = load(&mut bench.run(&[program.clone().into()])?)?;
        check_calls(&bench.out(), "handle", ((WARM_UPS + 1) * REQUESTS) as u64).map(|()| times)
    };
    let alone = || load(&mut bench.command(&program));
    let [followed, alone] = (bench.interleave([&followed, &alone])?)
        .map(|runs| runs.into_iter().unzip::<_, _, Vec<_>, Vec<_>>());
    let compare = |name, followed: &[_], alone: &[_]| {
        Comparison::new((name, followed), ("the server alone", alone)).at_most(1.02)
    };
    Ok(vec![
        compare(
            "16,000 requests to a threaded server under `run`",
            &followed.0,
            &alone.0,
        ),
        compare(
            "the 99th percentile of those requests",
            &followed.1,
            &alone.1,
        ),
    ])
}
