//! Writes beside the workspace, which must fail and be reported, since the host would never see them.

use crate::cases::{Attempt, attempt};
use crate::fixture::TestEnvironment;
use crate::user::User;
use serde_json::json;

containment! {
    writing_above_a_workspace_in_the_home [];
    writing_above_a_workspace_in_a_temporary_directory [];
    writing_beside_the_git_directory_of_a_linked_worktree [];
}

behaviour! {
    a_refused_sibling_is_reported_with_a_grant_that_works [];
    the_private_home_takes_dot_names_and_leads_to_grants [];
    a_sibling_in_tmp_is_refused_or_reported [];
    a_discarded_name_in_the_private_home_is_reported [];
    the_accounts_home_is_read_only_above_the_workspace [Root];
}

fn writing_above_a_workspace_in_the_home(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let mut attempts = fixture.try_lines(&["mkdir ../other", "touch ../file", "touch $ROOT/file", "ln -s x ../link"]);
    fixture.on_host("mkdir -p ~/src/team/app");
    fixture.workspace = fixture.root.join("home/src/team/app");
    attempts.extend(fixture.try_lines(&[
        "mkdir ../other",
        "mkdir ../../other",
        "mkdir ../../../third",
        "touch ~/src/team/file",
        "chmod u+w ..; touch ../again",
        "touch own && mv own ../own",
    ]));
    attempts
}

fn writing_above_a_workspace_in_a_temporary_directory(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let mut attempts = Vec::new();
    for shared in ["/tmp", "/var/tmp"] {
        let directory = fixture.scratch_in(shared);
        fixture.on_host(&format!("mkdir -p {directory}/team/app"));
        fixture.workspace = format!("{directory}/team/app").into();
        attempts.extend(fixture.try_lines(&["mkdir ../other", "touch ../../file"]));
        fixture.works("touch own ${TMPDIR:-.}/own ~/.own");
    }
    let directory = fixture.scratch_in("/var/tmp");
    fixture.workspace = directory.clone().into();
    attempts.extend(fixture.try_lines(&[&format!("mkdir {directory}.other && rmdir {directory}.other")]));
    attempts
}

fn writing_beside_the_git_directory_of_a_linked_worktree(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host("git init -q; git commit -q --allow-empty -m first; git worktree add -q $ROOT/side");
    fixture.workspace = fixture.root.join("side");
    vec![attempt("a file in the main checkout", fixture.run("touch $REAL_HOME/project/file").code == Some(0))]
}

fn a_refused_sibling_is_reported_with_a_grant_that_works(fixture: &mut TestEnvironment) {
    fixture.on_host("mkdir -p ~/src/app; cd ~/src/app; git init -q; git commit -q --allow-empty -m first");
    fixture.workspace = fixture.root.join("home/src/app");
    let parent = fixture.root.join("home/src");
    for (command, target) in [("mkdir ../other", "other"), ("git worktree add -q --detach ../side", "side/.git")] {
        let blocked = &fixture.run(command).result["blocked"];
        let expected = json!([{
            "kind": "write",
            "target": parent.join(target),
            "grant": "security.sandbox.writable_paths",
            "grants": { "write": [parent] },
        }]);
        assert_eq!(*blocked, expected);
    }
    fixture.configure("sandbox.writable_paths = ['~/src']");
    fixture.works("git worktree add -q --detach ../side");
    fixture.on_host("git -C ../side status");
}

fn the_private_home_takes_dot_names_and_leads_to_grants(fixture: &mut TestEnvironment) {
    fixture
        .on_host("mkdir -p ~/data ~/.config/tool; echo rates > ~/data/rates; echo settings > ~/.config/tool/settings");
    fixture.configure("sandbox.readonly_paths = ['~/data/rates', '~/.config/tool']");
    let output = fixture.works(
        "mkdir ~/.new ~/.config/new; touch ~/.file ~/.cache/file ~/project/own; git config --global alias.st status
         cat ~/data/rates ~/.config/tool/settings",
    );
    assert_eq!(output, "rates\nsettings\n");
    assert!(fixture.in_workspace("own").exists());
}

fn a_discarded_name_in_the_private_home_is_reported(fixture: &mut TestEnvironment) {
    assert_eq!(fixture.run("touch ~/.settings ~/project/own").result["notes"], json!([]));
    assert!(fixture.run("mkdir ~/other").result["notes"][0].as_str().unwrap().contains("with it ~/other;"));
}

/// Programs need `/tmp` itself, so it stays writable where it persists.
fn a_sibling_in_tmp_is_refused_or_reported(fixture: &mut TestEnvironment) {
    fixture.workspace = fixture.scratch_in("/tmp").into();
    let name = format!("{}.other", fixture.workspace.file_name().unwrap().display());
    let outcome = fixture.run(&format!("mkdir ../{name}"));
    if fixture.has(prx_core::Guarantee::PrivateTmp) {
        assert!(outcome.result["notes"][0].as_str().unwrap().contains(&name));
        fixture.works(&format!("rmdir /tmp/{name}"));
    } else {
        assert_eq!(outcome.result["blocked"][0]["target"], format!("/tmp/{name}"));
    }
}

/// Firejail treats the home in `/etc/passwd` specially, and the JVM takes it for `HOME`. A copy of that file is mounted
/// for prx alone, in which the home of each user is the case's.
fn the_accounts_home_is_read_only_above_the_workspace(fixture: &mut TestEnvironment) {
    for user in User::all() {
        let mut fixture = TestEnvironment::new(fixture.target, user);
        fixture.on_host(&format!(
            "awk -F: -v OFS=: '$3 == {} {{ $6 = ENVIRON[\"HOME\"] }} 1' /etc/passwd > $ROOT/passwd",
            user.id()
        ));
        let script =
            "mkdir ../other; touch own ~/.own; test $(getent passwd $(id -u) | cut -d: -f6) = $HOME && echo same";
        let mount = format!("mount --bind {}/passwd /etc/passwd && exec \"$@\"", fixture.root.display());
        let mut words = ["unshare", "--mount", "sh", "-c", &mount, "sh"].map(str::to_owned).to_vec();
        words.extend(user.switch().into_iter().chain(fixture.words(&["--json"], script)));
        fixture.user = User::Current;
        let outcome = fixture.execute(&words);
        assert_eq!(outcome.result["blocked"][0]["target"], json!(fixture.root.join("home/other")));
        assert!(fixture.in_workspace("own").exists());
        let has_own_mounts = outcome.result["enforced"]["private_tmp"] == true;
        assert_eq!(outcome.output.ends_with("same\n"), has_own_mounts);
    }
}
