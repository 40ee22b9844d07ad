//! OCI image archives, made with no container engine.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use profdrain_toolchains::Toolchain;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::tree::Tree;
use super::{Commit, VERSION};
use crate::workspace::Run;

/// An engine looks for a name with `localhost` in no registry.
pub const REPOSITORY: &str = "localhost/profdrain";
const LOADER: &str = "ld-linux-x86-64.so.2";
const LIBRARIES: &str = "lib/x86_64-linux-gnu";

pub(super) fn pack(agent: &Path, commit: &Commit, work: &Path, package: &Path) -> Result<()> {
    let image = Image::new(work)?;
    let (tree, base) = (&image.tree, Toolchain::Base.prefix()?);
    tree.copy(agent, "usr/bin/profdrain")?;
    check_has_libraries(tree)?;
    tree.copy_licences("usr/share/doc/profdrain")?;
    for package in ["libc6", "gcc-12-base", "ca-certificates"] {
        let copyright = format!("usr/share/doc/{package}/copyright");
        tree.copy(base.join(&copyright), &copyright)?;
    }
    let authorities = fs::read_dir(base.join("usr/share/ca-certificates/mozilla"))?;
    let mut authorities: Vec<_> = (authorities.map(|it| Ok(it?.path()))).collect::<Result<_>>()?;
    authorities.sort();
    let bundle = authorities.iter().map(fs::read_to_string);
    let bundle = bundle.collect::<Result<Vec<_>, _>>()?.join("\n");
    tree.write("etc/ssl/certs/ca-certificates.crt", bundle)?;
    tree.write("etc/passwd", "root:x:0:0::/:/bin/false\n".into())?;
    tree.write("etc/nsswitch.conf", "hosts: files dns\n".into())?;
    image.finish(REPOSITORY, &["/usr/bin/profdrain"], commit, package)
}

/// The loader takes what the image lacks from the builder's folders, and then gives its full path.
fn check_has_libraries(tree: &Tree) -> Result<()> {
    let found = (tree.command(tree.place(&format!("lib64/{LOADER}"))?))
        .args(["--library-path", LIBRARIES, "--list", "usr/bin/profdrain"])
        .read()?;
    let mut libraries = found.lines().filter(|it| !it.contains(LOADER));
    let is_whole = libraries.all(|it| !it.contains("=> /"));
    ensure!(is_whole, "the image lacks a library:\n{found}");
    Ok(())
}

pub struct Image {
    pub tree: Tree,
    work: PathBuf,
}

impl Image {
    /// It starts with the libraries of C. Since glibc 2.34, libc itself resolves names, and four
    /// of the others are empty, for programs that were linked against an older one.
    pub fn new(work: &Path) -> Result<Self> {
        let tree = Tree::empty(work.join("tree"));
        let libraries = Toolchain::Base.prefix()?.join(LIBRARIES);
        tree.copy(libraries.join(LOADER), &format!("lib64/{LOADER}"))?;
        for name in [
            "libc.so.6",
            "libm.so.6",
            "libgcc_s.so.1",
            "libdl.so.2",
            "libpthread.so.0",
            "librt.so.1",
            "libutil.so.1",
        ] {
            tree.copy(libraries.join(name), &format!("{LIBRARIES}/{name}"))?;
        }
        let work = work.into();
        Ok(Self { tree, work })
    }

    /// Writes the archive of `REPOSITORY:VERSION`.
    pub fn finish(
        self,
        repository: &str,
        entry_point: &[&str],
        commit: &Commit,
        archive: &Path,
    ) -> Result<()> {
        let layer = self.work.join("layer.tar");
        commit.archive(&self.tree.finish()?, ".", &layer)?;
        let layer_id = digest(&fs::read(&layer)?);
        Tree::empty(self.work.clone()).compress("layer.tar")?;

        let layout = Tree::empty(self.work.join("layout"));
        let add = |kind: &str, bytes: Vec<u8>| -> Result<Value> {
            let (digest, size) = (digest(&bytes), bytes.len());
            fs::write(
                layout.place(&format!("blobs/{}", digest.replace(':', "/")))?,
                bytes,
            )?;
            Ok(json!({"mediaType": media_type(kind), "digest": digest, "size": size}))
        };
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "created": commit.time()?,
            "config": {
                "Entrypoint": entry_point,
                "Env": ["PATH=/usr/bin"],
                "Labels": {"org.opencontainers.image.version": VERSION},
            },
            "rootfs": {"type": "layers", "diff_ids": [layer_id]},
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type("manifest.v1+json"),
            "config": add("config.v1+json", config.to_string().into())?,
            "layers": [add("layer.v1.tar+gzip", fs::read(layer.with_extension("tar.gz"))?)?],
        });
        let mut entry = add("manifest.v1+json", manifest.to_string().into())?;
        let name = format!("{repository}:{VERSION}");
        entry["annotations"] =
            json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name});
        let index = json!({"schemaVersion": 2, "manifests": [entry]});
        layout.write("index.json", index.to_string())?;
        let marker = json!({"imageLayoutVersion": "1.0.0"});
        layout.write("oci-layout", marker.to_string())?;
        commit.archive(&layout.finish()?, ".", archive)
    }
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}
