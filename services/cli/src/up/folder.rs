//! The folder that keeps state between runs.

use std::{
    fs::{DirBuilder, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail};
use etcetera::BaseStrategy;

/// Held by one `up` at a time, until it is dropped or the process ends.
pub struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Simulated and real state have a folder each, so that no trial stack can reach a subscription.
    pub fn lock(data_dir: Option<&Path>, simulate: bool) -> anyhow::Result<Self> {
        let root = match data_dir {
            Some(folder) => folder.to_owned(),
            None => {
                let user = etcetera::choose_base_strategy();
                user.context("there is no home folder; set LAZULI_DATA_DIR")?.data_dir().join("lazuli")
            }
        };
        let path = root.join(if simulate { "simulated" } else { "azure" });
        let unusable = || format!("cannot keep state in {} (LAZULI_DATA_DIR)", path.display());

        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&path).with_context(unusable)?;
        let lock = File::create(path.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!("another `lazuli up` is using {}; stop it, or give another --data-dir", path.display())
            }
            Err(TryLockError::Error(cause)) => Err(cause).with_context(unusable),
        }
    }
}
