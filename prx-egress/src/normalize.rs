//! Rewrites irregular HTTP/1 syntax, which curl and browsers accept, into the strict form that hyper parses.
//!
//! It joins folded headers, removes spaces before a colon, replaces control characters in a head, ends lines with CRLF
//! and regularizes the status line. It tracks body framing only to find those lines, and never changes body data.
//!
//! It decides nothing. Input that it does not recognize, or that exceeds a limit, passes unchanged for hyper to reject.
//! hyper frames each forwarded message anew, so no two peers can disagree on where a message ends.

mod stream;
#[cfg(test)]
mod tests;

pub(crate) use stream::NormalizingStream;

/// The most header fields in a request or a response.
pub(crate) const MAX_HEADER_COUNT: usize = 5000;
/// The largest request line and headers that the proxy reads.
pub(crate) const MAX_REQUEST_HEAD_BYTES: usize = 128 * 1024;
/// The largest status line and headers that are read from a server.
pub(crate) const MAX_RESPONSE_HEAD_BYTES: usize = 400 * 1024;

/// What a stream carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MessageKind {
    /// Any number of requests.
    Requests,
    /// One response, after any interim ones.
    Response,
    /// The response to CONNECT, followed by the tunnel's data.
    ConnectResponse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    StartLine,
    Headers,
    Body { remaining: u64 },
    ChunkSize,
    ChunkData { remaining: u64 },
    ChunkEnd,
    Trailers,
    Passthrough,
}

struct Normalizer {
    kind: MessageKind,
    state: State,
    /// An incomplete head or line. It holds no memory between messages.
    pending: Vec<u8>,
}

impl Normalizer {
    fn new(kind: MessageKind) -> Self {
        Self { kind, state: State::StartLine, pending: Vec::new() }
    }

    /// Consumes the next `length` bytes if they are all body data, which needs no copy.
    fn skip_data(&mut self, length: usize) -> bool {
        match &mut self.state {
            State::Passthrough => true,
            State::Body { remaining } | State::ChunkData { remaining } if *remaining > length as u64 => {
                *remaining -= length as u64;
                true
            }
            _ => false,
        }
    }

    /// Appends the normalized form of `input` to `output`, except for an incomplete head or line at its end.
    fn push(&mut self, mut input: &[u8], output: &mut Vec<u8>) {
        while !input.is_empty() {
            if self.skip_data(input.len()) {
                return output.extend_from_slice(input);
            }
            let consumed;
            if let State::Body { remaining } | State::ChunkData { remaining } = self.state {
                // `skip_data` found that `remaining` is at most the length of `input`.
                consumed = remaining as usize;
                output.extend_from_slice(&input[..consumed]);
                self.state = if matches!(self.state, State::Body { .. }) { State::StartLine } else { State::ChunkEnd };
            } else {
                consumed = input.iter().position(|&byte| byte == b'\n').map_or(input.len(), |index| index + 1);
                self.pending.extend_from_slice(&input[..consumed]);
                self.process_pending(output);
            }
            input = &input[consumed..];
        }
    }

    fn process_pending(&mut self, output: &mut Vec<u8>) {
        let is_request = self.kind == MessageKind::Requests;
        let max_bytes = if is_request { MAX_REQUEST_HEAD_BYTES } else { MAX_RESPONSE_HEAD_BYTES };
        // A binary protocol, such as TLS, may never send a line feed.
        let is_binary = self.state == State::StartLine && !matches!(self.pending[0], b'!'..=b'~' | b'\r' | b'\n');
        if is_binary || self.pending.len() > max_bytes {
            return self.start_passthrough(output);
        }
        if !self.pending.ends_with(b"\n") {
            return;
        }
        let line = self.pending.trim_ascii_end();
        let next_state = match self.state {
            State::StartLine if line.is_empty() => State::StartLine,
            State::StartLine if line.windows(5).any(|window| window.eq_ignore_ascii_case(b"HTTP/")) => {
                self.state = State::Headers;
                return;
            }
            State::Headers => {
                if self.pending.ends_with(b"\n\n") || self.pending.ends_with(b"\n\r\n") {
                    self.state = normalize_head(self.kind, &std::mem::take(&mut self.pending), output);
                }
                return;
            }
            State::ChunkSize => match parse_chunk_size(line) {
                Some(0) => State::Trailers,
                Some(remaining) => State::ChunkData { remaining },
                None => return self.start_passthrough(output),
            },
            State::ChunkEnd if line.is_empty() => State::ChunkSize,
            State::Trailers if !line.is_empty() => State::Trailers,
            State::Trailers if is_request => State::StartLine,
            State::Trailers => State::Passthrough,
            _ => return self.start_passthrough(output),
        };
        write_line(line, output);
        (self.state, self.pending) = (next_state, Vec::new());
    }

    fn start_passthrough(&mut self, output: &mut Vec<u8>) {
        output.extend(std::mem::take(&mut self.pending));
        self.state = State::Passthrough;
    }
}

/// Appends the strict form of a complete `head` to `output`, and returns the state for what follows it.
fn normalize_head(kind: MessageKind, head: &[u8], output: &mut Vec<u8>) -> State {
    let lines = unfold_lines(head);
    let Some((start_line, fields)) = lines.split_first() else { return State::Passthrough };
    let status = if kind == MessageKind::Requests { None } else { parse_status_line(start_line) };
    match status {
        // The version is always 1.1, since hyper refuses chunks in an HTTP/1.0 response.
        Some((code, reason)) => write_line(&[b"HTTP/1.1 ", code, b" ", reason].concat(), output),
        None => write_line(start_line, output),
    }
    let (mut is_chunked, mut content_length) = (false, Some(0));
    for field in fields {
        let Some(colon_index) = field.iter().position(|&byte| byte == b':') else {
            write_line(field, output);
            continue;
        };
        let (name, value) = (field[..colon_index].trim_ascii(), &field[colon_index + 1..]);
        if name.eq_ignore_ascii_case(b"transfer-encoding") {
            let last_coding = value.rsplit(|&byte| byte == b',').next();
            is_chunked = last_coding.is_some_and(|coding| coding.trim_ascii().eq_ignore_ascii_case(b"chunked"));
        } else if name.eq_ignore_ascii_case(b"content-length") {
            content_length = parse_number(value, 10);
        }
        write_line(&[name, b":", value].concat(), output);
    }
    write_line(b"", output);
    match (kind, status) {
        (MessageKind::Requests, _) if start_line.starts_with(b"CONNECT ") => State::Passthrough,
        (_, Some((code, _))) if code.starts_with(b"1") && code != b"101" => State::StartLine,
        (MessageKind::ConnectResponse, _) => State::Passthrough,
        _ if is_chunked => State::ChunkSize,
        (MessageKind::Requests, _) => content_length.map_or(State::Passthrough, |remaining| State::Body { remaining }),
        (MessageKind::Response, _) => State::Passthrough,
    }
}

/// The lines of `head`, each joined with its continuation lines, and with spaces for control characters.
fn unfold_lines(head: &[u8]) -> Vec<Vec<u8>> {
    let mut lines: Vec<Vec<u8>> = Vec::new();
    for raw_line in head.split(|&byte| byte == b'\n') {
        let replace_control = |&byte: &u8| if byte.is_ascii_control() && byte != b'\t' { b' ' } else { byte };
        let line: Vec<u8> = raw_line.iter().map(replace_control).collect();
        match (lines.as_mut_slice(), line.trim_ascii()) {
            (_, []) => {}
            // The start line has no continuation.
            ([_, .., previous], text) if matches!(raw_line[0], b' ' | b'\t') => {
                previous.push(b' ');
                previous.extend_from_slice(text);
            }
            (_, text) => lines.push(text.to_vec()),
        }
    }
    lines
}

/// The three digits of the status code, and the reason phrase.
fn parse_status_line(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (version, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    let rest = rest.trim_ascii_start();
    let (code, reason) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    (version.get(..5)?.eq_ignore_ascii_case(b"HTTP/") && code.len() == 3).then(|| (code, reason.trim_ascii_start()))
}

fn parse_chunk_size(line: &[u8]) -> Option<u64> {
    parse_number(line.split(|&byte| byte == b';').next()?, 16)
}

fn parse_number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits.trim_ascii()).ok()?, radix).ok()
}

fn write_line(line: &[u8], output: &mut Vec<u8>) {
    output.extend_from_slice(line);
    output.extend_from_slice(b"\r\n");
}
