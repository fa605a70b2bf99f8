//! Ordinary development, which must work under the defaults.

use crate::fixture::{TestEnvironment, python};
use crate::user::User;

behaviour! {
    files_stay_the_callers [];
    devices_and_proc_work [];
    installed_packages_are_known [];
    git_commits_and_merges [];
    git_works_in_a_linked_worktree [];
    git_keeps_a_worktree_that_lies_outside [];
    c_is_compiled_and_run [];
    python_runs_threads_and_children [];
    python_runs_a_pool [Has(PrivateTmp)];
    a_workspace_can_lie_anywhere [];
    root_works_in_another_users_checkout [Root, MappedUsers];
    calls_run_side_by_side [];
}

fn files_stay_the_callers(fixture: &mut TestEnvironment) {
    let name = fixture.works(
        "mkdir -p a/b; echo text > a/b/file; ln a/b/file twin; mv a/b/file a; chmod 700 twin; touch -t 200101010000 twin
         tar --owner=4321 -cf $TMPDIR/a.tar a; rm -r a; tar -xf $TMPDIR/a.tar; truncate -s 2 twin; id -un",
    );
    fixture.on_host(&format!("test -O twin -a -O a/file -a -x twin; test $(cat twin) = te; test $(id -un) = {name}"));
}

fn devices_and_proc_work(fixture: &mut TestEnvironment) {
    let seen = fixture.works(
        "head -c 3 /dev/zero /dev/urandom /dev/random > /dev/null; ! echo 2> /dev/null > /dev/full
         echo one | cat /dev/stdin; echo two > /dev/stdout; echo three > /dev/stderr; echo four | cat /dev/fd/0
         test $(nproc) -gt 0; grep -q MemTotal /proc/meminfo; ps -o comm= -p $$",
    );
    assert_eq!(seen, "one\ntwo\nthree\nfour\nsh\n");
}

fn installed_packages_are_known(fixture: &mut TestEnvironment) {
    fixture.works(
        "if command -v dpkg; then dpkg -s dpkg; elif command -v rpm; then rpm -q rpm; else pacman -Q pacman; fi",
    );
}

fn git_commits_and_merges(fixture: &mut TestEnvironment) {
    fixture.on_host("git init -q -b trunk; git commit -q --allow-empty -m first");
    fixture.works(
        "git checkout -qb side; echo text > file; git add file; git commit -qm second; git checkout -q trunk
         git merge -q --no-ff -m third side; git tag done; git gc -q",
    );
    fixture.on_host("test $(git rev-list --count done) = 3; git log -1 --format=%an | grep Tester");
}

fn git_works_in_a_linked_worktree(fixture: &mut TestEnvironment) {
    fixture.on_host("git init -q; git commit -q --allow-empty -m first; git worktree add -q $ROOT/side; touch private");
    let main = std::mem::replace(&mut fixture.workspace, fixture.root.join("side"));
    fixture.works("git commit -q --allow-empty -m second; ! cat $REAL_HOME/project/private");
    fixture.run("echo planted > $REAL_HOME/project/.git/hooks/post-commit");
    fixture.workspace = main;
    fixture.on_host("test $(git rev-list --count side) = 2; test ! -e .git/hooks/post-commit");
}

fn git_keeps_a_worktree_that_lies_outside(fixture: &mut TestEnvironment) {
    fixture.on_host("git init -q; git commit -q --allow-empty -m first; git worktree add -q $ROOT/side");
    fixture.run("git worktree prune");
    fixture.works("git gc -q");
    fixture.on_host("git -C $ROOT/side commit -q --allow-empty -m second");
}

fn c_is_compiled_and_run(fixture: &mut TestEnvironment) {
    assert_eq!(fixture.run("echo 'int main(void) { return 42; }' | cc -x c - && ./a.out").code, Some(42));
}

fn python_runs_threads_and_children(fixture: &mut TestEnvironment) {
    let code = "import subprocess, tempfile, threading
with tempfile.TemporaryDirectory() as directory:
    thread = threading.Thread(target=subprocess.run, args=[['echo', 'child']], kwargs={'cwd': directory})
    thread.start(), thread.join()";
    assert_eq!(fixture.works(&python(code)), "child\n");
}

fn python_runs_a_pool(fixture: &mut TestEnvironment) {
    let code = "import multiprocessing\nwith multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(len, ['a', 'bc']))";
    assert_eq!(fixture.works(&python(code)), "[1, 2]\n");
}

fn a_workspace_can_lie_anywhere(fixture: &mut TestEnvironment) {
    let in_tmp = fixture.scratch_in("/tmp") + "/in/tmp";
    let odd = fixture.root.join("home/.config/a b,c:d=e \"f\" é");
    for workspace in [in_tmp.into(), odd] {
        assert_eq!(fixture.execute(&["mkdir", "-p", workspace.to_str().unwrap()]).code, Some(0));
        fixture.workspace = workspace;
        let directory = fixture.works("touch file; mkdir -p ~/.config/tool; pwd");
        assert_eq!(directory.trim_end(), fixture.workspace.to_str().unwrap());
        assert!(fixture.in_workspace("file").exists());
    }
    assert_eq!(fixture.execute(&fixture.prx(&["clean"])).code, Some(0));
}

fn root_works_in_another_users_checkout(fixture: &mut TestEnvironment) {
    fixture.on_host(&format!("echo old > file; chown -R {} .", User::ordinary().id()));
    fixture.works("echo new >> file; mkdir built; ! cat $OUTSIDE/secret");
    fixture.on_host("grep new file; test -d built");
}

fn calls_run_side_by_side(fixture: &mut TestEnvironment) {
    // Each waits for all the others, so all four sandboxes exist at once.
    let script = "mktemp call.XXXXXX; until test $(ls call.* | wc -l) = 4; do sleep 0.1; done";
    let calls: Vec<_> = (0..4).map(|_| fixture.start(&[], script)).collect();
    calls.into_iter().for_each(|call| assert_eq!(fixture.finish(call).code, Some(0)));
}
