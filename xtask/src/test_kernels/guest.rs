//! Booting a kernel in QEMU for one shell script.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use profdrain_tests::{SLOW_VARIABLE, START_PROBES_VARIABLE, host};
use profdrain_toolchains::{Toolchain, cache_dir};
use serde_json::Value;
use tempfile::TempDir;

use super::initramfs;
use super::kernel::Kernel;
use crate::workspace::{self, Run};

/// Mitigations and the clearing of memory only cost time here. Patches and the soft GPU's memory need
/// `/proc/PID/mem` to override a page's rights, which Debian's newest kernels allow only a tracing thread.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet mitigations=off init_on_alloc=0 oops=panic panic=-1 \
                              proc_mem.force_override=always";
const WITHOUT_BPF_MODULE: &str = "lsm=landlock,lockdown,yama,integrity,apparmor";
const BOOT_TIME: Duration = Duration::from_secs(180);
/// The first line of a job.
const BOOTED: &str = "the guest has booted";
/// Starts the last line of a job, before its exit status.
const END: &str = "the guest's job ended with status ";

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Use KVM, which is much faster, but inside some virtual machines opens and then hangs
    #[arg(long)]
    kvm: bool,
    /// How long each guest may run
    #[arg(long, value_name = "TIME", default_value = "2h", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

/// Installs and builds what guests need, which they cannot do themselves. Gives the path of the
/// end-to-end tests.
pub fn prepare(kernels: &[Kernel]) -> Result<PathBuf> {
    let kernels = kernels.iter().map(|kernel| kernel.toolchain());
    let others = [
        Toolchain::Qemu,
        Toolchain::Llvm22,
        Toolchain::Rocm7,
        Toolchain::Rocm6,
    ];
    for toolchain in kernels.chain(others) {
        toolchain.prefix()?;
    }
    workspace::cargo("build")
        .args(["--package=profdrain", "--bins", "--profile=guest"])
        .run()?;
    let messages = workspace::cargo("build")
        .args(["--workspace", "--lib", "--bins", "--tests"])
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "e2e")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no end-to-end tests")
}

/// Where [`prepare`] leaves the programs. It replaces this one too, whose own path is then no use.
pub fn built_dir() -> Result<PathBuf> {
    Ok(workspace::target_dir()?.join("debug"))
}

pub fn agent() -> Result<PathBuf> {
    Ok(workspace::target_dir()?.join("guest/profdrain"))
}

/// Runs a bash script as root in the checkout, and hands over each line that it prints. Fails
/// unless the script succeeds in time.
pub fn run(
    kernel: Kernel,
    script: &str,
    options: &Options,
    mut on_line: impl FnMut(&str),
) -> Result<()> {
    let has_kvm = options.kvm;
    let folder = TempDir::with_prefix("profdrain-guest-")?;
    let folder = folder.path();
    let prefix = kernel.toolchain().prefix()?;
    let initramfs = initramfs::pack(folder, &prefix, &job(kernel, script, has_kvm)?)?;
    let listener = UnixListener::bind(folder.join("host"))?;
    thread::spawn(move || {
        let served = listener
            .accept()
            .and_then(|(port, _)| host::serve(&port, &port));
        if let Err(error) = served {
            eprintln!("cannot serve the guest: {error}");
        }
    });

    let qemu = qemu(kernel, &prefix.join("vmlinuz"), &initramfs, has_kvm)?
        .current_dir(folder)
        .spawn()
        .context("cannot start QEMU")?;
    let mut qemu = Running(qemu);
    let output = BufReader::new(qemu.0.stdout.take().expect("stdout is piped"));
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        let mut lines = output.split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| sender.send(line))
    });

    let start = Instant::now();
    let mut deadline = start + BOOT_TIME.min(options.timeout);
    let failure = loop {
        let line = match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) => line,
            Err(RecvTimeoutError::Timeout) => break "ran out of time",
            Err(RecvTimeoutError::Disconnected) => break "stopped before its job had ended",
        };
        let line = String::from_utf8_lossy(&line);
        if line == BOOTED {
            deadline = start + options.timeout;
            continue;
        }
        let Some((rest, status)) = line.split_once(END) else {
            on_line(&line);
            continue;
        };
        if !rest.is_empty() {
            on_line(rest);
        }
        ensure!(status == "0", "on Linux {kernel}, {END}{status}");
        return Ok(());
    };
    let console = fs::read(folder.join("console")).unwrap_or_default();
    let console = String::from_utf8_lossy(&console);
    bail!("the guest with Linux {kernel} {failure}. Its console:\n{console}")
}

fn job(kernel: Kernel, script: &str, has_kvm: bool) -> Result<String> {
    let quoted = |path: &Path| anyhow::Ok(shlex::try_quote(&path.to_string_lossy())?.into_owned());
    let flag = |name, is_set: bool| match is_set {
        true => format!("{name}=1"),
        false => String::new(),
    };
    let launcher = match kernel {
        Kernel::Linux418 => format!("{} old-calls --", quoted(&built_dir()?.join("xtask"))?),
        _ => String::new(),
    };
    Ok(format!(
        "echo {BOOTED}\n\
         export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp PROFDRAIN_CACHE={cache}\n\
         export PROFDRAIN_TEST_AGENT={agent} {port}=/dev/host {slow} {start_probes}\n\
         cd {checkout} && {launcher} bash -c {script}\n\
         echo \"{END}$?\"\n",
        cache = quoted(&cache_dir()?)?,
        slow = flag(SLOW_VARIABLE, !has_kvm),
        start_probes = flag(START_PROBES_VARIABLE, kernel.needs_start_probes()),
        agent = quoted(&agent()?)?,
        port = host::PORT_VARIABLE,
        checkout = quoted(workspace::root())?,
        script = shlex::try_quote(script)?,
    ))
}

fn qemu(kernel: Kernel, image: &Path, initramfs: &Path, has_kvm: bool) -> Result<Command> {
    let cores = thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8));
    let options = match kernel.lacks_bpf_module() {
        true => format!("{KERNEL_OPTIONS} {WITHOUT_BPF_MODULE}"),
        false => KERNEL_OPTIONS.into(),
    };
    let prefix = Toolchain::Qemu.prefix()?;
    let mut qemu = Command::new(prefix.join("usr/bin/qemu-system-x86_64"));
    qemu.arg("-L").arg(prefix.join("usr/share/qemu"));
    qemu.arg("-L").arg(prefix.join("usr/share/seabios"));
    qemu.args(match has_kvm {
        true => ["-accel", "kvm", "-cpu", "host"],
        // With no AVX, which is slow to emulate, and no flaw that the kernel would work around.
        false => [
            "-accel",
            "tcg",
            "-cpu",
            "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt",
        ],
    });
    qemu.args(["-nodefaults", "-no-reboot", "-display", "none", "-m", "4G"])
        .args(["-smp", &cores.to_string()])
        .args(["-kernel".as_ref(), image, "-initrd".as_ref(), initramfs])
        .args(["-append", &options])
        .args(["-serial", "file:console"])
        .arg("-virtfs")
        .arg("local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap")
        .args(["-device", "virtio-serial"])
        .args(["-chardev", "stdio,id=output,signal=off"])
        .args(["-device", "virtserialport,chardev=output,name=output"])
        .args(["-chardev", "socket,id=host,path=host"])
        .args(["-device", "virtserialport,chardev=host,name=host"])
        // At the end of its input QEMU would close the port.
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    // SAFETY: prctl is async-signal-safe.
    unsafe { qemu.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
    Ok(qemu)
}

/// A guest has nothing to save, so it is never shut down.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
