//! Making directory entries outlast a power cut.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Flushes the directory `path` and its ancestors on the same file system, any of which prx may have created without
/// a flush. A flushed file is durable only if each directory entry that leads to it is.
pub fn sync_with_ancestors(path: &Path) -> io::Result<()> {
    let device = std::fs::metadata(path)?.dev();
    for ancestor in path.canonicalize()?.ancestors() {
        let directory = match File::open(ancestor) {
            // prx creates no directory that it cannot read.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => break,
            other => other?,
        };
        if directory.metadata()?.dev() != device {
            break;
        }
        match directory.sync_all() {
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem && ancestor != path => break,
            other => other?,
        }
    }
    Ok(())
}
