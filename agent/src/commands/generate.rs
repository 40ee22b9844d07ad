//! `profdrain generate`, with which packages get their man pages and completions from `--help`.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Command;
use clap_complete::{Generator, Shell};

use crate::text::Text;

/// Write man pages and shell completions
#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder that stands for /usr/share
    share: PathBuf,
}

pub(super) fn run(args: Args, whole: &Command) -> anyhow::Result<ExitCode> {
    write(&args, whole).with_context(|| format!("cannot write below {}", Text::of(&args.share)))?;
    Ok(ExitCode::SUCCESS)
}

fn write(Args { share }: &Args, whole: &Command) -> std::io::Result<()> {
    let folder = |name| {
        let path = share.join(name);
        fs::create_dir_all(&path).map(|()| path)
    };
    let mut command = without_hidden_subcommands(whole);
    clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;

    command.set_bin_name("profdrain");
    command.build();
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "profdrain"),
        (Shell::Fish, "fish/vendor_completions.d", "profdrain.fish"),
        (Shell::Zsh, "zsh/site-functions", "_profdrain"),
    ] {
        shell.try_generate(&command, &mut fs::File::create(folder(place)?.join(name))?)?;
    }
    Ok(())
}

/// clap_complete would offer them.
fn without_hidden_subcommands(command: &Command) -> Command {
    Command::new("profdrain")
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .args(command.get_arguments())
        .subcommands(command.get_subcommands().filter(|sub| !sub.is_hide_set()))
}
