//! Makes the directories above the workspace read-only, since a file that a command created there would be lost.
//!
//! Outside the sandbox's private directories they lie in its read-only root already. Inside one, a read-only tmpfs
//! replaces the topmost ancestor. A mount cannot be writable for dot-names only, so when the real home is an
//! ancestor, `HOME` moves to another path, whose symlinks lead to whatever is shown in the real home.

use super::draft::PendingWrite;
use super::host::HostReader;
use super::layout::Layout;
use prx_core::plan::{Origin, What, is_within};
use sha2::{Digest, Sha256};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The private home's path when it cannot be the real home's. The second is for a sandbox with a grant of `/run`.
const RELOCATED_HOMES: [&str; 2] = ["/run/home", "/.home"];

/// The paths of the home directories inside the sandbox.
pub(super) struct HomePaths {
    /// The user's home on the host, with no symlink in it.
    pub real: PathBuf,
    /// The value of `HOME`.
    pub private: PathBuf,
    /// The mount point of the workspace's persistent `~/.cache`.
    pub cache: PathBuf,
    /// Whether `real` is a read-only ancestor of the workspace, which `private` mirrors.
    is_mirrored: bool,
}

impl HomePaths {
    pub fn new(real: PathBuf, workspace: &Path, is_granted: impl Fn(&Path) -> bool) -> Self {
        let is_occupied = is_granted(&real) || real.parent().is_none() || real == Path::new("/tmp");
        let is_mirrored = !is_occupied && is_within(workspace, &real);
        let relocated = RELOCATED_HOMES[usize::from(is_granted(Path::new(RELOCATED_HOMES[0])))];
        let private = if is_occupied || is_mirrored { relocated.into() } else { real.clone() };
        let cache = if is_mirrored { &real } else { &private }.join(".cache");
        Self { real, private, cache, is_mirrored }
    }

    /// Adds the symlinks by which `~/name` reaches what `layout` shows in the real home.
    pub fn add_mirror_links(&self, layout: &mut Layout) {
        if !self.is_mirrored {
            return;
        }
        let mut links = Vec::new();
        for entry in layout.iter_visible_entries() {
            let Ok(relative) = entry.path.strip_prefix(&self.real) else { continue };
            let Some(top) = relative.iter().next() else { continue };
            // Tools create files next to what is shown under a dot-name, as cargo does next to `.cargo/bin`.
            let name = if top.as_bytes().starts_with(b".") && top != ".cache" { relative } else { Path::new(top) };
            let link = self.private.join(name);
            let is_toolchain_link = entry.origin == Origin::Toolchain && matches!(entry.what, What::Symlink(_));
            if (top != ".cache" || entry.path == self.cache) && !(is_toolchain_link && layout.has_entry_within(&link)) {
                links.push((link, self.real.join(name), entry.origin));
            }
        }
        for (link, target, origin) in links {
            layout.add(link, What::Symlink(target), origin);
        }
    }

    /// Returns the variables that keep toolchains at their paths in the real home, and adds the symlinks that they need.
    ///
    /// cargo and uv write those paths into the workspace. With the private home's, the host would rebuild every
    /// dependency, and could not use a virtual environment that a command created.
    pub fn add_toolchain_locators(&self, layout: &mut Layout) -> Vec<(&'static str, PathBuf)> {
        let mut locators = Vec::new();
        if !self.is_mirrored {
            return locators;
        }
        let uv_pythons = self.real.join(".local/share/uv/python");
        if layout.shows(&uv_pythons) {
            locators.push(("UV_PYTHON_INSTALL_DIR", uv_pythons));
        }
        let (real_cargo, private_cargo) = (self.real.join(".cargo"), self.private.join(".cargo"));
        let has_cargo = layout
            .iter_entries()
            .any(|entry| entry.origin == Origin::Toolchain && is_within(&entry.path, &private_cargo));
        let is_symlink = layout.iter_entries().any(|entry| entry.path == real_cargo && !entry.is_mount());
        if !has_cargo || is_symlink {
            return locators;
        }
        let mut links = Vec::new();
        for entry in layout.iter_entries().filter(|entry| entry.path.parent() == Some(&private_cargo)) {
            if !matches!(&entry.what, What::Symlink(target) if is_within(target, &real_cargo)) {
                links.extend(entry.path.file_name().map(|name| (real_cargo.join(name), entry.path.clone())));
            }
        }
        for (link, target) in links {
            layout.add(link, What::Symlink(target), Origin::Toolchain);
        }
        locators.push(("CARGO_HOME", real_cargo));
        locators
    }

    /// Replaces `/etc/passwd` with a copy in `scratch` that names the private home. The JVM and ssh ignore `HOME`, and
    /// could create nothing in the read-only real home. Returns the write that creates the copy, if it is missing.
    pub fn add_passwd_copy(
        &self,
        layout: &mut Layout,
        scratch: &Path,
        host: &HostReader,
    ) -> io::Result<Option<PendingWrite>> {
        if !self.is_mirrored {
            return Ok(None);
        }
        let passwd = match host.resolve(Path::new("/etc/passwd")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            resolved => resolved?,
        };
        let user_id = nix::unistd::geteuid().as_raw();
        let is_real_home = |path: &Path| host.resolve(path).is_ok_and(|home| home.path == self.real);
        let original = host.read_file(&passwd.path, u64::MAX)?;
        let Some(content) = replace_home_field(&original, user_id, is_real_home, &self.private) else {
            return Ok(None);
        };
        let digest: String = Sha256::digest(&content)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        let source = scratch.join(format!("passwd-{digest}"));
        let (node, write) = match host.read_node(&source) {
            // The write replaces this node with the copy's.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                (passwd.node, Some(PendingWrite::BindSource { path: source.clone(), content }))
            }
            node => (node?, None),
        };
        layout.add(passwd.path, What::Bind { source, writable: false, node }, Origin::System);
        Ok(write)
    }

    /// Adds the tmpfs mounts above each of `roots`, the workspace and its git directories, and returns their paths.
    pub fn add_read_only_ancestors(&self, layout: &mut Layout, roots: &[&Path]) -> Vec<PathBuf> {
        let writable_directories =
            [Path::new("/tmp"), Path::new("/var/tmp"), Path::new("/dev/shm"), &self.cache, &self.private];
        let mut ancestors = Vec::new();
        for (root, directory) in roots.iter().flat_map(|root| writable_directories.map(|directory| (root, directory))) {
            let Some(name) = root.strip_prefix(directory).ok().and_then(|relative| relative.iter().next()) else {
                continue;
            };
            let child = directory.join(name);
            let is_dot_name_in_home = directory == self.private && name.as_bytes().starts_with(b".");
            if child != *root && child != self.private && !is_dot_name_in_home {
                ancestors.push(child);
            } else if child == *root && directory == Path::new("/var/tmp") {
                // Unlike `/tmp`, it does not persist, and programs do not depend on it.
                ancestors.push(directory.to_owned());
            }
        }
        ancestors.retain(|ancestor| layout.is_private(ancestor));
        if self.is_mirrored && !ancestors.iter().any(|ancestor| is_within(&self.real, ancestor)) {
            ancestors.push(self.real.clone());
        }
        ancestors.sort();
        ancestors.dedup();
        for ancestor in &ancestors {
            layout.add(ancestor, What::Memory, Origin::Private);
        }
        ancestors
    }
}

/// `passwd` with `new_home` in the first line of `user_id`, or `None` if that line does not name the real home.
fn replace_home_field(
    passwd: &[u8],
    user_id: u32,
    is_real_home: impl FnOnce(&Path) -> bool,
    new_home: &Path,
) -> Option<Vec<u8>> {
    const USER_ID_FIELD: usize = 2;
    const HOME_FIELD: usize = 5;
    let user_id = user_id.to_string();
    let mut line_start = 0;
    for line in passwd.split(|&byte| byte == b'\n') {
        let fields = line.split(|&byte| byte == b':');
        if fields.clone().nth(USER_ID_FIELD) == Some(user_id.as_bytes()) {
            let old_home = fields.clone().nth(HOME_FIELD)?;
            let start = line_start + fields.take(HOME_FIELD).map(|field| field.len() + 1).sum::<usize>();
            return is_real_home(Path::new(std::ffi::OsStr::from_bytes(old_home))).then(|| {
                [&passwd[..start], new_home.as_os_str().as_bytes(), &passwd[start + old_home.len()..]].concat()
            });
        }
        line_start += line.len() + 1;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_callers_home_field_is_replaced() {
        let passwd = "# comment\nroot:x:0:1000::/root:/bin/sh\nbuilder:x:1000:5::/home/builder:/bin/sh\nshort:x:7\n";
        let replace = |user_id| {
            let is_real_home = |path: &Path| path == "/home/builder";
            replace_home_field(passwd.as_bytes(), user_id, is_real_home, Path::new("/run/home"))
        };
        assert_eq!(replace(1000), Some(passwd.replace("/home/builder", "/run/home").into_bytes()));
        assert_eq!([replace(0), replace(5), replace(7)], [None, None, None]);
    }
}
