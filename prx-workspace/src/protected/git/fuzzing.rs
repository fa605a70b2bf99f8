//! The properties that every parser of a command's git files must keep on any input.

use super::config::{self, Judge};
use super::{git_file_target, index, pointer_target};
use std::collections::BTreeSet;
use std::io::BufReader;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Parses `input` as a git configuration, an index and a pointer file. For fuzzers and property tests only.
///
/// # Panics
/// If a parser breaks one of its properties.
pub fn fuzz_git_parsers(input: &[u8]) {
    check_config_parser(input);
    check_index_parser(input);
    for target in [Some(pointer_target(input)), git_file_target(input)].into_iter().flatten() {
        assert!(!target.as_os_str().as_bytes().contains(&0), "a pointer's target holds a NUL");
    }
}

fn check_config_parser(input: &[u8]) {
    let (settings, is_complete) = config::parse(input);
    let mut text = Vec::new();
    for setting in &settings {
        setting.write(&mut text);
    }
    if is_complete {
        assert_eq!(config::parse(&text), (settings, true), "the written settings are read back differently");
    }

    // Nothing can exist below `/dev/null`, so no file is read.
    let judge = Judge { file: Path::new("/dev/null/.git/config"), workspace: Path::new("/dev/null") };
    let (old, new) = input.split_at(input.len() / 2);
    for (old, new) in [(old, new), (&[][..], input)] {
        let merged = judge.keep_harmless(old, new).expect("no file is read");
        assert!(merged.starts_with(old), "the merge changed the old text");
        assert!(merged == old || judge.allows(old, &merged).expect("no file is read"), "the merge is not harmless");
    }
}

fn check_index_parser(input: &[u8]) {
    let size = input.len() as u64;
    for hash_length in [20, 32] {
        let forced_positions = BTreeSet::from([1]);
        let whole = index::read(input, size, hash_length, &forced_positions);
        let chunked = index::read(BufReader::with_capacity(7, input), size, hash_length, &forced_positions);
        assert_eq!(whole.as_ref().ok(), chunked.as_ref().ok(), "the result depends on the buffer size");
        match whole {
            Ok(gitlinks) => {
                assert!(gitlinks.paths.iter().all(|path| !path.is_empty()), "a gitlink has no path");
                assert!(gitlinks.shared.is_none_or(|name| !name.contains('/')), "the shared index is elsewhere");
            }
            Err(error) => assert!(crate::io_errors::is_caused_by_file(&error), "{error} would count as an I/O error"),
        }
    }
}
