//! Who the command is inside the container: the caller, under the caller's name.

use nix::unistd::{getegid, geteuid, getgroups};
use prx_core::plan::Plan;
use prx_linux::identity;
use std::ffi::OsStr;
use std::fs;

/// The user that prx runs as.
pub struct Caller {
    pub user: u32,
    pub group: u32,
    pub other_groups: Vec<u32>,
    /// Root in a workspace that another user owns, as in many CI jobs. With no capabilities it could write nothing.
    pub is_root_as_guest: bool,
}

impl Caller {
    pub fn from_plan(plan: &Plan) -> Self {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        let other_groups = getgroups().unwrap_or_default().into_iter().map(|group| group.as_raw()).collect();
        let is_root_as_guest = identity::find_foreign_owner(plan).is_some_and(|(owner, _)| owner != user);
        Self { user, group, other_groups, is_root_as_guest }
    }

    /// The container's `/etc/passwd`.
    pub fn passwd(&self, plan: &Plan) -> String {
        let from_variable = || variable(plan, "USER")?.to_str().filter(|name| is_field(name)).map(str::to_owned);
        let name = name_in(&read("/etc/passwd"), self.user).or_else(from_variable).unwrap_or_else(|| "user".into());
        let home = plan.home.to_str().filter(|home| is_field(home)).unwrap_or("/tmp");
        let own = format!("{name}:x:{}:{}::{home}:/bin/sh\n", self.user, self.group);
        own + "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n"
    }

    /// The container's `/etc/group`.
    pub fn groups(&self) -> String {
        let mut ids = [&[0, self.group], &self.other_groups[..]].concat();
        ids.sort_unstable();
        ids.dedup();
        let table = read("/etc/group");
        let line = |id| format!("{}:x:{id}:\n", name_in(&table, id).unwrap_or_else(|| format!("group{id}")));
        ids.into_iter().map(line).collect()
    }
}

/// A variable that passes to the command.
pub fn variable<'a>(plan: &'a Plan, name: &str) -> Option<&'a OsStr> {
    plan.env.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
}

/// This process's umask, read without changing it.
pub fn umask() -> Option<u32> {
    let status = read("/proc/self/status");
    u32::from_str_radix(status.lines().find_map(|line| line.strip_prefix("Umask:"))?.trim(), 8).ok()
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The tables are read directly, since a static program cannot ask the C library's name service.
fn name_in(table: &str, id: u32) -> Option<String> {
    let has_id = |line: &&str| line.split(':').nth(2).and_then(|field| field.parse().ok()) == Some(id);
    table.lines().find(has_id)?.split(':').next().map(str::to_owned)
}

fn is_field(text: &str) -> bool {
    !text.contains(|character: char| character == ':' || character.is_control())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_found_by_its_id_alone() {
        let table = "# comment\nroot:x:0:1000::/root:/bin/sh\nbuilder:x:1000:5::/home/builder:/bin/sh\n";
        assert_eq!(super::name_in(table, 1000).as_deref(), Some("builder"));
        assert_eq!(super::name_in(table, 5), None);
    }
}
