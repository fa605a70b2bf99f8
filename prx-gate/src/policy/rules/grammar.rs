//! Confirming with a real shell grammar that a line is the plain commands that the scanner saw, and nothing else.

use crate::scan::Command;
use std::ops::{ControlFlow, Range};
use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

/// The longest line that a rule can loosen.
pub(super) const MAX_LINE_BYTES: usize = 16 << 10;
/// The parser's time and memory grow faster than the length of a pipeline.
const MAX_COMMANDS: usize = 100;
/// The parser's time limit, in its own hundreds of steps: a clock would make the decision depend on the host's load.
const MAX_PROGRESS_REPORTS: usize = 1000;

#[rustfmt::skip]
const UNDERSTOOD_KINDS: &[&str] = &[
    "program", "list", "pipeline", "subshell", "comment", "&&", "||", "|", ";", "(", ")",
    "command", "command_name", "word", "number", "concatenation", "raw_string", "string", "string_content", "\"", "$",
    "redirected_statement", "file_redirect", "file_descriptor", ">", ">>", "<", ">&", "<&",
];

const UNCLEAR: &str = "a syntax error, or a form that shells read in different ways";

/// Checks that `line` is valid and holds exactly `commands`. The error names what stands in the way.
pub(super) fn confirm(line: &str, commands: &[Command]) -> Result<(), &'static str> {
    if commands.len() > MAX_COMMANDS {
        return Err("more than 100 commands");
    }
    let tree = parse(line).filter(|tree| !tree.root_node().has_error()).ok_or(UNCLEAR)?;
    let mut expected = commands.iter();
    let mut unvisited = vec![tree.root_node()];
    while let Some(node) = unvisited.pop() {
        let agrees = node.kind() != "command" || expected.next().is_some_and(|it| it.spans == word_spans(node));
        if !agrees || !UNDERSTOOD_KINDS.contains(&node.kind()) {
            return Err(UNCLEAR);
        }
        let first_child = unvisited.len();
        unvisited.extend(node.children(&mut node.walk()));
        unvisited[first_child..].reverse();
    }
    expected.next().map_or(Ok(()), |_| Err(UNCLEAR))
}

fn word_spans(command: Node<'_>) -> Vec<Range<usize>> {
    let mut cursor = command.walk();
    command.children(&mut cursor).filter(|child| child.kind() != "file_redirect").map(|it| it.byte_range()).collect()
}

fn parse(line: &str) -> Option<Tree> {
    // To a shell, what is not ASCII is part of a word. The grammar takes some of it for white space, and its C code
    // passes code points to `isdigit`, which reads out of bounds.
    let text: Vec<u8> = line.bytes().map(|byte| if byte.is_ascii() { byte } else { b'_' }).collect();
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let mut reports = 0;
    let mut on_progress = |state: &ParseState| {
        reports += 1;
        if state.has_error() || reports > MAX_PROGRESS_REPORTS {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let options = ParseOptions::new().progress_callback(&mut on_progress);
    parser.parse_with_options(&mut |offset, _| text.get(offset..).unwrap_or_default(), None, Some(options))
}
