//! Finding credentials where each cloud's tools keep them. Nothing here connects.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, anyhow, bail, ensure};
use ini::{Ini, ParseOption};

use super::location::Cloud;
use crate::text::Text;

/// Settings of an AWS profile, which mean the same to `object_store` with `aws_` before them.
const AMAZON_PLACE: [&str; 2] = ["region", "endpoint_url"];
const AMAZON_ROLE: [&str; 3] = ["web_identity_token_file", "role_arn", "role_session_name"];
const AMAZON_KEYS: [&str; 3] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
];
/// What only the AWS CLI can turn into keys.
const AMAZON_UNSUPPORTED: [&str; 5] = [
    "role_arn",
    "sso_session",
    "sso_start_url",
    "login_session",
    "credential_process",
];

pub(super) const AZURE_CLI: &str = "the Azure CLI's login";

type Table = BTreeMap<String, String>;

/// The variables that are set and not empty.
pub(super) struct Environment(Table);

pub(super) struct Settings {
    /// By `object_store`'s names, which are those of the variables in lower case.
    pub(super) values: Table,
    /// Where the credentials come from, for people.
    pub(super) source: &'static str,
}

impl FromIterator<(String, String)> for Environment {
    fn from_iter<T: IntoIterator<Item = (String, String)>>(variables: T) -> Self {
        // A secret that was put in from a file often ends with a line break.
        let trimmed = (variables.into_iter()).map(|(name, value)| (name, value.trim().to_owned()));
        Self(trimmed.filter(|it| !it.1.is_empty()).collect())
    }
}

impl Environment {
    pub(super) fn current() -> Self {
        let texts = env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut found: Self = texts.collect();
        // systemd gives a system's service none.
        if let Some(home) = env::home_dir().and_then(|it| it.into_os_string().into_string().ok()) {
            found.0.entry("HOME".into()).or_insert(home);
        }
        found
    }

    pub(super) fn settings(&self, cloud: Cloud) -> anyhow::Result<Settings> {
        let start = match cloud {
            Cloud::Amazon => "AWS_",
            Cloud::Google => "GOOGLE_",
            Cloud::Azure => "AZURE_",
        };
        let own = self.0.iter().filter(|it| it.0.starts_with(start));
        let mut values: Table =
            (own.map(|(name, value)| (name.to_lowercase(), value.clone()))).collect();
        let source = match cloud {
            Cloud::Amazon => self.amazon(&mut values)?,
            Cloud::Google => self.google(&mut values),
            Cloud::Azure => self.azure(&mut values)?,
        };
        // As for the cloud's own tools, an endpoint that says `http://` is consent enough.
        let is_endpoint = |name: &str| name.contains("endpoint") || name.ends_with("base_url");
        if (values.iter()).any(|(name, value)| is_endpoint(name) && value.starts_with("http://")) {
            let name = format!("{}allow_http", start.to_lowercase());
            values.entry(name).or_insert("true".into());
        }
        // It would not go into a header.
        let is_broken = |(name, value): &(&String, &String)| {
            (name.ends_with("_key_id") || name.ends_with("_token") || name.ends_with("_region"))
                && !value.bytes().all(|it| it.is_ascii_graphic())
        };
        if let Some((name, _)) = values.iter().find(is_broken) {
            let name = name.to_uppercase();
            bail!("{} has a space or an unusual character", Text::of(&name));
        }
        Ok(Settings { values, source })
    }

    /// The path in `variable`, or else this one in the home folder.
    fn path(&self, variable: &str, in_home: &str) -> Option<PathBuf> {
        let at_home = || Some(Path::new(self.0.get("HOME")?).join(in_home));
        self.0.get(variable).map(PathBuf::from).or_else(at_home)
    }

    fn amazon(&self, values: &mut Table) -> anyhow::Result<&'static str> {
        let named = (self.0.get("AWS_PROFILE")).or(self.0.get("AWS_DEFAULT_PROFILE"));
        let name = named.map_or("default", String::as_str);
        let config = self.path("AWS_CONFIG_FILE", ".aws/config");
        let mut profile = section(config.as_deref(), &format!("profile {name}"))?;
        if name == "default" {
            profile.extend(section(config.as_deref(), name)?);
        }
        let keys = self.path("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials");
        profile.extend(section(keys.as_deref(), name)?);

        if let Some(region) = values.remove("aws_default_region") {
            values.entry("aws_region".into()).or_insert(region);
        }
        if let Some(endpoint) = values.remove("aws_endpoint") {
            values.entry("aws_endpoint_url".into()).or_insert(endpoint);
        }
        let take = |values: &mut Table, settings: &[&str]| {
            for (setting, value) in profile.iter().filter(|it| settings.contains(&&**it.0)) {
                let name = format!("aws_{}", setting.trim_start_matches("aws_"));
                values.entry(name).or_insert(value.clone());
            }
        };
        take(values, &AMAZON_PLACE);
        let is_set = |name| values.contains_key(name);
        if is_set("aws_access_key_id") || is_set("aws_secret_access_key") {
            return Ok("the environment");
        }
        if is_set("aws_web_identity_token_file") && is_set("aws_role_arn") {
            return Ok("a web identity");
        }
        let is_in_container = is_set("aws_container_credentials_relative_uri")
            || is_set("aws_container_credentials_full_uri");
        let name = Text::of(name);
        ensure!(
            named.is_none() || !profile.is_empty(),
            "there is no AWS profile called {name}; check AWS_PROFILE"
        );
        let has = |setting: &&str| profile.contains_key(*setting);
        if AMAZON_ROLE[..2].iter().all(has) {
            take(values, &AMAZON_ROLE);
            Ok("a web identity")
        } else if has(&AMAZON_KEYS[0]) && !has(&"role_arn") {
            values.remove("aws_session_token");
            take(values, &AMAZON_KEYS);
            Ok("an AWS profile")
        } else if let Some(setting) = AMAZON_UNSUPPORTED.into_iter().find(has) {
            bail!(
                "the AWS profile {name} has {setting}, which profdrain cannot use; first run \
                 `eval \"$(aws configure export-credentials --format env)\"`"
            )
        } else if is_in_container {
            Ok("the container's role")
        } else {
            Ok("the instance's role")
        }
    }

    fn google(&self, values: &mut Table) -> &'static str {
        let is_given = |name: &String| {
            name.starts_with("google_service_account")
                || ["google_application_credentials", "google_bearer_token"].contains(&&**name)
        };
        if values.keys().any(is_given) {
            return "the environment";
        }
        let folder = self.path("CLOUDSDK_CONFIG", ".config/gcloud");
        let file = folder.map(|it| it.join("application_default_credentials.json"));
        match file.filter(|it| it.exists()) {
            Some(file) => {
                let file = file.to_string_lossy().into();
                values.insert("google_application_credentials".into(), file);
                "gcloud's application default credentials"
            }
            None => "the instance's service account",
        }
    }

    fn azure(&self, values: &mut Table) -> anyhow::Result<&'static str> {
        const ACCOUNT: &str = "azure_storage_account_name";
        const KEY: &str = "azure_storage_account_key";
        const SAS: &str = "azure_storage_sas_token";
        let folder = self.path("AZURE_CONFIG_DIR", ".azure");
        let in_folder = |file| folder.as_ref().map(|it| it.join(file));
        let has_secret = |values: &Table| {
            let ends = ["_key", "_token", "_secret", "_token_file"];
            let is_secret = |name: &String| ends.iter().any(|end| name.ends_with(end));
            (values.keys()).any(|name| is_secret(name) && !name.contains("encryption"))
        };
        let is_given = has_secret(values) || values.contains_key("azure_storage_connection_string");
        let source = match is_given {
            true => "the environment",
            false => "the Azure CLI's configuration",
        };
        let mut stored = section(in_folder("config").as_deref(), "storage")?;
        if is_given {
            stored.retain(|name, _| name == "account");
        }
        let mut given = |name: &str| {
            let variable = values.remove(&format!("azure_storage_{name}"));
            variable.or_else(|| stored.get(name).cloned())
        };
        let connection = given("connection_string").unwrap_or_default();
        let mut found = Vec::new();
        for (name, value) in connection.split(';').filter_map(|it| it.split_once('=')) {
            let name = match name.trim() {
                "AccountName" => ACCOUNT,
                "AccountKey" => KEY,
                "SharedAccessSignature" => SAS,
                "BlobEndpoint" => "azure_storage_endpoint",
                _ => continue,
            };
            found.push((name, value.trim().to_owned()));
        }
        for (name, setting) in [(ACCOUNT, "account"), (KEY, "key"), (SAS, "sas_token")] {
            found.extend(given(setting).map(|value| (name, value)));
        }
        let endpoint = self.0.get("IDENTITY_ENDPOINT");
        found.extend(endpoint.map(|it| ("azure_msi_endpoint", it.clone())));
        for (name, value) in found {
            values.entry(name.into()).or_insert(value);
        }
        ensure!(
            values.contains_key(ACCOUNT) || values.contains_key("azure_storage_use_emulator"),
            "set AZURE_STORAGE_ACCOUNT to the name of the storage account"
        );
        if has_secret(values) || values.contains_key("azure_credential_type") {
            return Ok(source);
        }
        let profile = text_of(in_folder("azureProfile.json").as_deref())?;
        let profile = serde_json::from_str::<serde_json::Value>(&profile).unwrap_or_default();
        if profile["subscriptions"][0].is_null() {
            return Ok("the managed identity");
        }
        (values.entry("azure_use_azure_cli".into())).or_insert("true".into());
        Ok(AZURE_CLI)
    }
}

/// Empty if there is no such file. A service may be kept out of the home folder.
fn text_of(path: Option<&Path>) -> anyhow::Result<String> {
    let Some(path) = path.filter(|it| it.exists()) else {
        return Ok(String::new());
    };
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", Text::of(path)))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

fn section(path: Option<&Path>, name: &str) -> anyhow::Result<Table> {
    let options = ParseOption {
        enabled_escape: false,
        ..ParseOption::default()
    };
    // AWS nests the settings of single services by indenting them, and the library has no nesting.
    let (text, mut parent) = (text_of(path)?, None);
    let unnested = text.lines().map(|line| {
        let indent = line.len() - line.trim_start().len();
        if line.trim().is_empty() || parent.is_some_and(|parent| indent > parent) {
            return "";
        }
        parent = (line
            .split_once('=')
            .is_some_and(|it| it.1.trim().is_empty()))
        .then_some(indent);
        line.trim()
    });
    let file = Ini::load_from_str_opt(&unnested.collect::<Vec<_>>().join("\n"), options);
    // Its own message may quote the line.
    let file = file.map_err(|cause| {
        let path = Text::of(path.unwrap_or(Path::new("")));
        anyhow!("cannot understand line {} of {path}", cause.line)
    })?;
    let settings = file.section_all(Some(name)).flat_map(|it| it.iter());
    let settings = settings.filter(|it| !it.1.is_empty());
    Ok((settings.map(|(name, value)| (name.to_lowercase(), value.into()))).collect())
}

#[cfg(test)]
mod tests;
