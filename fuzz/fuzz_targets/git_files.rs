//! The parsers of a git configuration, an index and a pointer file take any bytes. A configuration's settings read
//! back as they were written, and a merge of its harmless keys is harmless.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| prx_workspace::protected::fuzz_git_parsers(input));
