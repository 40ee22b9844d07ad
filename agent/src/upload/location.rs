//! Where a bucket is.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use object_store::path::Path;
use url::Url;

use crate::text::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cloud {
    Amazon,
    Google,
    Azure,
}

/// A URL that holds no credential, so that it may be shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    /// With the bucket's name. None for a folder of this machine.
    pub(super) cloud: Option<(Cloud, String)>,
    pub(super) prefix: Path,
    shown: String,
}

/// No message repeats the text, which may have a secret in it. clap and toml would, so they must
/// take a URL as a plain string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LocationError {
    #[error(
        "a bucket's URL is s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or \
         file:///FOLDER"
    )]
    Malformed,
    #[error(
        "a bucket's URL takes no user, password, port, query or fragment; give credentials and \
         endpoints as the cloud's own tools take them, such as in AWS_ACCESS_KEY_ID and \
         AWS_ENDPOINT_URL"
    )]
    Credentials,
}

impl Location {
    /// Whether the user meant a URL rather than a path.
    pub(crate) fn is_url(text: &str) -> bool {
        let is_scheme =
            |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_alphanumeric());
        text.split_once("://").is_some_and(|it| is_scheme(it.0))
    }

    /// None unless it is a folder of this machine.
    pub(crate) fn folder(&self) -> Option<PathBuf> {
        (self.cloud.is_none()).then(|| format!("/{}", self.prefix).into())
    }

    /// The cloud with the bucket's name, and then each folder of the prefix.
    pub(crate) fn parts(&self) -> Vec<String> {
        let bucket = (self.cloud.iter()).map(|(cloud, name)| format!("{cloud:?}:{name}"));
        let folders = self.prefix.parts().map(|it| it.as_ref().into());
        bucket.chain(folders).collect()
    }
}

impl FromStr for Location {
    type Err = LocationError;

    fn from_str(text: &str) -> Result<Self, LocationError> {
        let text = text.trim();
        // A secret with a slash in it moves the `@` into the path.
        if text.contains(['?', '#']) || text.contains('@') && !text.starts_with("file:///") {
            return Err(LocationError::Credentials);
        }
        let url = Url::parse(text).ok().filter(|_| Self::is_url(text));
        let url = url.ok_or(LocationError::Malformed)?;
        if url.port().is_some() {
            return Err(LocationError::Credentials);
        }
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-._".contains(&it);
        let cloud = match (url.scheme(), url.host_str()) {
            ("file", None) => None,
            (_, Some(name)) if !name.bytes().all(is_plain) => return Err(LocationError::Malformed),
            ("s3", Some(name)) => Some((Cloud::Amazon, name.into())),
            ("gs", Some(name)) => Some((Cloud::Google, name.into())),
            ("az", Some(name)) => Some((Cloud::Azure, name.into())),
            _ => return Err(LocationError::Malformed),
        };
        let prefix = Path::from_url_path(url.path()).map_err(|_| LocationError::Malformed)?;
        Ok(Self {
            cloud,
            prefix,
            shown: url.as_str().trim_end_matches('/').into(),
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Text::of(&self.shown).fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_gives_a_bucket_and_a_prefix() {
        for (text, cloud, prefix) in [
            ("s3://b", Some(Cloud::Amazon), ""),
            (" gs://b/p/q/\r", Some(Cloud::Google), "p/q"),
            ("az://b/p%20q", Some(Cloud::Azure), "p q"),
            ("file:///srv/a@b", None, "srv/a@b"),
        ] {
            let location: Location = text.parse().unwrap();
            assert_eq!(location.cloud, cloud.map(|it| (it, "b".into())));
            assert_eq!(location.prefix.as_ref(), prefix);
        }
    }

    #[test]
    fn a_url_with_a_credential_or_without_a_bucket_is_refused() {
        for text in ["s3://k:s@b", "s3://k:1/2@b/p", "az://c/p?sig=s", "s3://b:9"] {
            assert_eq!(text.parse::<Location>(), Err(LocationError::Credentials));
        }
        for text in ["", "b/p", "s3://", "s3://b//p", "file://out", "https://b/p"] {
            assert_eq!(text.parse::<Location>(), Err(LocationError::Malformed));
        }
    }
}
