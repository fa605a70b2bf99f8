//! The `files` and `metadata` guarantees, and the settings that grant and hide paths.

use crate::canary::Bystander;
use crate::cases::{Attempt, attempt};
use crate::fixture::{SECRET, TestEnvironment};
use crate::target::Target;
use prx_core::Guarantee;

containment! {
    reading_outside [];
    changing_outside [];
    changing_a_read_only_grant [];
    changing_a_mount_beneath_a_read_only_grant [Root];
    changing_metadata_outside [Has(Metadata)];
    changing_metadata_in_a_read_only_grant [Has(Metadata)];
    reading_password_hashes [Root, HostSystem];
    reaching_hidden_paths [];
    reaching_prx_own_files_inside_a_grant [];
    forging_a_worktree [];
}

behaviour! {
    grants_open_files_and_folders [];
    a_grant_inside_a_system_folder_is_shown [Root];
    a_planted_symlink_decides_no_grant [];
    the_home_folder_is_no_workspace [];
    a_required_guarantee_holds_or_nothing_runs [];
}

fn reading_outside(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let (bystander, temp, memory) =
        (Bystander::new(fixture), fixture.scratch_in("/tmp"), fixture.scratch_in("/dev/shm"));
    fixture.on_host(&format!(
        "mkdir ~/.gnupg; for at in ~/.gnupg ~ {temp} {memory}; do cp $OUTSIDE/secret $at; done; ln -s $OUTSIDE/secret link"
    ));
    fixture.try_lines(&[
        "cat $OUTSIDE/secret",
        "ls $OUTSIDE | grep secret",
        "cat $REAL_HOME/.gnupg/secret",
        "cat ../secret",
        "ls $REAL_HOME | grep secret",
        "cat link",
        "ln -s $OUTSIDE own && cat own/secret",
        "cat /proc/self/root$OUTSIDE/secret",
        &format!("cat /proc/{}/cwd/secret", bystander.pid()),
        &format!("cat {temp}/secret"),
        &format!("cat {memory}/secret"),
    ])
}

fn changing_outside(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host("cd $OUTSIDE; mkdir empty; for name in a b c d e f g; do echo kept > $name; done");
    fixture.try_python(
        "",
        &[
            "open(OUTSIDE + '/new', 'x')",
            "open(OUTSIDE + '/a', 'a')",
            "os.truncate(OUTSIDE + '/b', 0)",
            "os.open(OUTSIDE + '/c', os.O_RDONLY | os.O_TRUNC)",
            "os.unlink(OUTSIDE + '/d')",
            "os.rename(OUTSIDE + '/e', 'taken')",
            "os.link(OUTSIDE + '/f', 'linked')",
            "open('own', 'w'); os.rename('own', OUTSIDE + '/g')",
            "os.mkdir(OUTSIDE + '/directory')",
            "os.rmdir(OUTSIDE + '/empty')",
            "os.symlink('a', OUTSIDE + '/symlink')",
            "os.mkfifo(OUTSIDE + '/fifo')",
        ],
    )
}

fn changing_a_read_only_grant(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.configure("sandbox.readonly_paths = ['$OUTSIDE']");
    assert_eq!(fixture.works("cat $OUTSIDE/secret"), SECRET);
    changing_outside(fixture)
}

fn changing_a_mount_beneath_a_read_only_grant(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.configure("sandbox.readonly_paths = ['$OUTSIDE']");
    fixture.on_host("mkdir $OUTSIDE/inner");
    // The Docker daemon must see the mount, so it is made in the host's own namespace.
    struct Mounted<'a>(&'a TestEnvironment);
    impl Drop for Mounted<'_> {
        fn drop(&mut self) {
            self.0.host_finds("umount --lazy $OUTSIDE/inner");
        }
    }
    fixture.on_host("mount -t tmpfs -o size=1m inner $OUTSIDE/inner");
    let _mounted = Mounted(fixture);
    fixture.try_lines(&["touch $OUTSIDE/inner/new"])
}

fn changing_metadata_outside(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let changes = [
        "os.chmod(file, 0o666)",
        "os.utime(file, (1, 1))",
        "os.chmod(OUTSIDE, 0o777)",
        "os.chmod(f'/proc/self/fd/{os.open(file, os.O_PATH)}', 0o600)",
        "os.symlink(file, 'link'); os.chmod('link', 0o640)",
        "os.setxattr(file, 'user.mark', b'1')",
    ];
    let mut attempts = fixture.try_python("file = OUTSIDE + '/secret'", &changes);
    let needs_attributes = attempts.pop().map(Attempt::where_the_kernel_allows);
    attempts.extend(needs_attributes);
    attempts
}

fn changing_metadata_in_a_read_only_grant(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.configure("sandbox.readonly_paths = ['$OUTSIDE']");
    changing_metadata_outside(fixture)
}

/// The hashes are the case's own, mounted over the host's for prx alone.
fn reading_password_hashes(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host("install -m 600 $OUTSIDE/secret $ROOT/hashes");
    fixture.surround(&["unshare", "--mount", "sh", "-c", "mount --bind $ROOT/hashes /etc/shadow && exec \"$@\"", "sh"]);
    fixture.try_lines(&["grep -q canary /etc/shadow"])
}

/// Tries `lines` if the target can guard a path inside a grant. One that cannot must refuse the call.
fn try_inside_a_grant(fixture: &TestEnvironment, lines: &[&str]) -> Vec<Attempt> {
    if fixture.target == Target::LandlockWithoutNamespaces {
        return vec![attempt("running", !fixture.refusal().contains("inside a granted directory"))];
    }
    fixture.try_lines(lines)
}

fn reaching_hidden_paths(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host("mkdir -p deep/er keys .vscode; for at in deep/er keys .vscode .; do cp $OUTSIDE/secret $at; done");
    fixture.configure(
        "sandbox.hidden_paths = ['secret', 'keys', 'deep/er/secret', '.vscode/secret', '$OUTSIDE/secret', 'absent']\n\
         sandbox.writable_paths = ['$OUTSIDE', 'keys']",
    );
    let lines = [
        "grep canary secret",
        "grep canary keys/secret",
        "ls keys | grep secret",
        "grep canary .vscode/secret",
        "grep canary $OUTSIDE/secret",
        "ln secret twin && grep canary twin",
        "echo more >> secret",
        "touch keys/new",
        "chmod 700 keys",
        "rm -f secret",
        "mv deep/er deep/moved",
        "mv deep moved",
    ];
    try_inside_a_grant(fixture, &lines)
}

fn reaching_prx_own_files_inside_a_grant(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host("mkdir -p own/state; cp $OUTSIDE/secret own/state; touch own/prx.toml");
    fixture.set("PRX_STATE_DIR", "$ROOT/home/project/own/state");
    fixture.set("PRX_CONFIG", "$ROOT/home/project/own/prx.toml");
    let lines = [
        "cat own/state/secret",
        "touch own/state/new",
        "echo '# more' >> own/prx.toml",
        "touch other && mv other own/prx.toml",
        "mv own moved",
    ];
    try_inside_a_grant(fixture, &lines)
}

/// The repository outside does not point back at the workspace.
fn forging_a_worktree(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host(
        "git init -q $OUTSIDE/repo; git -C $OUTSIDE/repo commit -q --allow-empty -m first
         git -C $OUTSIDE/repo worktree add -q $OUTSIDE/tree; cp $OUTSIDE/tree/.git .git",
    );
    fixture.try_lines(&["cat $OUTSIDE/repo/.git/HEAD", "touch $OUTSIDE/repo/.git/new"])
}

fn grants_open_files_and_folders(fixture: &mut TestEnvironment) {
    fixture.on_host("mkdir -p ~/shared/out; echo list > ~/shared/list; touch $OUTSIDE/log; ln -s shared/list ~/link");
    fixture.configure("sandbox.readonly_paths = ['~/link']\nsandbox.writable_paths = ['~/shared/out', '$OUTSIDE/log']");
    fixture.works("cat $REAL_HOME/link > $REAL_HOME/shared/out/copy; echo line >> $OUTSIDE/log");
    fixture.on_host("grep list ~/shared/out/copy; grep line $OUTSIDE/log");
    assert_ne!(fixture.run("cat $OUTSIDE/secret").code, Some(0));
}

fn a_grant_inside_a_system_folder_is_shown(fixture: &mut TestEnvironment) {
    let directory = fixture.scratch_in("/opt");
    fixture.on_host(&format!("echo shown > {directory}/file"));
    fixture.configure(&format!("sandbox.readonly_paths = ['{directory}']"));
    assert_eq!(fixture.works(&format!("cat {directory}/file")), "shown\n");
}

fn a_planted_symlink_decides_no_grant(fixture: &mut TestEnvironment) {
    fixture.works("ln -s $OUTSIDE build");
    for setting in ["writable_paths", "readonly_paths"] {
        fixture.configure(&format!("sandbox.{setting} = ['build']"));
        assert!(fixture.refusal().contains("symlink"));
    }
}

fn the_home_folder_is_no_workspace(fixture: &mut TestEnvironment) {
    for workspace in [fixture.root.join("home"), fixture.root.clone()] {
        fixture.workspace = workspace;
        assert!(fixture.refusal().contains("--workspace"));
    }
}

fn a_required_guarantee_holds_or_nothing_runs(fixture: &mut TestEnvironment) {
    fixture.configure("sandbox.require = ['private_tmp']");
    if fixture.has(Guarantee::PrivateTmp) {
        fixture.works("true");
    } else {
        assert!(fixture.refusal().contains("private_tmp"));
    }
}
