//! The options with which `run` and `attach` upload.

use std::time::Duration;

use anyhow::Context;

use crate::amounts::period;
use crate::upload::Settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Uploading")]
pub(super) struct Uploading {
    /// Also send the counts to this bucket: s3://, gs://, az:// or file://
    #[arg(long, value_name = "URL")]
    upload: Option<String>,
    /// Send what has run this often, as in 5min [default: only at the end]
    #[arg(long, value_name = "TIME", value_parser = period, requires = "upload")]
    window: Option<Duration>,
    /// The name under which the bucket keeps the counts [default: each process's container, systemd
    /// service or executable]
    #[arg(long, value_name = "NAME", requires = "upload")]
    service: Option<String>,
    /// How long to wait for the bucket at the end
    #[arg(long, value_name = "TIME", value_parser = period, default_value = "2min")]
    upload_timeout: Duration,
}

impl Uploading {
    pub(super) fn settings(&self) -> anyhow::Result<Option<Settings>> {
        let Some(url) = &self.upload else {
            return Ok(None);
        };
        Ok(Some(Settings {
            location: url.parse().context("--upload")?,
            window: self.window,
            service: self.service.clone(),
            timeout: self.upload_timeout,
            is_daemon: false,
        }))
    }
}
