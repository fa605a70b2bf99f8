//! The versioned files that this crate keeps in the state directory: a version byte, then the value in postcard.

use crate::error::{During, Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io;
use std::path::Path;

/// A stored format. Postcard does not describe its fields, so any change to them takes a new version.
pub(crate) trait Versioned: Serialize + DeserializeOwned {
    /// The first byte of the files that are written now.
    const VERSION: u8;
    /// The layout of version 1.
    type Version1: DeserializeOwned + Into<Self>;
}

/// Reads a file that [`save`] wrote; `None` if there is none.
pub(crate) fn load<T: Versioned>(path: &Path) -> Result<Option<T>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.during("read", path)?,
    };
    let decoded = match bytes.split_first() {
        Some((&version, _)) if version > T::VERSION => return Err(Error::NewerFormat { path: path.into() }),
        Some((&version, body)) if version == T::VERSION => postcard::from_bytes(body),
        Some((1, body)) => postcard::from_bytes::<Option<T::Version1>>(body).map(|value| value.map(Into::into)),
        _ => return Err(Error::Damaged { path: path.into() }),
    };
    decoded.map_err(|_| Error::Damaged { path: path.into() })
}

/// Replaces the file with `value`. The caller holds a lock that keeps other writers out.
pub(crate) fn save<T: Versioned>(path: &Path, value: &T) -> Result<()> {
    replace(path, &encode(path, value)?)
}

/// As [`save`], and it outlasts a power cut.
#[cfg(feature = "staged")]
pub(crate) fn save_durably<T: Versioned>(path: &Path, value: &T) -> Result<()> {
    let (draft, flush) = (path.with_extension("draft"), |path| std::fs::File::open(path)?.sync_all());
    let written = std::fs::write(&draft, encode(path, value)?).and_then(|()| flush(draft.as_path()));
    let renamed = written.and_then(|()| std::fs::rename(&draft, path));
    renamed.and_then(|()| flush(path.parent().unwrap_or(path))).during("write", path)
}

fn encode<T: Versioned>(path: &Path, value: &T) -> Result<Vec<u8>> {
    let mut bytes = vec![T::VERSION];
    postcard::to_extend(&Some(value), &mut bytes).map_err(io::Error::other).during("encode", path)?;
    Ok(bytes)
}

/// Writes a file so that a kill leaves the old content or the new.
pub(crate) fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let draft = path.with_extension("new");
    std::fs::write(&draft, content).and_then(|()| std::fs::rename(&draft, path)).during("write", path)
}
