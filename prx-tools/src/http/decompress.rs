//! Streaming decoders for HTTP content and transfer codings.
//!
//! Each decoder pulls from the previous one, so only as much is decompressed as the caller reads. The memory of a
//! decoder is its window: 32 KiB for gzip and deflate, and at most 16 MiB for br and 8 MiB for zstd.

use brotli_decompressor::{BrotliDecoderParameter, Decompressor};
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use prx_core::text::truncate_for_display;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use std::io::{self, BufRead, BufReader, Cursor, Read};

const MAX_CODINGS: usize = 5;
/// The limit for HTTP (RFC 9659).
const MAX_ZSTD_WINDOW_BYTES: u64 = 8 * 1024 * 1024;
/// Covers the stream's headers and one zstd block.
const INPUT_OVERHEAD_BYTES: u64 = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// Parses lower-case coding `names`, in the order in which the server applied them.
pub(super) fn parse_codings(names: &[String]) -> Result<Vec<Coding>, String> {
    let mut codings = Vec::new();
    for name in names {
        codings.push(match name.as_str() {
            "identity" | "none" => continue,
            "gzip" | "x-gzip" => Coding::Gzip,
            "deflate" => Coding::Deflate,
            "br" => Coding::Brotli,
            "zstd" => Coding::Zstd,
            _ => {
                return Err(format!(
                    "prx decodes only gzip, deflate, br and zstd, not `{}`",
                    truncate_for_display(name)
                ));
            }
        });
    }
    if codings.len() > MAX_CODINGS {
        return Err(format!("prx decodes at most {MAX_CODINGS} stacked encodings"));
    }
    Ok(codings)
}

/// A reader of `source` with `codings` removed, from which text of about `max_output_bytes` will be read.
///
/// A stream can consume input without producing output, so the input of every decoder is limited as well. Reading
/// fails once `is_cancelled` returns true.
pub(super) fn open_decoder<'a>(
    source: impl Read + 'a,
    codings: &[Coding],
    max_output_bytes: usize,
    is_cancelled: &'a dyn Fn() -> bool,
) -> io::Result<Box<dyn Read + 'a>> {
    // UTF-16 takes up to twice the bytes of UTF-8, and frequent flushes can double that.
    let mut max_input_bytes = 4 * max_output_bytes as u64;
    let mut input_limits = Vec::new();
    for &coding in codings {
        // The zstd decoder releases nothing until its window is full.
        max_input_bytes += INPUT_OVERHEAD_BYTES + if coding == Coding::Zstd { MAX_ZSTD_WINDOW_BYTES } else { 0 };
        input_limits.push(max_input_bytes);
    }
    let mut reader: Box<dyn Read + 'a> = Box::new(source);
    for (&coding, max_bytes) in codings.iter().zip(input_limits).rev() {
        let input = LimitedReader { inner: reader, byte_count: 0, max_bytes, is_cancelled };
        reader = Box::new(Decoder::new(coding, Box::new(BufReader::new(input)))?);
    }
    Ok(reader)
}

struct LimitedReader<'a> {
    inner: Box<dyn Read + 'a>,
    byte_count: u64,
    max_bytes: u64,
    is_cancelled: &'a dyn Fn() -> bool,
}

impl Read for LimitedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if (self.is_cancelled)() {
            return Err(io::Error::other("decoding was cancelled"));
        }
        if self.byte_count > self.max_bytes {
            return Err(io::Error::other(format!("over {} compressed bytes gave too little output", self.max_bytes)));
        }
        let length = self.inner.read(buffer)?;
        self.byte_count += length as u64;
        Ok(length)
    }
}

type Input<'a> = Box<dyn BufRead + 'a>;

enum Decoder<'a> {
    Gzip(Box<MultiGzDecoder<Input<'a>>>),
    Zlib(ZlibDecoder<Input<'a>>),
    RawDeflate(DeflateDecoder<Input<'a>>),
    Brotli(Box<Decompressor<Input<'a>>>),
    Zstd(Box<FrameDecoder>, Input<'a>),
}

impl<'a> Decoder<'a> {
    fn new(coding: Coding, mut input: Input<'a>) -> io::Result<Self> {
        Ok(match coding {
            Coding::Gzip => Self::Gzip(Box::new(MultiGzDecoder::new(input))),
            Coding::Deflate => {
                // `deflate` means the zlib format (RFC 1950), but some servers leave its header out.
                let mut header = [0; 2];
                input.read_exact(&mut header)?;
                let is_zlib = header[0] & 0x8f == 0x08 && u16::from_be_bytes(header).is_multiple_of(31);
                let input: Input<'a> = Box::new(Cursor::new(header).chain(input));
                if is_zlib { Self::Zlib(ZlibDecoder::new(input)) } else { Self::RawDeflate(DeflateDecoder::new(input)) }
            }
            Coding::Brotli => {
                let mut decoder = Decompressor::new(input, 8192);
                // The large-window extension is not part of `br`, and would allow a window of 1 GiB.
                decoder.set_parameter(BrotliDecoderParameter::BROTLI_DECODER_PARAM_LARGE_WINDOW, 0);
                Self::Brotli(Box::new(decoder))
            }
            Coding::Zstd => {
                let mut decoder = FrameDecoder::new();
                decoder.set_max_window_size(MAX_ZSTD_WINDOW_BYTES);
                Self::Zstd(Box::new(decoder), input)
            }
        })
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let (length, input) = match self {
            Self::Gzip(decoder) => (decoder.read(buffer)?, decoder.get_mut()),
            Self::Zlib(decoder) => (decoder.read(buffer)?, decoder.get_mut()),
            Self::RawDeflate(decoder) => (decoder.read(buffer)?, decoder.get_mut()),
            Self::Brotli(decoder) => match decoder.read(buffer)? {
                // Only a second read at the end reports trailing data in the decoder's own buffer.
                0 => (decoder.read(buffer)?, decoder.get_mut()),
                length => (length, decoder.get_mut()),
            },
            Self::Zstd(decoder, input) => (read_zstd(decoder, input, buffer)?, input),
        };
        // Reading the input to its end also makes the previous decoder verify its checksum.
        if length == 0 && !input.fill_buf()?.is_empty() {
            return Err(io::Error::other("data follows the end of the compressed stream"));
        }
        Ok(length)
    }
}

/// Reads from a sequence of frames and verifies their checksums. ruzstd's own reader does neither.
fn read_zstd(decoder: &mut FrameDecoder, input: &mut Input<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    while decoder.can_collect() == 0 {
        if !decoder.is_finished() {
            decoder.decode_blocks(&mut *input, BlockDecodingStrategy::UptoBlocks(1)).map_err(io::Error::other)?;
            continue;
        }
        if decoder.get_checksum_from_data().is_some_and(|stored| Some(stored) != decoder.get_calculated_checksum()) {
            return Err(io::Error::other("the zstd checksum does not match"));
        }
        if input.fill_buf()?.is_empty() {
            return Ok(0);
        }
        match decoder.reset(&mut *input) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                if io::copy(&mut input.take(length.into()), &mut io::sink())? < length.into() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            result => result.map_err(io::Error::other)?,
        }
    }
    decoder.read(buffer)
}
