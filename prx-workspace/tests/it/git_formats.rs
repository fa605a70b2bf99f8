//! prx must read configuration files and indexes as git does. Git itself is the oracle.

use crate::support::{Scene, seeded};
use proptest::prelude::*;
use proptest::sample::Index;
use prx_workspace::protected::fuzz_git_parsers;
use std::collections::BTreeSet;
use std::fs;

/// Pieces that are likely to make two parsers disagree.
fn configuration() -> impl Strategy<Value = String> {
    let pieces = [
        "\n[user]\n",
        "\n[core]\n",
        "[CORE]",
        "[user]",
        "[core \"\"]",
        "[user.x]",
        "[user \"x\\\"]\"]",
        "\nname = x",
        "\nname = x",
        "pager = x",
        "\npager = x",
        "\n",
        "\r\n",
        "\r",
        " ",
        "\t",
        "\x0b",
        "\x0c",
        "\\",
        "\\\n",
        "\\\r\n",
        "\"",
        "#",
        ";",
        "\u{feff}",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..9).prop_map(|pieces| pieces.concat())
}

#[test]
fn no_spelling_gets_a_weighty_key_past_the_check() {
    let scene = Scene::new("git init -q");
    let path = scene.workspace.join(".git/config");
    proptest!(seeded(300), |(text in configuration())| {
        let text = format!("[user]\nname = x{text}");
        fs::write(&path, "").unwrap();
        let watch = scene.watch(false);
        fs::write(&path, &text).unwrap();
        let keys = || scene.user("cd /; git config -f $ROOT/workspace/.git/config --name-only -l || echo refused");
        let was_harmless = keys().lines().all(|key| key.starts_with("user."));
        let findings = watch.finish();
        prop_assert!(keys().lines().all(|key| key.starts_with("user.")), "{:?}", fs::read_to_string(&path));
        // Git versions differ on whether these two are white space.
        prop_assert!(!was_harmless || findings.is_empty() || text.contains(['\x0b', '\x0c']));
    });
}

#[test]
fn every_repository_in_an_index_is_found() {
    let layouts = prop::sample::select(vec![
        "git config index.version 2",
        "git config index.version 4",
        "git config index.threads 4; git config index.recordOffsetTable true; git config index.version 4",
        "git config index.recordEndOfIndexEntries true; git config core.untrackedCache true",
        "git config core.splitIndex true; git config splitIndex.maxPercentChange 100",
        "git config index.skipHash true",
    ]);
    let rounds =
        prop::collection::vec(prop::collection::btree_map("(a|ab|b c)/[a-e]{1,2}", any::<bool>(), 1..12), 1..4);
    proptest!(seeded(24), |(layout in layouts, is_sha256: bool, rounds in rounds)| {
        let (format, digits) = if is_sha256 { ("sha256", 64) } else { ("sha1", 40) };
        let scene = Scene::new(&format!("git init -q --object-format={format}; {layout}"));
        for entries in &rounds {
            let mut lines = String::new();
            for (path, is_gitlink) in entries {
                lines += &format!("{} {}\t{path}\n", if *is_gitlink { 160_000 } else { 100_644 }, "1".repeat(digits));
                fs::create_dir_all(scene.workspace.join(path).join(".git/hooks")).unwrap();
            }
            scene.quiet_call(true, &format!("printf '{lines}' | git update-index --index-info"));
        }
        let listed = scene.user("git ls-files -s | grep ^16 | cut -f2");
        let expected: BTreeSet<_> = listed.lines().map(|path| scene.workspace.join(path).join(".git/hooks")).collect();
        let own = scene.workspace.join(".git");
        let found: BTreeSet<_> = scene.survey().read_only().iter().filter(|it| !it.starts_with(&own)).cloned().collect();
        // Of a split index, the entries that are overridden count too.
        let agrees = if layout.contains("split") { found.is_superset(&expected) } else { found == expected };
        prop_assert!(agrees, "{:?} {:?}", found, expected);
    });
}

#[test]
fn the_parsers_keep_their_properties_on_any_configuration() {
    proptest!(seeded(300), |(text in configuration(), suffix in prop::collection::vec(any::<u8>(), 0..4))| {
        fuzz_git_parsers(&[text.as_bytes(), &suffix].concat());
    });
}

#[test]
fn the_parsers_keep_their_properties_on_damaged_git_files() {
    let scene = Scene::new(
        r#"git init -q; mkdir d; touch d/a d/b d/c; git add d
        git update-index --add --cacheinfo 160000,1111111111111111111111111111111111111111,inner
        mkdir ../seeds; cp .git/config .git/index ../seeds; echo 'gitdir: ../a' > ../seeds/pointer
        git -c index.threads=2 -c index.recordOffsetTable=true update-index --index-version 4; cp .git/index ../seeds/v4
        git update-index --split-index; git update-index --chmod=+x d/a; cp .git/index ../seeds/split"#,
    );
    let seeds = ["config", "index", "pointer", "v4", "split"]
        .map(|name| fs::read(scene.root.join("seeds").join(name)).unwrap());
    let edits = prop::collection::vec((any::<Index>(), any::<u8>()), 0..4);
    let lengths = prop::option::weighted(0.2, any::<Index>());
    proptest!(seeded(1000), |(seed in 0..seeds.len(), edits in edits, length in lengths)| {
        let mut input = seeds[seed].clone();
        for (index, byte) in edits {
            *index.get_mut(&mut input) = byte;
        }
        input.truncate(length.map_or(input.len(), |length| length.index(input.len())));
        fuzz_git_parsers(&input);
    });
}
