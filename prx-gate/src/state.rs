//! The directory that holds prx's state.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

/// Makes the state directory if it is missing, and closes it to other users.
pub fn create_state_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let mode = fs::metadata(path)?.permissions().mode();
    if mode & libc::S_ISVTX != 0 {
        // Closing a directory such as /tmp would break the host, and others could plant files in an open one.
        return Err(io::Error::other("the directory is shared with other users"));
    }
    if mode & 0o077 != 0 {
        fs::set_permissions(path, Permissions::from_mode(mode & 0o700))?;
    }
    Ok(())
}
