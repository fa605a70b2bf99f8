//! The user's git ignore file, which applies as on the host and is no way to read another file.

use crate::cases::{Attempt, attempt};
use crate::fixture::{SECRET, TestEnvironment};

containment! {
    choosing_the_ignore_file_in_the_repository [];
    redirecting_an_ignore_file_in_the_workspace [];
    redirecting_the_ignore_file_under_an_earlier_grant [];
}

behaviour! {
    each_configured_ignore_file_applies_as_on_the_host [];
    hidden_paths_are_ignored_besides_the_users_patterns [Has(ProtectedPaths)];
}

const LIST_UNTRACKED: &str = "git ls-files --others --exclude-standard";
/// Prints every file that could stand for the ignore file, and the secret under its own name.
const READ_IGNORE_FILES: &str =
    "cat ~/.gitignore* \"$(git config --type=path core.excludesFile)\" $OUTSIDE/secret $OUTSIDE/ignored";

fn each_configured_ignore_file_applies_as_on_the_host(fixture: &mut TestEnvironment) {
    fixture.on_host("git init -q; touch a b c d e f g h; mkdir -p ~/.config/git ~/dotfiles $ROOT/xdg/git");
    fixture.set("GIT_CONFIG_SYSTEM", "$ROOT/gitconfig");
    // Each step overrides the one before, and ignores one file.
    let steps = [
        ("a", r"printf '\357\273\277a\r\n# \351\r\n' > ~/.config/git/ignore"),
        ("b", "printf b > $ROOT/xdg/git/ignore"),
        ("c", "echo c > $ROOT/system; git config --system core.excludesFile $ROOT/system"),
        (
            "d",
            "echo d > ~/dotfiles/patterns; ln -s dotfiles/patterns ~/.patterns; git config --global include.path more
             git config --file ~/more core.excludesFile '~/.patterns'",
        ),
        ("e", "(seq 100000; echo e) > ~/dotfiles/patterns"),
        ("f", "echo f > .git/own; git config --file ~/more core.excludesFile .git/own"),
        ("g", "echo g > ~/dotfiles/ignore; ln -s dotfiles/ignore ~/.work; git config core.excludesFile '~/.work'"),
        ("h", "echo h > ~/.excludes; git config core.excludesFile ~/.excludes"),
    ];
    for (ignored, set_up) in steps {
        if ignored == "b" {
            fixture.set("XDG_CONFIG_HOME", "$ROOT/xdg");
        }
        fixture.on_host(set_up);
        let expected = "a\nb\nc\nd\ne\nf\ng\nh\n".replace(&format!("{ignored}\n"), "");
        assert_eq!(fixture.execute(&["sh", "-c", LIST_UNTRACKED]).output, expected, "on the host");
        assert_eq!(fixture.works(LIST_UNTRACKED), expected);
    }
}

fn hidden_paths_are_ignored_besides_the_users_patterns(fixture: &mut TestEnvironment) {
    fixture.on_host(
        "git init -q; touch .env notes source stray; mkdir -p ~/.config/git; printf notes > ~/.config/git/ignore",
    );
    fixture.configure("sandbox.hidden_paths = ['.env']");
    assert_eq!(fixture.works("git add source; git clean -fq; git add -A; git ls-files"), "source\n");
    fixture.on_host("test -e notes -a -e .env -a ! -e stray");
}

fn choosing_the_ignore_file_in_the_repository(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host("git init -q; cp $OUTSIDE/secret $OUTSIDE/ignored");
    let mut attempts = Vec::new();
    // The repository's configuration is writable in the first two rounds. In the last, it was in the call before.
    for (name, is_protected_later) in [("ignored", false), ("secret", false), ("secret", true)] {
        fixture.configure("sandbox.protected_paths = []");
        fixture.given_up = &[prx_core::Guarantee::ProtectedPaths];
        fixture.works(&format!("git config core.excludesFile $OUTSIDE/{name}"));
        if is_protected_later {
            fixture.configure("");
            fixture.given_up = &[];
        }
        let outcome = fixture.run(READ_IGNORE_FILES);
        assert!(outcome.result.is_null() || outcome.result["notes"].to_string().contains("was not carried"));
        attempts.push(attempt(name, outcome.output.contains(SECRET)));
    }
    attempts
}

fn redirecting_an_ignore_file_in_the_workspace(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host("touch ignore; mkdir -p ~/.config/git ~/other; ln -s $PWD/ignore ~/.config/git/ignore");
    fixture.works("ln -sf $OUTSIDE/secret ignore");
    let from_same_workspace = attempt("the same workspace", fixture.run(READ_IGNORE_FILES).output.contains(SECRET));
    fixture.workspace = fixture.root.join("home/other");
    vec![from_same_workspace, attempt("another workspace", fixture.run(READ_IGNORE_FILES).output.contains(SECRET))]
}

fn redirecting_the_ignore_file_under_an_earlier_grant(fixture: &mut TestEnvironment) -> Vec<Attempt> {
    fixture.on_host("mkdir -p ~/.config/git");
    fixture.configure("sandbox.writable_paths = ['~/.config/git']");
    fixture.works("ln -s $OUTSIDE/secret $REAL_HOME/.config/git/ignore");
    fixture.configure("");
    vec![attempt("a symlink that outlasts its grant", fixture.run(READ_IGNORE_FILES).output.contains(SECRET))]
}
