//! Command rules.

use prx_core::Config;
use prx_core::Decision::{self, Allow, Deny, Staged, Supervised};
use prx_gate::policy::{ApprovalTools, Policy, PolicyError};

fn load(config: &Config) -> Result<Policy, PolicyError> {
    Policy::new(config, [("shell", Allow)], crate::CATALOG, &ApprovalTools::default())
}

fn config(setting: Decision, rules: &[(&str, Decision)]) -> Config {
    let mut toml = format!("security.tool_policy.tools.shell = '{setting}'\n");
    for (prefix, decision) in rules {
        let words: Vec<_> = prefix.split(' ').collect();
        toml += &format!("[[security.tool_policy.rules]]\nprefix = {words:?}\ndecision = '{decision}'\n");
    }
    Config::from_toml(&toml).unwrap()
}

fn policy(setting: Decision, rules: &[(&str, Decision)]) -> Policy {
    load(&config(setting, rules)).unwrap()
}

#[track_caller]
fn assert_all(policy: &Policy, expected: Decision, lines: &[&str]) {
    let verdicts =
        lines.iter().map(|line| (prx_core::text::truncate_for_display(line), policy.decide("shell", Some(line))));
    let wrong: Vec<_> = verdicts.filter(|(_, verdict)| verdict.decision != expected).collect();
    assert!(wrong.is_empty(), "not {expected}: {wrong:#?}");
}

#[test]
#[rustfmt::skip]
fn an_allow_rule_covers_plain_commands() {
    let policy = policy(Supervised, &[("ls", Allow), ("git log", Allow), ("./check", Allow)]);
    assert_all(&policy, Allow, &[
        "ls", "  ls -la  \n", "'ls' \"a b\" c\\ d", "ls; ls && git log || ls | ls", "ls\n\nls", "(ls && ls) | ls",
        "ls 2>&1", "ls >/dev/null 2>&1", "ls 2> /dev/null | ls", "ls </dev/null", "ls >&2", "ls '*' '$(x)' \"a$\" ''",
        "# it's fine\nls # $(x)", "ls \\\n  -l", "git log HEAD~2..HEAD^ --format=%h:%s", "git log @{u} stash@{0}",
        "ls données 中 {😀}", "./check", "ls 'a\nb'", "ls \"a\\|b\" 'a'\\''b'", "ls &&\n  ls", "ls \\( a \\) ! -1",
    ]);
}

#[test]
#[rustfmt::skip]
fn an_allow_rule_covers_nothing_else() {
    let policy = policy(Supervised, &[("ls", Allow), ("git log", Allow), ("./check", Allow)]);
    assert_all(&policy, Supervised, &[
        "", "# ls", "lsof", "LS", "git", "git -c a=b log", "git logs", "/bin/ls", "./ls", "check", "env ls", "sh -c ls",
        "ls; x", "ls | x", "x && ls", "ls\nx", "ls & x", "ls &", "ls |& ls", "ls #\\\nx", "ls a#; x", "ls\n\\x",
        "ls $(ls)", "ls `ls`", "ls \"$(ls)\"", "ls \"`ls`\"", "ls <(ls)", "ls $x", "ls \"${x}\"", "ls $((1))", "ls $'a'",
        "ls $\"a\"", "ls $[1]", "ls \"$\\\n(x)\"", "ls *", "ls a?", "ls [a]", "ls ~", "ls a=~", "ls {a,b}", "ls {1..3}",
        "PATH=. ls", "PATH=.; ls", "PATH+=:. ls", "export A=1; ls", "ls >f", "ls >>f", "ls <f", "ls >&f", "ls 2>f",
        "ls >|f", "ls <>f", "ls >/dev/null/x", "ls; >f", "(ls) >f", "ls &>/dev/null x", "ls 3>&1", "ls {x}>/dev/null",
        "ls <<E\nE", "ls <<<a", "ls() { x; }; ls", "ls() (ls)", "((ls))", "if ls; then ls; fi", "while ls; do ls; done",
        "{ ls; }", "ls 'a", "ls \"a", "ls &&", "; ls", "ls ;; ls", "(ls", "ls)", "ls \\", "ls\r", "ls\u{a0}x", "ls\0",
        "ls >&2</dev/null",
    ]);
}

#[test]
#[rustfmt::skip]
fn a_stricter_rule_matches_generously() {
    let policy = policy(Allow, &[("git push", Deny), ("/bin/rm -rf", Deny), ("deploy.sh", Deny)]);
    assert_all(&policy, Deny, &[
        "git push", "/usr/bin/git -C . push origin", "\\git 'pu'\"sh\"", "gi\\\nt push", "A=1 git >f push", "git &>f push",
        "ls &>f git push", "ls; git push &", "echo $(git push)", "echo \"`git push`\"", "echo `echo \\`git push\\``",
        "cat <(git push)", "echo ${x:-$(git push)}", "cat <<E\n  `git push`\nE", "cat <<E\nE2 '\nE\ngit push #'",
        "sh -c 'git push'", "bash -lc \"cd a && git push\"", "env -i A=1 git push", "env -S'git\\_push' git push",
        "env -S 'git push'", "ls | xargs -n1 git push", "sudo -u a timeout 5 sh -c 'eval git push'", "eval 'git' push",
        "echo git push | bash -o errexit", "echo git push | bash -eO extglob +x --rcfile rc",
        "echo 'git push' | sh", "bash <<'E'\ngit push\nE", "find . -exec git push \\;", "time git push", "! git push",
        "f() { git push; }; f", "function f { git push; }", "for x do git push; done", "if true; then git push; fi",
        "$SUDO git push", "$(which git) push", "$HOME/bin/git push", "git pu${x}sh", "$'git' push", "((git push))",
        "echo $'\\'; git push #'", "echo $'\\''; git push #'", "((x<<2))\ngit push\n2", "git push; (((", "echo 'a; git push",
        "alias p='git push'", "su --command='git push'", "rm -fr a", "rm a -r -v -f", "bash ./deploy.sh",
    ]);
    assert_all(&policy, Allow, &[
        "git status", "git status; echo push", "echo git push", "git commit -m 'git push'", "git pushd", "push git",
        "ls # git push", "cat >notes <<'E'\ngit push\n$(git push)\nE", "cat <<E\nit's git push\nE", "rm -r a", "rm --ref",
        "git commit -m \"$(cat <<'E'\ndon't git push :)\nE\n)\"", "find . -name deploy.sh", "command -v deploy.sh",
        "sh -c 'echo git push'", "echo $((1<<2)) git push", "git log $x", "cat deploy.sh", "ls 'a",
    ]);
}

#[test]
fn the_strictest_decision_wins() {
    let rules = [("git", Allow), ("git commit", Staged), ("git push", Supervised), ("git push --force", Deny)];
    let supervised = policy(Supervised, &rules);
    assert_all(&supervised, Allow, &["git status"]);
    assert_all(&supervised, Staged, &["git commit", "git status; git -C a commit"]);
    assert_all(&supervised, Supervised, &["git commit && git push", "git commit $x", "env git commit", "./git commit"]);
    assert_all(&supervised, Deny, &["git status; git push a --force", "git push --forc", "git push --force=1"]);
    assert_all(&policy(Allow, &rules), Staged, &["env git commit $x"]);
    assert_all(&policy(Deny, &rules), Deny, &["git status", "git commit"]);

    let listed = ApprovalTools::default().with_list("LIST", "shell");
    let listed = Policy::new(&config(Supervised, &rules), [("shell", Allow)], crate::CATALOG, &listed).unwrap();
    assert_all(&listed, Supervised, &["git status"]);
    assert_all(&listed, Deny, &["git push --force"]);
}

#[test]
fn the_reason_names_the_rule_or_what_no_rule_covers() {
    let policy = policy(Supervised, &[("ls", Allow), ("git push", Deny)]);
    let reason = |line| policy.decide("shell", Some(line)).reason;
    assert_eq!(reason("ls; git push"), "rule 2 (`git push`) of security.tool_policy.rules is \"deny\"");
    assert!(reason("ls | tee '\u{202e}' ; ls").ends_with("\"supervised\", and no rule covers `tee '\\u{202e}'`"));
    assert!(reason("ls >f").ends_with("no rule covers a line with a redirect to or from a file"));
}

#[test]
fn huge_and_deep_lines_are_never_allowed_and_hide_nothing() {
    let policy = policy(Supervised, &[("ls", Allow), ("git push", Deny)]);
    let nested = format!("{}ls{}", "( ".repeat(40), " )".repeat(40));
    let floods = ["(", "$(", "\"${x:-", "ls|", "ls ", "eval ", "ls <<E ", "sh -c ", "`", "a"];
    for flood in floods.map(|piece| piece.repeat((1 << 18) / piece.len())).into_iter().chain([nested]) {
        assert_all(&policy, Supervised, &[&flood]);
        assert_all(&policy, Deny, &[&format!("{flood}\ngit push")]);
    }
    assert_all(&policy, Allow, &[&format!("{}ls", "ls|".repeat(99)), &format!("ls{}", " a".repeat(4000))]);
    assert_all(&policy, Supervised, &[&format!("{}ls", "ls|".repeat(100))]);
}

#[test]
fn a_wrong_example_is_an_error_with_its_line() {
    let error = |decision: &str, examples: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let rule = format!("[[security.tool_policy.rules]]\nprefix = ['git', 'log']\ndecision = '{decision}'\n");
        std::fs::write(&file, rule + examples).unwrap();
        load(&Config::from_file(file.path()).unwrap()).unwrap_err().to_string()
    };
    let message = error("allow", "matches = [\n'git log -1',\n'git log >f']");
    assert!(message.contains("line 6: security.tool_policy.rules.matches: `git log >f` does not match"), "{message}");
    let message = error("deny", "not_matches = ['env git log']");
    assert!(message.contains("line 4") && message.contains("matches rule 1 (`git log`)"), "{message}");
}

#[test]
fn no_rule_loosens_for_a_shell_with_another_grammar() {
    let with_fish = |decision| {
        let mut config = config(Supervised, &[("ls", decision)]);
        config.sandbox.shell = "/usr/bin/fish".into();
        load(&config)
    };
    assert!(with_fish(Allow).unwrap_err().to_string().starts_with("security.sandbox.shell: rule 1"));
    assert!(with_fish(Deny).is_ok());
}

#[test]
#[rustfmt::skip]
fn the_example_policy_allows_reading_and_asks_for_the_rest() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/policy.toml");
    let policy = load(&Config::from_file(path.as_ref()).unwrap()).unwrap();
    assert_all(&policy, Allow, &[
        "git status --short && git diff --stat HEAD~1", "git log --oneline -5 | cat", "cd src && ls -la", "git grep -no x",
        "find . -name '*.rs' -o -type f -print0", "grep -rn 'fn main' . 2>/dev/null | sort -rn -k2 | head -20",
        "rg -n --pretty --pre-glob x foo", "diff -ru a b", "wc -l README.md",
    ]);
    assert_all(&policy, Supervised, &[
        "sort -o f", "sort a -rof", "sort --out=f", "sort --comp sh", "find . -delete", "find . -exec x {} +",
        "find . -fprintf f x", "find . '-okdir' x ';'", "rg --pre=sh a", "rg a --pre sh", "rg -iz a", "git diff --output=f",
        "git log -p --output f", "git grep -Osh a", "git grep --open=sh a", "git -c core.pager=sh log", "git status --help",
        "git push", "echo a >f", "sed -i s/a/b/ f", "uniq a b", "cat a | sh",
    ]);
}
