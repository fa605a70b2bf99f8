//! Seeded random lines, read by the rules and run by the real shells. Their `PATH` holds only programs that record.

use super::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use prx_core::config::RuleConfig;
use std::os::unix::fs::symlink;
use std::process::{self, Stdio};
use std::{env, fs};

/// Each shell, and the name that it is started under.
const SHELLS: [(&str, &str); 3] = [("dash", "sh"), ("bash", "sh"), ("bash", "bash")];

#[rustfmt::skip]
const PLAIN_PIECES: &[&str] = &[
    " ", " ", " ", " ", " ", "ok ", "ok", "bad", "a", "-x", "1", "2", "10", "=", ":", ",", "..", "é", "\u{a0}", "\u{2028}",
    "; ok ", " && ok ", "|ok ", "||ok ", "\nok ", ";", "\n", "\t", "#", " #", "\\", "\\\n", "\\ ", "'", "\"", "''", "\"\"",
    "'a b'", "\"a$\"", "\"\\a\\\"\"", "{", "}", "(", ")", "(ok)", "!", "%", "^", "@", "]", "~", "==", "=~", ">", "<",
    ">&", "2>&1", ">&2", ">/dev/null ", " 2>/dev/null ", "</dev/null ", "&", "|", "$", "`", "*", "\r",
];

#[rustfmt::skip]
const HIDING_PIECES: &[&str] = &[
    " ", " ", "ok ", "ok ", "bad", "bad ", " bad ", ";bad ", "\nbad\n", ";", "\n", "|", "&&", "&", "'", "\"", "`", "\\", "\\\n",
    "\\`", "$(", "$(bad)", "`bad`", ")", "(", "((", "))", "$((", "${x:-", "${x#", "}", "{ ", "; }", "$x", "$'", "$\"", "$", "#",
    "<<E\n", "<<'E'\n", "<<-E ", "\nE\n", "\n\tE\n", "E", "<<<", "<(", ">f ", "2>", "&>f ", ">&2 ", "x=", "x=1 ", "! ", "[[ ",
    " ]]", "case a in a)", ";;esac", "if ", ";then ", ";fi", "eval ", "sh -c ", "command ", "time ",
];

/// Forms that run the command in place of `@`. `%` is that command in single quotes.
#[rustfmt::skip]
const WRAPPINGS: &[&str] = &[
    "ok; @", "ok | @", "ok &&\n@", "( @\n)", "{ @\n}", "ok $( @\n)", "ok \"a $( @\n)\"", "x=$( @\n)", "ok ${x:-$( @\n)}",
    "ok \"${x:-\"$( @\n)\"}\"", "ok $((1<<2$( @\n)))", "if ok; then @\nfi", "for x in 1; do @\ndone", "ok >\"f$( @\n)\"",
    "case a in a) @\n;; esac", "ok \"$(case a in a) @\n;; esac)\"", "ok <<A\nit's\nAB\nA\n@", "ok <<'B' <<C\n$(\nB\n\"\nC\n@",
    "ok # it's\n@", "sh -c %", "env x=1 sh -ec %", "eval %", "echo % | sh", "echo 1 | xargs sh -c %", "trap % EXIT",
];

struct Stage(tempfile::TempDir);

struct Run {
    commands: Vec<Vec<String>>,
    stderr: String,
    files: usize,
}

impl Stage {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let bin = root.path().join("bin");
        fs::create_dir(&bin).unwrap();
        // Another process writes it: a thread that forked while we held it open would make it "busy".
        let recorder = "#!/bin/sh\nw=${0##*/}; for a do w=\"$w\x1f$a\"; done; printf '%s\x1e' \"$w\" >>\"$LOG\"\n";
        let mut writer = process::Command::new("sh");
        writer.args(["-c", "printf %s \"$0\" >ok && chmod +x ok && ln -s ok bad", recorder]).current_dir(&bin);
        assert!(writer.status().unwrap().success());
        for program in ["sh", "env", "xargs"] {
            symlink(installed(program), bin.join(program)).unwrap();
        }
        Self(root)
    }

    fn run(&self, (shell, name): (&str, &str), line: &str) -> Run {
        let work = tempfile::tempdir_in(&self.0).unwrap();
        let log = tempfile::NamedTempFile::new_in(&self.0).unwrap();
        fs::write(work.path().join("file"), "").unwrap();
        let mut command = process::Command::new(installed(shell));
        std::os::unix::process::CommandExt::arg0(&mut command, name);
        command.args(["-c", "--", line]).current_dir(&work).stdin(Stdio::null()).env_clear();
        command.env("PATH", self.0.path().join("bin")).env("HOME", work.path()).env("LOG", log.path());
        let output = command.env("LANG", "C.UTF-8").output().unwrap();
        let log = String::from_utf8_lossy(&fs::read(log).unwrap()).into_owned();
        Run {
            commands: log.split_terminator('\x1e').map(|it| it.split('\x1f').map(String::from).collect()).collect(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            files: fs::read_dir(&work).unwrap().count(),
        }
    }
}

fn installed(program: &str) -> std::path::PathBuf {
    let found = env::split_paths(&env::var_os("PATH").unwrap()).map(|dir| dir.join(program)).find(|it| it.exists());
    found.unwrap_or_else(|| panic!("this test needs {program}"))
}

fn rule(program: &str, decision: Decision) -> Rule {
    Rule::new(1, &RuleConfig { prefix: vec![program.into()], decision, matches: vec![], not_matches: vec![] })
}

/// Lines from `strategy`. None defines a function, which could call itself without end.
fn lines(strategy: impl Strategy<Value = String>) -> impl Iterator<Item = String> {
    let mut runner = TestRunner::new(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() });
    std::iter::repeat_with(move || strategy.new_tree(&mut runner).unwrap().current())
        .filter(|line| !line.replace([' ', '\t', '\n', '\\', '\'', '"'], "").contains("()"))
}

fn soup(pieces: &'static [&str]) -> impl Strategy<Value = String> {
    proptest::collection::vec(select(pieces), 1..10).prop_map(|pieces| pieces.concat())
}

fn scaled(count: usize) -> usize {
    if env::var("PRX_TEST_SCALE").is_ok_and(|scale| scale == "full") { count * 40 } else { count }
}

#[test]
fn an_allowed_line_runs_only_the_words_that_the_rule_saw() {
    let (stage, rules) = (Stage::new(), [rule("ok", Decision::Allow)]);
    let candidates = lines(soup(PLAIN_PIECES).prop_map(|rest| format!("ok {rest}")));
    for line in candidates.filter(|line| covering(&rules, line).is_ok()).take(scaled(200)) {
        let seen: Vec<_> = scan_commands(&line, Dialect::Posix).commands.into_iter().map(|it| it.words).collect();
        for shell in SHELLS {
            let run = stage.run(shell, &line);
            assert_eq!((run.stderr.as_str(), run.files), ("", 1), "{shell:?} {line:?}");
            assert!(run.commands.iter().all(|it| seen.contains(it)), "{shell:?} {line:?} ran {:?}", run.commands);
            assert!(line.contains("||") || run.commands.len() == seen.len(), "{shell:?} {line:?}");
        }
    }
}

#[test]
fn a_line_that_escapes_a_stricter_rule_does_not_run_its_program() {
    let (stage, bad) = (Stage::new(), rule("bad", Decision::Deny));
    let candidates = lines(soup(HIDING_PIECES)).filter(|line| line.contains("bad"));
    for line in candidates.filter(|line| !Reach::of(line).matcher()(&bad)).take(scaled(300)) {
        // A name that only an expansion's value gives is beyond any rule.
        if line.contains("${x:-") || line.contains("x=bad") {
            continue;
        }
        for shell in SHELLS {
            assert!(stage.run(shell, &line).commands.iter().all(|words| words[0] != "bad"), "{shell:?} {line:?}");
        }
    }
}

#[test]
fn a_stricter_rule_sees_through_nested_forms() {
    let (stage, bad) = (Stage::new(), rule("bad", Decision::Deny));
    let wrap = |inner: String, form: &str| match form.split_once('%') {
        Some((before, after)) => format!("{before}'{}'{after}", inner.replace('\'', r"'\''")),
        None => form.replace('@', &inner),
    };
    let spellings = select(&["bad", "b'a'\"d\" x", "\\bad", "../bin/bad", "b\\\nad", "x=1 >f bad", "ok `bad`"][..]);
    let forms = proptest::collection::vec(select(WRAPPINGS), 0..4);
    let nested = (spellings, forms).prop_map(move |(core, forms)| forms.into_iter().fold(core.to_owned(), wrap));
    let mut really_ran = 0;
    for line in lines(nested).take(scaled(100)) {
        assert!(Reach::of(&line).matcher()(&bad), "{line:?}");
        really_ran += usize::from(stage.run(SHELLS[0], &line).commands.iter().any(|words| words[0] == "bad"));
    }
    assert!(really_ran > scaled(80), "{really_ran}");
}
