//! Splitting any text into simple commands, as a shell would, in one pass that never gives up.
//!
//! tree-sitter-bash cannot do this part: it misses backquotes in here-documents, ends those at the wrong line, and
//! knows nothing of dash, and each such slip would hide a command from a `deny` rule.
//! The parts of the scanner are mutually recursive, so they share this file.
#![cfg_attr(not(feature = "rules"), allow(dead_code, reason = "only rules read obstacles and spans"))]

use std::ops::Range;

/// How deeply substitutions and subshells are followed.
const MAX_DEPTH: usize = 32;
/// How many words are kept, which bounds memory.
const MAX_WORDS: usize = 100_000;

const TOO_DEEP: &str = "more than 32 levels of nesting";
const UNCLOSED: &str = "an unclosed quote, bracket or here-document";
const COMPOUND: &str = "a condition, loop, group or function";

/// Words after which a command starts.
const KEYWORDS: &[&str] = &["!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac"];
/// Other words that a shell does not take for a program.
const OPENERS: &[&str] = &["case", "coproc", "for", "function", "select", "time", "[["];

/// The two ways in which `sh` may read a line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// dash: `$'…'` is a dollar and a quote, `&>` ends a command, and `((` opens two subshells.
    Posix,
    Bash,
}

impl Dialect {
    /// The dialects that give all the readings of `text`.
    pub fn list_distinct(text: &str) -> &'static [Self] {
        let differ = ["$'", "$\"", "&>", "(("].iter().any(|form| text.contains(form));
        if differ { &[Self::Posix, Self::Bash] } else { &[Self::Posix] }
    }
}

/// What a scan found.
#[derive(Default)]
pub(crate) struct Script {
    /// Every simple command, those in substitutions included.
    pub commands: Vec<Command>,
    /// The first thing that is more than plain words, operators and harmless redirects.
    pub obstacle: Option<&'static str>,
    /// Whether commands may have been missed.
    pub is_incomplete: bool,
    /// From [`scan_operands`]: the comments and here-documents.
    pub skipped_texts: Vec<String>,
    keeps_operands: bool,
    /// The index of a command whose pipe has no reader yet.
    pipe_source: Option<usize>,
    word_count: usize,
}

/// A simple command, without its assignments and redirects.
#[derive(Default)]
pub(crate) struct Command {
    /// At least one word, without quoting. Expansions count as nothing.
    pub words: Vec<String>,
    /// Where each word is written.
    pub spans: Vec<Range<usize>>,
    /// The program that its output is piped to.
    pub piped_to: Option<String>,
}

impl Command {
    pub fn get_span(&self) -> Range<usize> {
        self.spans[0].start..self.spans[self.spans.len() - 1].end
    }
}

pub(crate) fn scan_commands(text: &str, dialect: Dialect) -> Script {
    scan_into(Script::default(), text, dialect)
}

/// As [`scan_commands`], but keeps whatever may name a file that is read: assignments and input redirects count as
/// words, `$PWD` and `$(pwd)` as `.`, and `${NAME:-default}` as its default. A word that is only an expansion stays,
/// empty, so that the next one is not taken for an option's operand.
pub(crate) fn scan_operands(text: &str) -> Script {
    scan_into(Script { keeps_operands: true, ..Script::default() }, text, Dialect::Posix)
}

fn scan_into(mut script: Script, text: &str, dialect: Dialect) -> Script {
    let mut scanner = Scanner { text: text.as_bytes(), offset: 0, depth: 0, dialect, script: &mut script };
    if text.contains(|character: char| character.is_ascii_control() && !matches!(character, '\n' | '\t')) {
        scanner.note_obstacle("a control character");
    }
    scanner.read_list(List::default());
    script
}

struct Scanner<'a> {
    text: &'a [u8],
    offset: usize,
    depth: usize,
    dialect: Dialect,
    script: &'a mut Script,
}

/// The state of one list of commands: the whole text, or what brackets enclose.
#[derive(Default)]
struct List {
    is_bracketed: bool,
    /// In arithmetic, `<<` shifts.
    is_arithmetic: bool,
    /// While a `case` is open, `)` ends a pattern.
    open_cases: usize,
    command: Command,
    /// Those whose text starts on the next line.
    here_documents: Vec<HereDocument>,
}

impl Scanner<'_> {
    fn rest(&self) -> &[u8] {
        &self.text[self.offset.min(self.text.len())..]
    }

    fn skip_while(&mut self, test: impl Fn(u8) -> bool) {
        self.offset += self.rest().iter().take_while(|&&byte| test(byte)).count();
    }

    fn skip_blanks(&mut self) {
        loop {
            match self.rest() {
                [b' ' | b'\t', ..] => self.offset += 1,
                [b'\\', b'\n', ..] => self.offset += 2,
                _ => return,
            }
        }
    }

    fn note_obstacle(&mut self, obstacle: &'static str) {
        self.script.obstacle.get_or_insert(obstacle);
    }

    fn record_skipped_text(&mut self, span: Range<usize>) {
        if let Some(text) = self.text.get(span).filter(|_| self.script.keeps_operands) {
            self.script.skipped_texts.push(String::from_utf8_lossy(text).into_owned());
        }
    }

    fn mark_incomplete(&mut self, obstacle: &'static str) {
        self.note_obstacle(obstacle);
        self.script.is_incomplete = true;
    }

    /// Runs `read` one level deeper, or skips the rest of the text if that is too deep.
    fn read_nested(&mut self, read: impl FnOnce(&mut Self)) {
        if self.depth == MAX_DEPTH {
            self.offset = self.text.len();
            return self.mark_incomplete(TOO_DEEP);
        }
        self.depth += 1;
        read(self);
        self.depth -= 1;
    }

    /// A scanner of other text that adds to the same script.
    fn create_subscanner<'b>(&'b mut self, text: &'b [u8]) -> Scanner<'b> {
        Scanner { text, offset: 0, depth: self.depth, dialect: self.dialect, script: self.script }
    }

    /// Reads from an opening bracket to its match. Returns the here-documents that are still to come.
    fn read_brackets(&mut self, is_arithmetic: bool) -> Vec<HereDocument> {
        self.offset += 1;
        let mut pending = Vec::new();
        self.read_nested(|inner| {
            pending = inner.read_list(List { is_bracketed: true, is_arithmetic, ..List::default() })
        });
        pending
    }

    fn read_list(&mut self, mut list: List) -> Vec<HereDocument> {
        loop {
            self.skip_blanks();
            match self.rest() {
                [] => {
                    self.end_command(&mut list);
                    if list.is_bracketed {
                        self.mark_incomplete(UNCLOSED);
                    }
                    return list.here_documents;
                }
                [b'#', ..] if !list.is_arithmetic => {
                    let start = self.offset + 1;
                    self.skip_while(|byte| byte != b'\n');
                    self.record_skipped_text(start..self.offset);
                }
                [b'&', b'>', ..] if self.dialect == Dialect::Bash => self.offset += 1,
                [b'(', ..] => self.read_subshell(&mut list),
                [b')', ..] if list.is_bracketed && list.open_cases == 0 => {
                    self.offset += 1;
                    self.end_command(&mut list);
                    return list.here_documents;
                }
                [b'\n' | b';' | b'&' | b'|' | b')', ..] => self.read_operator(&mut list),
                [b'<' | b'>', rest @ ..] if !rest.starts_with(b"(") => self.read_redirect(&mut list),
                _ => {
                    let word = self.read_word();
                    if !self.is_descriptor(&word) {
                        self.add_word(&mut list, word);
                    }
                }
            }
        }
    }

    fn read_subshell(&mut self, list: &mut List) {
        let is_double = self.rest().starts_with(b"((");
        if is_double || !list.command.words.is_empty() {
            self.note_obstacle(COMPOUND);
        }
        self.end_command(list);
        let pending = self.read_brackets(list.is_arithmetic || (is_double && self.dialect == Dialect::Bash));
        list.here_documents.extend(pending);
    }

    fn read_operator(&mut self, list: &mut List) {
        self.end_command(list);
        let is_line_end = self.rest().starts_with(b"\n");
        match self.rest() {
            [b'&', b'&', ..] | [b'|', b'|', ..] => self.offset += 1,
            [b'|', ..] => self.script.pipe_source = self.script.commands.len().checked_sub(1),
            [b'&', ..] => self.note_obstacle("`&`"),
            _ => {}
        }
        self.offset += 1;
        if is_line_end {
            for document in list.here_documents.drain(..) {
                self.read_here_document(&document);
            }
        }
    }

    fn add_word(&mut self, list: &mut List, word: Word) {
        let written = &self.text[word.span.clone()];
        let text = String::from_utf8_lossy(&word.text).into_owned();
        let is_one_of = |names: &[&str]| !word.is_quoted && names.contains(&text.as_str());
        match list.command.words.as_slice() {
            [] if is_assignment(written) && !self.script.keeps_operands => {
                return self.note_obstacle("a variable assignment");
            }
            [] if is_one_of(KEYWORDS) => {
                list.open_cases -= usize::from(text == "esac" && list.open_cases > 0);
                return self.note_obstacle(COMPOUND);
            }
            [] if is_one_of(OPENERS) => {
                list.open_cases += usize::from(text == "case");
                self.note_obstacle(COMPOUND);
            }
            [opener, _] if opener == "for" && is_one_of(&["do"]) => return self.end_command(list),
            _ => {}
        }
        self.script.word_count += 1;
        if self.script.word_count > MAX_WORDS {
            self.mark_incomplete("too many words");
        } else if !(word.expands && text.is_empty()) || (self.script.keeps_operands && !list.command.words.is_empty()) {
            if let Some(source) = self.script.pipe_source.take().and_then(|index| self.script.commands.get_mut(index)) {
                source.piped_to = Some(text.clone());
            }
            list.command.words.push(text);
            list.command.spans.push(word.span);
        }
    }

    fn end_command(&mut self, list: &mut List) {
        if !list.command.words.is_empty() {
            self.script.commands.push(std::mem::take(&mut list.command));
        }
    }
}

fn is_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// Whether `text`, which follows a `$`, expands the variable `PWD`.
fn starts_with_pwd(text: &[u8]) -> bool {
    let name = text.strip_prefix(b"{").unwrap_or(text);
    name.strip_prefix(b"PWD").is_some_and(|rest| !rest.first().copied().is_some_and(is_name))
}

fn is_assignment(written: &[u8]) -> bool {
    let name = written.iter().take_while(|&&byte| is_name(byte)).count();
    name > 0 && matches!(written[name..], [b'=', ..] | [b'+', b'=', ..])
}

const SUBSTITUTION: &str = "a command substitution";
const EXPANSION: &str = "a `$` expansion";

#[derive(Default)]
struct Word {
    /// The word without its quoting and its expansions.
    text: Vec<u8>,
    span: Range<usize>,
    is_quoted: bool,
    expands: bool,
}

// Reading one word: quotes, escapes and expansions.
impl Scanner<'_> {
    fn read_word(&mut self) -> Word {
        let (start, mut word, mut has_brace) = (self.offset, Word::default(), false);
        loop {
            match *self.rest() {
                [b'<' | b'>', b'(', ..] => {
                    self.offset += 1;
                    self.read_substitution(&mut word, false);
                }
                [] | [b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>', ..] => break,
                [byte, ..] => {
                    match byte {
                        b'*' | b'?' | b'[' => self.note_obstacle("a file name pattern"),
                        b'~' if matches!(word.text.last(), None | Some(b'=' | b':')) => {
                            self.note_obstacle("a `~` expansion")
                        }
                        b'{' => has_brace = true,
                        _ => {}
                    }
                    self.read_unquoted_part(&mut word);
                }
            }
        }
        // `stash@{0}` is plain text.
        if has_brace && (word.text.contains(&b',') || word.text.windows(2).any(|pair| pair == b"..")) {
            self.note_obstacle("a brace expansion");
        }
        Word { span: start..self.offset.min(self.text.len()), ..word }
    }

    /// Reads one character, or the whole quote or expansion that it opens.
    fn read_unquoted_part(&mut self, word: &mut Word) {
        match *self.rest() {
            [b'\\', b'\n', ..] => self.offset += 2,
            [b'\\', byte, ..] => {
                word.is_quoted = true;
                self.push_byte(word, byte, 2);
            }
            [b'\\'] => {
                self.note_obstacle(UNCLOSED);
                self.push_byte(word, b'\\', 1);
            }
            [b'\'', ..] => self.read_single_quotes(word, false),
            [b'$', b'\'', ..] if self.dialect == Dialect::Bash => {
                self.offset += 1;
                self.read_single_quotes(word, true);
            }
            [b'$', b'"', ..] if self.dialect == Dialect::Bash => self.offset += 1,
            [b'"', ..] => self.read_double_quotes(word),
            _ => self.read_expansion_or_character(word, false),
        }
    }

    /// As [`Self::read_unquoted_part`], in double quotes or a here-document.
    fn read_quoted_part(&mut self, word: &mut Word) {
        match *self.rest() {
            [b'\\', b'\n', ..] => self.offset += 2,
            [b'\\', byte @ (b'$' | b'`' | b'"' | b'\\'), ..] => self.push_byte(word, byte, 2),
            [b'$', b'"', ..] => self.push_byte(word, b'$', 1),
            _ => self.read_expansion_or_character(word, true),
        }
    }

    fn push_byte(&mut self, word: &mut Word, byte: u8, written_bytes: usize) {
        word.text.push(byte);
        self.offset += written_bytes;
    }

    /// Reads parts up to and past `closer`, from the character that opens them.
    fn read_enclosed(&mut self, closer: u8, mut part: impl FnMut(&mut Self)) {
        self.offset += 1;
        while self.rest().first().is_some_and(|&byte| byte != closer) {
            part(self);
        }
        if self.rest().is_empty() {
            self.mark_incomplete(UNCLOSED);
        }
        self.offset += 1;
    }

    fn read_single_quotes(&mut self, word: &mut Word, has_escapes: bool) {
        word.is_quoted = true;
        self.read_enclosed(b'\'', |scanner| match *scanner.rest() {
            [b'\\', b'n', ..] if has_escapes => scanner.push_byte(word, b'\n', 2),
            [b'\\', b't', ..] if has_escapes => scanner.push_byte(word, b'\t', 2),
            [b'\\', byte, ..] if has_escapes => scanner.push_byte(word, byte, 2),
            _ => scanner.push_byte(word, scanner.text[scanner.offset], 1),
        });
    }

    fn read_double_quotes(&mut self, word: &mut Word) {
        word.is_quoted = true;
        self.read_enclosed(b'"', |scanner| scanner.read_quoted_part(word));
    }

    fn read_expansion_or_character(&mut self, word: &mut Word, is_quoted: bool) {
        match self.text[self.offset] {
            b'`' => self.read_backquotes(word, is_quoted),
            b'$' => self.read_dollar(word, is_quoted),
            byte => self.push_byte(word, byte, 1),
        }
    }

    fn read_dollar(&mut self, word: &mut Word, is_quoted: bool) {
        self.offset += 1;
        while self.rest().starts_with(b"\\\n") {
            self.offset += 2;
        }
        if self.rest().starts_with(b"(") {
            return self.read_substitution(word, self.rest().starts_with(b"(("));
        }
        self.note_obstacle(EXPANSION);
        if self.script.keeps_operands && starts_with_pwd(self.rest()) {
            word.text.push(b'.');
        }
        match self.rest().first() {
            Some(b'{') => self.read_nested(|inner| inner.read_braces(word, is_quoted)),
            Some(byte) if byte.is_ascii_digit() || b"@*#?-$!".contains(byte) => self.offset += 1,
            Some(&byte) if is_name(byte) => self.skip_while(is_name),
            _ => return word.text.push(b'$'),
        }
        word.expands = true;
    }

    fn read_braces(&mut self, word: &mut Word, is_quoted: bool) {
        let inside = &mut Word::default();
        self.read_enclosed(b'}', |scanner| match scanner.rest() {
            _ if !is_quoted => scanner.read_unquoted_part(inside),
            [b'"', ..] => scanner.read_double_quotes(inside),
            [b'\\', b'}', ..] => scanner.offset += 2,
            [b'\'', ..] => {
                // Whether it quotes here depends on the shell and on the operator.
                scanner.mark_incomplete(EXPANSION);
                scanner.offset += 1;
            }
            _ => scanner.read_quoted_part(inside),
        });
        let name_length = inside.text.iter().take_while(|&&byte| is_name(byte)).count();
        if self.script.keeps_operands
            && &inside.text[..name_length] != b"PWD"
            && let [b':', b'-' | b'=' | b'+', default @ ..] | [b'-' | b'=' | b'+', default @ ..] =
                &inside.text[name_length..]
        {
            word.text.extend_from_slice(default.trim_ascii());
        }
    }

    fn read_substitution(&mut self, word: &mut Word, is_arithmetic: bool) {
        self.substitute(word, |scanner| {
            if !scanner.read_brackets(is_arithmetic).is_empty() {
                scanner.mark_incomplete(UNCLOSED);
            }
        });
    }

    fn read_backquotes(&mut self, word: &mut Word, is_quoted: bool) {
        let mut inside = Word::default();
        self.read_enclosed(b'`', |scanner| match *scanner.rest() {
            [b'\\', b'\n', ..] => scanner.offset += 2,
            [b'\\', byte @ (b'$' | b'`' | b'\\'), ..] => scanner.push_byte(&mut inside, byte, 2),
            [b'\\', b'"', ..] if is_quoted => scanner.push_byte(&mut inside, b'"', 2),
            _ => scanner.push_byte(&mut inside, scanner.text[scanner.offset], 1),
        });
        self.substitute(word, |scanner| {
            scanner.create_subscanner(&inside.text).read_nested(|inner| drop(inner.read_list(List::default())))
        });
    }

    /// Reads the commands of a substitution with `read`. Of all outputs, only those of `which PROGRAM` and `pwd` are known.
    fn substitute(&mut self, word: &mut Word, read: impl FnOnce(&mut Self)) {
        self.note_obstacle(SUBSTITUTION);
        word.expands = true;
        let before = self.script.commands.len();
        read(self);
        if let [command] = &self.script.commands[before..]
            && let [finder, .., program] = command.words.as_slice()
            && ["which", "command"].contains(&finder.as_str())
        {
            word.text.extend_from_slice(program.as_bytes());
        } else if let [command] = &self.script.commands[before..]
            && self.script.keeps_operands
            && command.words[0] == "pwd"
        {
            word.text.push(b'.');
        }
    }
}

const TO_FILE: &str = "a redirect to or from a file";

/// Longest first.
const OPERATORS: [&[u8]; 10] = [b"<<<", b"<<-", b"<<", b">>", b">&", b"<&", b">|", b"<>", b">", b"<"];

struct HereDocument {
    delimiter: Word,
    strips_tabs: bool,
}

// Reading redirects and here-documents.
impl Scanner<'_> {
    /// Whether `word`, which was just read, is the descriptor of a redirect and so no argument.
    fn is_descriptor(&mut self, word: &Word) -> bool {
        if word.is_quoted || word.expands || !matches!(self.rest(), [b'<' | b'>', ..]) {
            return false;
        }
        let is_descriptor = word.text.iter().all(u8::is_ascii_digit) || word.text.starts_with(b"{");
        // dash takes `10>` and `{name}>` for an argument and a redirect; bash does not.
        if is_descriptor && !is_standard_stream(word) {
            self.note_obstacle("a redirect of an unusual descriptor");
        }
        is_descriptor
    }

    fn read_redirect(&mut self, list: &mut List) {
        let operator = OPERATORS.into_iter().find(|operator| self.rest().starts_with(operator)).unwrap_or(b">");
        self.offset += operator.len();
        self.skip_blanks();
        if self.rest().starts_with(b"#") {
            return self.note_obstacle(TO_FILE);
        }
        let target = self.read_word();
        // To dash, the 2 in `>&2<f` belongs to the second redirect.
        if self.is_descriptor(&target) {
            self.note_obstacle("redirects with no space between them");
        }
        match operator {
            b"<" | b"<<<" if self.script.keeps_operands => self.add_word(list, target),
            b">" | b">>" | b"<" if target.text == b"/dev/null" => {}
            b">&" | b"<&" if is_standard_stream(&target) => {}
            b"<<" | b"<<-" if !list.is_arithmetic => {
                self.note_obstacle("a here-document");
                if target.expands {
                    self.mark_incomplete(UNCLOSED);
                }
                list.here_documents.push(HereDocument { delimiter: target, strips_tabs: operator == b"<<-" });
            }
            _ => self.note_obstacle(TO_FILE),
        }
    }

    /// Reads the text of `document`, in which only substitutions are commands, and its last line.
    fn read_here_document(&mut self, document: &HereDocument) {
        let (text, start) = (self.text, self.offset.min(self.text.len()));
        let mut length = 0;
        let mut is_continued = false;
        let last_line = text[start..].split(|&byte| byte == b'\n').find(|line| {
            let tabs = line.iter().take_while(|&&byte| byte == b'\t' && document.strips_tabs).count();
            let is_last = !is_continued && line[tabs..] == document.delimiter.text;
            let backslashes = line.iter().rev().take_while(|&&byte| byte == b'\\').count();
            is_continued = !document.delimiter.is_quoted && backslashes % 2 == 1;
            length += if is_last { 0 } else { line.len() + 1 };
            is_last
        });
        self.record_skipped_text(start..text.len().min(start + length));
        let Some(last_line) = last_line else {
            self.offset = text.len();
            return self.mark_incomplete(UNCLOSED);
        };
        self.offset = start + length + last_line.len() + 1;
        if !document.delimiter.is_quoted {
            let (mut inner, mut unused) = (self.create_subscanner(&text[start..start + length]), Word::default());
            while !inner.rest().is_empty() {
                inner.read_quoted_part(&mut unused);
            }
        }
    }
}

fn is_standard_stream(word: &Word) -> bool {
    !word.is_quoted && matches!(word.text[..], [b'0'..=b'2'])
}
