//! The client of a bucket. Its calls block, and none of its errors has a credential.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures_util::{StreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ClientOptions, Error, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::{Builder, Runtime};
use tracing::debug;

use super::azure_cli;
use super::credentials::{AZURE_CLI, Environment, Settings};
use super::location::{Cloud, Location};
use super::secrets::Secrets;
use crate::text::Text;

const MAX_OBJECT_BYTES: u64 = 1 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For one request, with the transfer of its object.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const RETRIES: usize = 4;

/// Keys are those of [`crate::format::bucket::keys`], without the URL's prefix.
pub(crate) struct Bucket {
    location: Location,
    store: Box<dyn ObjectStore>,
    secrets: Secrets,
    /// Where the credentials come from.
    source: Option<&'static str>,
    runtime: Runtime,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    message: String,
    is_refusal: bool,
}

/// Whether the bucket has answered, and would answer the same again.
pub(super) fn is_refusal(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<Failure>()).is_some_and(|it| it.is_refusal)
}

fn connect(cloud: Cloud, name: &str, settings: &Settings) -> Result<Box<dyn ObjectStore>, Error> {
    // It fails only if it has been done.
    #[expect(deprecated, reason = "the other provider is a large C library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let options = ClientOptions::new()
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_timeout(REQUEST_TIMEOUT);
    let retry = RetryConfig {
        max_retries: RETRIES,
        retry_timeout: REQUEST_TIMEOUT,
        ..RetryConfig::default()
    };
    // The builders have the same methods, and no trait.
    macro_rules! build {
        ($builder:ty, $named:ident) => {{
            let mut builder = <$builder>::new().with_client_options(options);
            for (name, value) in &settings.values {
                if let Ok(key) = name.parse() {
                    builder = builder.with_config(key, value);
                }
            }
            Box::new(builder.with_retry(retry).$named(name).build()?)
        }};
    }
    Ok(match cloud {
        Cloud::Amazon => build!(AmazonS3Builder, with_bucket_name),
        Cloud::Google => build!(GoogleCloudStorageBuilder, with_bucket_name),
        Cloud::Azure => build!(MicrosoftAzureBuilder, with_container_name),
    })
}

impl Bucket {
    /// Finds the credentials, and does not yet connect.
    pub(crate) fn open(location: &Location) -> anyhow::Result<Self> {
        Self::open_with(location, |_| Ok(()))
    }

    /// For an agent that follows processes. A token of the Azure CLI's is not renewed.
    pub(super) fn open_for_tracer(location: &Location) -> anyhow::Result<Self> {
        Self::open_with(location, |settings| {
            if settings.source == AZURE_CLI {
                (settings.values).insert("azure_storage_token".into(), azure_cli::token()?);
            }
            Ok(())
        })
    }

    fn open_with(
        location: &Location,
        complete: impl FnOnce(&mut Settings) -> anyhow::Result<()>,
    ) -> anyhow::Result<Self> {
        let cannot = |cause: String| anyhow!("cannot use {location}: {cause}");
        let (store, secrets, source): (Box<dyn ObjectStore>, _, _) = match &location.cloud {
            Some((cloud, name)) => {
                let settings = Environment::current().settings(*cloud);
                let settings = settings.and_then(|mut it| complete(&mut it).map(|()| it));
                let settings = settings.map_err(|it| cannot(format!("{it:#}")))?;
                debug!("{location}: the credentials come from {}", settings.source);
                let secrets = Secrets::among(settings.values.iter());
                let store = connect(*cloud, name, &settings);
                let store = store.map_err(|it| cannot(secrets.describe(&it)))?;
                (store, secrets, Some(settings.source))
            }
            None => {
                let store = Box::new(LocalFileSystem::new().with_fsync(true));
                (store, Secrets::among([].into_iter()), None)
            }
        };
        Ok(Self {
            location: location.clone(),
            store,
            secrets,
            source,
            runtime: Builder::new_current_thread().enable_all().build()?,
        })
    }

    pub(crate) fn location(&self) -> &Location {
        &self.location
    }

    fn path(&self, key: &str) -> anyhow::Result<Path> {
        let path = Path::parse(format!("{}/{key}", self.location.prefix));
        path.map_err(|_| anyhow!("{} cannot be the name of an object", Text::of(key)))
    }

    fn key(&self, path: &Path) -> String {
        let below = path.as_ref().strip_prefix(self.location.prefix.as_ref());
        below.unwrap_or_default().trim_start_matches('/').into()
    }

    fn failure(&self, action: &str, key: &str, cause: &Error) -> anyhow::Error {
        let (location, key) = (&self.location, Text::of(key));
        let is_refusal = matches!(
            cause,
            Error::PermissionDenied { .. } | Error::Unauthenticated { .. } | Error::NotFound { .. }
        );
        let cause = self.secrets.describe(cause);
        let source = (self.source).map(|it| format!("; the credentials come from {it}"));
        let source = source.unwrap_or_default();
        let message = format!("cannot {action} {location}/{key}: {cause}{source}");
        Failure {
            message,
            is_refusal,
        }
        .into()
    }

    /// The object appears whole or not at all, and replaces one of the same key.
    pub(crate) fn put(&self, key: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        let path = self.path(key)?;
        let stored = self.runtime.block_on(self.store.put(&path, bytes.into()));
        (stored.map(drop)).map_err(|cause| self.failure("write", key, &cause))
    }

    /// The size of an object. None also if the bucket does not tell, as it need not tell a writer.
    pub(crate) fn size_of(&self, key: &str) -> Option<u64> {
        let found = (self.runtime).block_on(self.store.head(&self.path(key).ok()?));
        Some(found.ok()?.size)
    }

    /// It is no failure if there is no such object.
    pub(crate) fn delete(&self, key: &str) -> anyhow::Result<()> {
        match self.runtime.block_on(self.store.delete(&self.path(key)?)) {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(self.failure("delete", key, &cause)),
        }
    }

    /// None if there is no such object.
    pub(crate) fn get(&self, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        self.runtime.block_on(self.fetch(key))
    }

    async fn fetch(&self, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let failure = |cause| self.failure("read", key, &cause);
        let found = match self.store.get(&self.path(key)?).await {
            Err(Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(failure)?,
        };
        ensure!(
            found.meta.size <= MAX_OBJECT_BYTES,
            "{}/{} is larger than 1 GiB",
            self.location,
            Text::of(key)
        );
        Ok(Some(found.bytes().await.map_err(failure)?.into()))
    }

    /// Gets `at_once` objects at a time, and calls `visit` with each in the order of `keys`, until
    /// that fails. `keys` and `visit` may call the bucket's other methods.
    pub(crate) fn get_each<E>(
        &self,
        keys: impl IntoIterator<Item = String>,
        at_once: usize,
        mut visit: impl FnMut(&str, anyhow::Result<Option<Vec<u8>>>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut keys, mut under_way) = (keys.into_iter().fuse(), stream::FuturesOrdered::new());
        loop {
            for key in keys.by_ref().take(at_once.max(1) - under_way.len()) {
                under_way.push_back(async move { (self.fetch(&key).await, key) });
            }
            match self.runtime.block_on(under_way.next()) {
                Some((object, key)) => visit(&key, object)?,
                None => return Ok(()),
            }
        }
    }

    /// The key of every object below `folder`, in no certain order. Pages are fetched as they are needed.
    pub(crate) fn list(
        &self,
        folder: &str,
    ) -> anyhow::Result<impl Iterator<Item = anyhow::Result<String>> + use<'_>> {
        let mut pages = Some(self.store.list(Some(&self.path(folder)?)));
        let folder = folder.to_owned();
        Ok(std::iter::from_fn(move || {
            Some(match self.runtime.block_on(pages.as_mut()?.next())? {
                Ok(found) => Ok(self.key(&found.location)),
                Err(cause) => {
                    pages = None;
                    Err(self.failure("list", &folder, &cause))
                }
            })
        }))
    }

    /// Deletes every object below `folder`.
    pub(crate) fn delete_folder(&self, folder: &str) -> anyhow::Result<()> {
        for object in self.list(folder)?.collect::<Vec<_>>() {
            self.delete(&object?)?;
        }
        if let Some(top) = self.location.folder() {
            // With the drafts of killed writers, which no listing shows. An empty one does no harm.
            let _ = std::fs::remove_dir_all(top.join(folder));
        }
        Ok(())
    }

    /// The names of the folders directly in `folder`, sorted.
    pub(crate) fn folders(&self, folder: &str) -> anyhow::Result<Vec<String>> {
        let path = self.path(folder)?;
        let listed = (self.runtime).block_on(self.store.list_with_delimiter(Some(&path)));
        let listed = listed.map_err(|cause| self.failure("list", folder, &cause))?;
        let names = listed.common_prefixes.iter().filter_map(Path::filename);
        let mut names: Vec<String> = names.map(Into::into).collect();
        names.sort();
        Ok(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_a_bucket_that_can_be_read_while_it_is_listed() {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("file://{}/a b", folder.path().display());
        let bucket = Bucket::open(&url.parse().unwrap()).unwrap();
        assert_eq!(bucket.list("v1").unwrap().count(), 0);
        for key in ["v1/x/1", "v1/x/22", "v1/y/333"] {
            bucket.put(key, key.into()).unwrap();
        }
        assert_eq!(bucket.folders("v1").unwrap(), ["x", "y"]);
        assert_eq!(bucket.size_of("v1/x/22"), Some(7));
        let keys = bucket.list("v1/x").unwrap().map(Result::unwrap);
        let mut seen = 0;
        let visit = |key: &str, object: anyhow::Result<Option<Vec<u8>>>| {
            assert_eq!((object?, bucket.get("v1/none")?), (Some(key.into()), None));
            seen += 1;
            anyhow::Ok(())
        };
        bucket.get_each(keys, 4, visit).unwrap();
        assert_eq!(seen, 2);
    }
}
