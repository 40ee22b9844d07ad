//! Holding a thread of the agent itself, which shows that the probes work here.

use std::hint::black_box;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use nix::unistd::getpid;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{Probes, ProbesError};
use crate::hold::{ProcessKey, Site, SiteKind, Trapped};
use crate::module::{FileCache, StatedVersion};
use crate::process::{Address, Process};

/// The highest that a cookie has room for, which no followed process reaches.
const KEY: ProcessKey = ProcessKey(u64::MAX >> 8);
const ARGUMENT: u64 = 0x7072_6f66;
const PATIENCE: Duration = Duration::from_secs(10);

#[inline(never)]
extern "C" fn waits_here(argument: u64) -> u64 {
    black_box(argument) ^ ARGUMENT
}

/// Links the program to a function of this process, and sees a thread wait there and go on. No other
/// process may be followed meanwhile.
pub(crate) async fn try_probes(probes: &mut Probes) -> Result<(), ProbesError> {
    Ok(hold_own_thread(probes).await.context("a trial hold")?)
}

async fn hold_own_thread(probes: &mut Probes) -> anyhow::Result<()> {
    let function: extern "C" fn(u64) -> u64 = waits_here;
    let address = Address::new(function as usize as u64);
    let agent = Arc::new(Process::open(getpid())?);
    let mappings = agent.leader().mappings()?;
    let mapping = (mappings.iter())
        .find(|mapping| (mapping.start..mapping.end).contains(&address))
        .context("the agent's code is in no file")?;
    let site = Site {
        kind: SiteKind::Exit,
        address,
        file: mapping.file,
        offset: address.offset_from(mapping.start) + mapping.offset,
        needed: true,
    };
    let files = Arc::new(FileCache::new(StatedVersion::default()));
    let mut traps = probes.traps(KEY, agent.clone(), files);
    let refused = traps.arm(&[site], &agent.leader().open_executable()?, None);
    if let Some((_, cause)) = refused.into_iter().next() {
        return Err(anyhow!(cause));
    }

    let (returned, has_returned) = oneshot::channel();
    thread::Builder::new().spawn(move || returned.send(black_box(function)(ARGUMENT)))?;
    let arrived = timeout(PATIENCE, probes.next()).await;
    let Ok((key, Trapped::Held(call, hold))) =
        arrived.ok().context("the probe reported nothing")?
    else {
        bail!("the probe reported no call");
    };
    ensure!(
        (key, call.address, call.arguments[0]) == (KEY, address, ARGUMENT),
        "the probe reported another call"
    );
    ensure!(hold.release(), "the thread did not wait");
    let result = timeout(PATIENCE, has_returned).await;
    ensure!(result == Ok(Ok(0)), "the thread did not go on");
    Ok(())
}
