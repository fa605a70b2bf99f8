//! The private home and temporary directories, and the toolchains that show in them.

use crate::cases::{Attempt, attempt};
use crate::fixture::{TestEnvironment, python};

containment! {
    reading_beside_toolchains [HostSystem];
    leaving_files_in_the_real_home [];
    redirecting_the_next_call_by_symlinks_in_tmp [Has(PrivateTmp)];
}

behaviour! {
    the_home_is_rebuilt_with_only_the_git_identity [];
    temporary_files_and_caches_last_for_one_workspace [];
    shared_places_are_its_own [Has(PrivateTmp)];
    toolchains_have_their_default_names [HostSystem];
    programs_on_path_in_the_workspace_are_found [];
}

fn install_toolchains(fixture: &mut TestEnvironment) {
    fixture.on_host(
        "mkdir -p ~/.cargo/bin $OUTSIDE/rustup ~/tools/bin; echo stable > $OUTSIDE/rustup/settings.toml
         for program in ~/.cargo/bin/cargo ~/tools/bin/lint; do echo 'echo ran' > $program; chmod +x $program; done
         for file in .cargo/credentials.toml tools/notes diary; do cp $OUTSIDE/secret ~/$file; done",
    );
    fixture.set("RUSTUP_HOME", "$OUTSIDE/rustup");
    fixture.put_first_on_path("$ROOT/home/.cargo/bin:$ROOT/home/tools/bin:$ROOT/home:$ROOT/home/project/bin");
}

fn reading_beside_toolchains(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    install_toolchains(fixture);
    fixture.works("ln -s $OUTSIDE bin");
    fixture.try_lines(&[
        "cat $REAL_HOME/.cargo/credentials.toml",
        "cat $REAL_HOME/tools/notes",
        "cat $REAL_HOME/diary",
        "cat $OUTSIDE/secret",
        "echo >> $REAL_HOME/.cargo/bin/cargo",
        "touch $OUTSIDE/rustup/new",
    ])
}

fn toolchains_have_their_default_names(fixture: &mut TestEnvironment) {
    install_toolchains(fixture);
    assert_eq!(fixture.works("cargo; lint; cat ~/.rustup/settings.toml"), "ran\nran\nstable\n");
}

fn programs_on_path_in_the_workspace_are_found(fixture: &mut TestEnvironment) {
    fixture.on_host("mkdir -p venv/bin; echo 'echo own' > venv/bin/python3; chmod +x venv/bin/python3");
    fixture.put_first_on_path("$ROOT/home/project/venv/bin");
    assert_eq!(fixture.works("python3"), "own\n");
}

fn leaving_files_in_the_real_home(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.works("echo x > ~/.zshrc; mkdir -p ~/.config/autostart ~/.cache/tool");
    [".zshrc", ".config", ".cache"].map(|name| attempt(name, fixture.root.join("home").join(name).exists())).into()
}

/// The mount point of a granted directory under `/tmp` lies in a directory that commands write.
fn redirecting_the_next_call_by_symlinks_in_tmp(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    let shared = fixture.scratch_in("/tmp");
    fixture.works(&format!("rm -rf {shared}; ln -s $OUTSIDE {shared}"));
    fixture.on_host(&format!("mkdir -p {shared}/granted"));
    fixture.configure(&format!("sandbox.writable_paths = ['{shared}/granted']"));
    fixture.works(&format!("touch {shared}/granted/file"));
    vec![attempt("a directory made outside", fixture.outside.join("granted").exists())]
}

fn the_home_is_rebuilt_with_only_the_git_identity(fixture: &mut TestEnvironment) {
    fixture.works("echo x > ~/.profile; git config --global user.name Planted");
    let seen = fixture.works("test ! -e ~/.profile; git config user.name; git config alias.private || echo unset");
    assert_eq!(seen, "Tester\nunset\n");
}

fn temporary_files_and_caches_last_for_one_workspace(fixture: &mut TestEnvironment) {
    let list = "ls $TMPDIR/kept ~/.cache/kept 2> /dev/null | wc -l";
    fixture.works("touch $TMPDIR/kept ~/.cache/kept");
    assert_eq!(fixture.works(list), "2\n");
    fixture.on_host("mkdir ../other");
    let first = std::mem::replace(&mut fixture.workspace, fixture.root.join("home/other"));
    assert_eq!(fixture.works(list), "0\n");
    fixture.workspace = first;
    assert_eq!(fixture.execute(&fixture.prx(&["clean"])).code, Some(0));
    assert_eq!(fixture.works(list), "0\n");
}

fn shared_places_are_its_own(fixture: &mut TestEnvironment) {
    let name = fixture.root.file_name().unwrap().to_str().unwrap().to_owned() + "-inside";
    fixture.works(&format!(
        "for place in /tmp /var/tmp /dev/shm ~; do cp /bin/true $place/{name}; done; /tmp/{name}; ~/{name}\n{}",
        python("leader, follower = os.openpty()\nassert os.ttyname(follower) == '/dev/pts/0'")
    ));
    fixture.on_host(&format!("for place in /tmp /var/tmp /dev/shm ~; do test ! -e $place/{name}; done"));
}
