//! Writing a file so that a reader never sees half of it.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use crate::Error;

pub enum Readers {
    Anyone,
    Owner,
}

pub fn replace(path: &Path, content: &[u8], readers: Readers) -> Result<(), Error> {
    write_and_rename(path, content, readers).map_err(|source| Error::Write { path: path.to_owned(), source })
}

fn write_and_rename(path: &Path, content: &[u8], readers: Readers) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut partial = path.as_os_str().to_owned();
    partial.push(".partial");
    let mut options = OpenOptions::new();
    if matches!(readers, Readers::Owner) {
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    options.write(true).create(true).truncate(true).open(&partial)?.write_all(content)?;
    fs::rename(&partial, path)
}
