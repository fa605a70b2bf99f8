//! Plans checked as data.

use super::error::PlanError;
use super::fixture::HostFixture;
use super::host::HostReader;
use super::planner::Protection;
use prx_core::backend::{BackendProfile, MemoryCap, PathSetting};
use prx_core::plan::{Access, Network, Origin, What};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

#[test]
fn by_default_only_the_workspace_is_written_and_nine_variables_pass() {
    let mut host = HostFixture::new(&[]);
    host.variables = vec![("API_KEY", "secret".into()), ("LANG", "C".into())];
    assert_eq!(host.get_access("home/project/file"), Access::Write);
    assert_eq!(host.get_access("home/.ssh/key"), Access::None);
    let plan = host.prepare_plan().unwrap();
    assert_eq!(plan.access(Path::new("/usr/bin")), Access::Read(Origin::System));
    assert_eq!(plan.env.iter().map(|(name, _)| name.to_str().unwrap()).collect::<Vec<_>>(), ["PATH", "LANG"]);
    assert_eq!(plan, host.prepare_plan().unwrap());
}

#[test]
fn a_path_entry_grants_itself_and_never_the_home() {
    let mut host = HostFixture::new(&["home/tools/bin", "home/.cargo/bin"]);
    let entries = ["home", "home/tools/bin", "home/.cargo/bin", ""].map(|entry| host.root.join(entry));
    host.variables = vec![("PATH", std::env::join_paths(entries).unwrap().into())];
    assert_eq!(host.get_access("home/tools/bin/x"), Access::Read(Origin::Toolchain));
    for private in ["home/tools/notes", "home/diary", "home/.cargo/credentials.toml", "outside/file"] {
        assert!(matches!(host.get_access(private), Access::Private | Access::None), "{private}");
    }
}

#[test]
fn a_symlink_that_a_command_can_write_grants_nothing() {
    let mut host = HostFixture::new(&[]);
    let link = host.root.join("home/project/bin");
    symlink(host.root.join("outside"), &link).unwrap();
    host.variables = vec![("PATH", link)];
    assert!(matches!(host.get_access("outside/file"), Access::Private | Access::None));
    host.config.sandbox.writable_paths = vec!["bin".into()];
    assert!(matches!(host.prepare_plan(), Err(PlanError::WritableSymlink { .. })));
}

#[test]
fn hidden_wins_over_writable_and_its_directories_are_pinned() {
    let mut host = HostFixture::new(&["home/project/a/b/keys/inner"]);
    host.config.sandbox.hidden_paths = vec!["a/b/keys".into()];
    host.config.sandbox.writable_paths = vec!["a/b/keys/inner".into(), "a/b/keys".into()];
    assert_eq!(host.get_access("home/project/a/b/keys/inner"), Access::Hidden(Origin::Hidden));
    let pins = host.prepare_plan().unwrap().entries.into_iter().filter(|entry| matches!(entry.what, What::Pin(_)));
    let expected = ["home/project/a", "home/project/a/b"].map(|pin| host.root.join(pin));
    assert_eq!(pins.map(|entry| entry.path).collect::<Vec<_>>(), expected);
}

#[test]
fn state_and_configuration_are_out_of_reach_inside_a_grant() {
    let mut host = HostFixture::new(&["home/.config"]);
    host.dirs.state = host.root.join("home/project/state");
    host.config.sandbox.writable_paths = vec!["~/.config".into()];
    assert_eq!(host.get_access("home/project/state/audit.jsonl"), Access::Hidden(Origin::Own));
    assert_eq!(host.get_access("home/.config/prx/config.toml"), Access::Read(Origin::Own));
    host.grants.read = vec!["state".into()];
    assert!(matches!(host.prepare_plan(), Err(PlanError::Own { .. })));
}

#[test]
fn replacing_a_granted_directory_changes_the_plan() {
    let host = HostFixture::new(&[]);
    let before = host.prepare_plan().unwrap();
    fs::rename(host.root.join("home/project"), host.root.join("home/old")).unwrap();
    fs::create_dir(host.root.join("home/project")).unwrap();
    assert_ne!(before, host.prepare_plan().unwrap());
}

#[test]
fn air_gap_wins_over_every_network_setting() {
    let mut host = HostFixture::new(&[]);
    host.config.network.allow_hosts = vec!["example.com".into()];
    assert_eq!(host.prepare_plan().unwrap().network, Network::Proxy(vec!["example.com".into()]));
    host.config.sandbox.allow_network = true;
    assert_eq!(host.prepare_plan().unwrap().network, Network::Open);
    host.config.network.air_gap = true;
    assert_eq!(host.prepare_plan().unwrap().network, Network::Off);
}

#[test]
fn planning_changes_nothing_until_the_writes_are_applied() {
    let mut host = HostFixture::new(&["home/.cargo/bin", "home/.cargo/registry/cache/one"]);
    host.prepare_plan().unwrap();
    host.run_script("touch home/.cargo/bin/cargo home/project/Cargo.lock; rm -f state/private-etc.v1").unwrap();
    host.variables = vec![("PATH", host.root.join("home/.cargo/bin"))];
    host.config.sandbox.writable_paths = vec![host.root.join("outside")];
    host.config.sandbox.allow_network = true;
    let list_files = || host.run_script("find . -printf '%p %C@\\n'").unwrap();
    let (before, environment) = (list_files(), host.get_environment());
    let planner = host.get_planner(&environment);
    let draft = planner.plan(&BackendProfile::default(), Protection::default(), &HostReader::default()).unwrap();
    assert_eq!(list_files(), before);
    let (plan, cargo_seed) = draft.apply_writes().unwrap();
    assert!(cargo_seed.is_some() && host.root.join("state/write-grants").exists());
    assert_eq!(plan, host.prepare_plan().unwrap());
}

#[test]
fn a_backend_profile_adds_its_own_settings() {
    let host = HostFixture::new(&[]);
    let (outside, environment) = (host.root.join("outside"), host.get_environment());
    let mut profile = BackendProfile::default();
    profile.uses_image = true;
    profile.allow_network = Some(true);
    profile.memory_cap = Some(MemoryCap { setting: "memory", bytes: 1 << 20 });
    profile.path_settings.push(PathSetting { setting: "paths", paths: vec![outside.clone()], writable: true });
    let plan = host.get_planner(&environment).prepare_plan(&profile, Protection::default()).unwrap();
    assert_eq!((&plan.network, plan.limits.memory_bytes), (&Network::Open, 1 << 20));
    assert_eq!(plan.access(&outside), Access::Write);
    assert!(plan.is_from_image(Path::new("/usr/bin")));
}

#[test]
fn mount_lookups_agree_with_a_scan() {
    let mut host = HostFixture::new(&["outside/a/b/c", "outside/a-b", "outside/a.b/c", "home/project/a/b"]);
    host.config.sandbox.writable_paths = ["a", "a-b", "a.b"].map(|name| host.root.join("outside").join(name)).into();
    host.config.sandbox.hidden_paths = vec!["a/b".into(), host.root.join("outside/a/b/c")];
    let plan = host.prepare_plan().unwrap();
    for entry in &plan.entries {
        let parent = entry.path.parent().unwrap();
        let expected = plan.entries.iter().rfind(|mount| mount.is_mount() && parent.starts_with(&mount.path));
        assert_eq!(plan.mount_above(entry), expected, "{:?}", entry.path);
    }
    assert_eq!(host.get_access("outside/a-b/"), Access::Write);
}
