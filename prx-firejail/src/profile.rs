//! The host paths as a Firejail profile. Its command line would hold too few of them.
//!
//! Firejail starts from the host's whole tree. Whitelisting a path puts an empty directory in memory over the top-level
//! directory that it lies in, so each top-level directory is either granted, emptied that way, or blacklisted.

use crate::layout::{HostPath, PathRule, find_account_home, find_read_only_ancestor, is_in_sys, is_top_level};
use nix::unistd::geteuid;
use prx_core::plan::{Plan, What, is_within};
use prx_linux::root::DEVICES;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

/// Whitelisting a name that does not exist empties the directory and shows nothing.
const NOTHING: &str = ".prx-nothing";
/// What stays of Firejail's private `/dev`, besides the standard devices.
const KEPT_IN_DEV: [&str; 7] =
    ["/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/ptmx", "/dev/pts", "/dev/shm"];
/// Firejail copies these from the real home into the emptied one.
const COPIED_FROM_HOME: [&str; 2] = [".Xauthority", ".asoundrc"];

struct Profile<'a> {
    text: String,
    host_paths: &'a [HostPath<'a>],
    /// Holds the profile, and a symlink for each path that cannot be spelled in it.
    directory: &'a Path,
    links: usize,
}

/// Writes the profile into `directory`, which is empty, and gives its path.
pub fn write(directory: &Path, plan: &Plan, host_paths: &[HostPath<'_>]) -> io::Result<PathBuf> {
    if to_profile_text(directory).is_none() {
        return Err(io::Error::other("Firejail cannot take that path; set XDG_CACHE_HOME to one of plain characters"));
    }
    let mut profile = Profile { text: String::new(), host_paths, directory, links: 0 };
    // The symlinks must be in sight until the last rule has been applied.
    profile.add("whitelist", directory)?;
    let shown = profile.show(plan)?;
    profile.mask_other_paths(&shown)?;
    if let Some(ancestor) = find_read_only_ancestor(plan) {
        profile.add("read-only", &ancestor)?;
    }
    profile.restrict()?;
    profile.narrow_dev_and_sys()?;
    profile.add("blacklist", directory)?;
    let file = directory.join("prx.profile");
    fs::write(&file, profile.text)?;
    Ok(file)
}

/// `path` as text, unless Firejail would refuse it, or read a pattern, a macro or a comment into it.
fn to_profile_text(path: &Path) -> Option<&str> {
    let is_plain = |character: char| character.is_alphanumeric() || "/._-+@ ".contains(character);
    path.to_str().filter(|text| text.chars().all(is_plain) && !text.contains("  ") && !text.ends_with(' '))
}

impl Profile<'_> {
    fn add(&mut self, rule: &str, path: &Path) -> io::Result<()> {
        let line = match to_profile_text(path) {
            Some(text) => format!("{rule} {text}\n"),
            // Firejail applies a rule to whatever a symlink leads to.
            None => {
                self.links += 1;
                let link = self.directory.join(self.links.to_string());
                symlink(path, &link)?;
                format!("{rule} {}\n", link.display())
            }
        };
        self.text.push_str(&line);
        Ok(())
    }

    fn is_granted(&self, path: &Path) -> bool {
        self.host_paths.iter().any(|host_path| is_within(path, host_path.path))
    }

    /// Whitelists the outermost host_paths, and gives every path that is whitelisted.
    fn show(&mut self, plan: &Plan) -> io::Result<Vec<PathBuf>> {
        let outermost =
            self.host_paths.iter().filter(|host_path| host_path.around.is_none()).map(|host_path| host_path.path);
        let mut shown: Vec<_> =
            outermost.filter(|path| !is_top_level(path) && !is_in_sys(path)).map(Path::to_owned).collect();
        // Whitelisting a symlink shows its target too, so only those that lead to what is shown anyway can be had.
        for entry in plan.entries.iter().filter(|entry| matches!(entry.what, What::Symlink(_))) {
            let link = &entry.path;
            let leads_to_shown = || link.is_symlink() && link.canonicalize().is_ok_and(|real| shown.contains(&real));
            if !is_top_level(link) && !self.is_granted(link) && to_profile_text(link).is_some() && leads_to_shown() {
                shown.push(link.clone());
            }
        }
        shown.iter().try_for_each(|path| self.add("whitelist", path))?;
        shown.push(self.directory.to_owned());
        Ok(shown)
    }

    fn mask_other_paths(&mut self, shown: &[PathBuf]) -> io::Result<()> {
        // Firejail needs `/run`, and brings back the last two when it empties a directory above them.
        let home = find_account_home()?;
        let mut emptied = vec![PathBuf::from("/tmp"), "/run".into(), format!("/run/user/{}", geteuid()).into()];
        emptied.extend(home.clone());
        emptied.retain(|directory| directory.parent().is_some() && directory.is_dir() && !self.is_granted(directory));
        emptied.iter().try_for_each(|directory| self.add("whitelist", &directory.join(NOTHING)))?;

        for entry in fs::read_dir("/")? {
            let top = entry?.path();
            let is_firejails = ["/proc", "/dev", "/sys"].iter().any(|own| top == Path::new(own));
            if is_firejails || top.is_symlink() || self.is_granted(&top) || emptied.contains(&top) {
                continue;
            }
            if shown.iter().chain(&emptied).any(|path| is_within(path, &top)) {
                self.add("whitelist", &top.join(NOTHING))?;
            } else {
                self.add("blacklist", &top)?;
            }
        }
        for copy in home.iter().flat_map(|home| COPIED_FROM_HOME.map(|name| home.join(name))) {
            if !self.is_granted(&copy) {
                self.add("blacklist", &copy)?;
            }
        }
        Ok(())
    }

    fn restrict(&mut self) -> io::Result<()> {
        for host_path in self.host_paths {
            match host_path.rule {
                // Only making a directory read-only gives it the mount of its own that a pin needs.
                PathRule::Read | PathRule::Pin => self.add("read-only", host_path.path)?,
                PathRule::Hide => self.add("blacklist", host_path.path)?,
                PathRule::Write => {}
            }
            if host_path.needs_unlocking() {
                self.add("read-write", host_path.path)?;
            }
        }
        Ok(())
    }

    /// Nothing in these can be whitelisted, so all but what is requested is blacklisted.
    fn narrow_dev_and_sys(&mut self) -> io::Result<()> {
        let in_sys = self.host_paths.iter().filter(|host_path| host_path.around.is_none() && is_in_sys(host_path.path));
        let ways: Vec<&Path> =
            in_sys.flat_map(|host_path| host_path.path.ancestors()).filter(|way| is_in_sys(way)).collect();
        for kept in DEVICES.into_iter().chain(KEPT_IN_DEV).map(Path::new).chain(ways.iter().copied()) {
            self.add("noblacklist", kept)?;
        }
        let mut narrowed: Vec<_> = ["/dev", "/dev/shm", "/sys"].map(Path::new).into_iter().chain(ways).collect();
        narrowed.retain(|directory| !self.is_granted(directory));
        narrowed.sort();
        narrowed.dedup();
        for directory in narrowed.into_iter().filter_map(to_profile_text) {
            self.text.push_str(&format!("blacklist {directory}/*\n"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_that_firejail_reads_literally_are_spelled() {
        for plain in ["/srv/my prøject-1.0", "/a/b_c+d@e"] {
            assert_eq!(to_profile_text(Path::new(plain)), Some(plain));
        }
        for odd in ["/a*", "/a?", "/a[1]", "/${HOME}", "/a#b", "/a,b", "/a  b", "/a ", "/a\nnoblacklist /b", "/a\tb"] {
            assert_eq!(to_profile_text(Path::new(odd)), None, "{odd:?}");
        }
    }
}
