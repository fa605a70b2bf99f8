//! Finds the workspace scripts that a command line names, so that an approval can be bound to their content.
//!
//! The search errs toward too many files, which only asks the reviewer again.
//! Plain data files are left out all the same,
//! or a command that writes one could never run twice on one `approve --for`.

use prx_core::executor::SimpleCommand;
use prx_core::plan::{Access, Plan, is_within};
use rustix::fs::{Mode, OFlags};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Programs that run the first file that they are given. A version at the end of the name is ignored.
const INTERPRETERS: &str = ". source sh bash dash zsh ksh fish python pypy node nodejs deno bun tsx ts-node ruby perl \
    php lua luajit Rscript julia java awk gawk tclsh expect pwsh make gmake";
/// Files with these extensions are scripts wherever they stand in the line.
const EXTENSIONS: &str = "sh bash zsh py js mjs cjs ts mts rb pl php lua awk ps1 mk sql";
/// Programs that run a file of a fixed name.
const RUNNERS: [(&str, &str); 3] = [
    ("make gmake", "GNUmakefile makefile Makefile"),
    ("npm npx yarn pnpm bun", "package.json"),
    ("just", "justfile Justfile .justfile"),
];
/// Words whose operand is a working directory.
const DIRECTORY_PREFIXES: &str = "cd pushd -C --prefix --directory";
/// How many working directories are searched.
const MAX_DIRECTORIES: usize = 32;
/// A larger file is known by its inode and change time instead of its content.
const MAX_HASHED_BYTES: u64 = 64 << 20;

/// For each script, by the path that names it, a text that changes when the script does.
pub(crate) fn compute_digests(commands: &[SimpleCommand], cwd: &Path, plan: &Plan) -> BTreeMap<String, String> {
    let mut search = ScriptSearch { plan, visited: BTreeSet::new(), digests: BTreeMap::new() };
    // Each directory has a search of its own, so that a file in one cannot hide an interpreter's script in another.
    for directory in list_working_directories(commands, cwd) {
        for command in commands {
            search.search_command(command, &directory, directory == cwd);
        }
    }
    search.digests
}

/// Every directory that the shell may be in. Loops and functions make the order of commands unreliable.
fn list_working_directories(commands: &[SimpleCommand], cwd: &Path) -> Vec<PathBuf> {
    let mut directories = vec![cwd.to_owned()];
    let word_pairs = commands.iter().flat_map(|command| command.words.array_windows());
    for [_, operand] in word_pairs.filter(|[prefix, _]| is_listed(DIRECTORY_PREFIXES, prefix)) {
        for index in 0..directories.len() {
            if directories.len() < MAX_DIRECTORIES
                && let Ok(next) = directories[index].join(operand).canonicalize()
                && !directories.contains(&next)
            {
                directories.push(next);
            }
        }
    }
    directories
}

struct ScriptSearch<'a> {
    plan: &'a Plan,
    visited: BTreeSet<PathBuf>,
    digests: BTreeMap<String, String>,
}

impl ScriptSearch<'_> {
    fn search_command(&mut self, SimpleCommand { words, piped_to }: &SimpleCommand, directory: &Path, is_cwd: bool) {
        // `cat x | sh` runs x.
        let is_piped_to_interpreter = piped_to.as_deref().is_some_and(is_interpreter);
        // A word before the command's last change of directory need not name a file of the new directory.
        let change_index = words.iter().rposition(|word| !is_cwd && has_directory_prefix(word)).unwrap_or(0);
        let mut follows_interpreter = false;
        for (index, word) in words.iter().enumerate() {
            let previous_word = index.checked_sub(1).map_or("", |index| &words[index]);
            if previous_word == "-m" {
                let module = word.replace('.', "/");
                self.record_file(directory, &format!("{module}.py"), true);
                self.record_file(directory, &format!("{module}/__main__.py"), true);
            }
            // An apparent operand can be the script: `-m` and `-C` take none in `sh`, and an expansion leaves no word.
            let may_be_operand = previous_word == "-m" || is_listed(DIRECTORY_PREFIXES, previous_word);
            if self.record_file(directory, word, follows_interpreter || is_piped_to_interpreter) {
                follows_interpreter &= may_be_operand || index < change_index;
            } else if let Some((_, value)) = word.split_once('=') {
                self.record_file(directory, value, false);
            }
            follows_interpreter |= is_interpreter(word) && (word != "." || index == 0);
        }
        for (programs, files) in RUNNERS {
            if words.iter().any(|word| is_listed(programs, get_base_name(word))) {
                for file in files.split(' ') {
                    self.record_file(directory, file, true);
                }
            }
        }
    }

    /// Records the file that `word` names, if it `is_run` or looks like a script. Returns whether the file exists.
    fn record_file(&mut self, directory: &Path, word: &str, is_run: bool) -> bool {
        let word = ["$PWD/", "${PWD}/"].iter().find_map(|prefix| word.strip_prefix(prefix)).unwrap_or(word);
        let named: PathBuf = directory.join(word).components().collect();
        let Some(metadata) = named.metadata().ok().filter(|metadata| metadata.is_file()) else { return false };
        let has_extension = word.rsplit_once('.').is_some_and(|(_, extension)| is_listed(EXTENSIONS, extension));
        let is_script = is_run || has_extension || metadata.mode() & 0o111 != 0;
        if is_script && self.visited.insert(named.clone()) {
            self.digests.extend(describe_script(&named, self.plan));
        }
        true
    }
}

/// The entry of a script that lies in the workspace, or is named through it.
fn describe_script(named: &Path, plan: &Plan) -> Option<(String, String)> {
    let real = named.canonicalize().ok()?;
    let name = named.strip_prefix(&plan.workspace).or(real.strip_prefix(&plan.workspace)).ok()?;
    let digest = if !is_within(&real, &plan.workspace) {
        format!("leads to {}", real.display())
    } else if matches!(plan.access(&real), Access::Hidden(_)) {
        return None;
    } else {
        compute_digest(&real).unwrap_or_else(|error| format!("unreadable: {error}"))
    };
    Some((name.to_string_lossy().into_owned(), digest))
}

fn compute_digest(path: &Path) -> io::Result<String> {
    let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if metadata.len() > MAX_HASHED_BYTES {
        return Ok(format!("inode {}, changed at {}.{:09}", metadata.ino(), metadata.ctime(), metadata.ctime_nsec()));
    }
    let (mut file, mut hasher, mut buffer) = (file.take(MAX_HASHED_BYTES + 1), Sha256::new(), vec![0; 64 << 10]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hasher.finalize().iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}")))
}

/// Whether `word` is one of [`DIRECTORY_PREFIXES`], or a command line with one.
fn has_directory_prefix(word: &str) -> bool {
    word.split(|character: char| !character.is_alphanumeric() && !"-_./".contains(character))
        .any(|part| is_listed(DIRECTORY_PREFIXES, part))
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn get_base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

fn is_interpreter(word: &str) -> bool {
    word == "."
        || is_listed(INTERPRETERS, get_base_name(word).trim_end_matches(|end: char| end.is_ascii_digit() || end == '.'))
}
