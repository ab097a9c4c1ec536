//! A file's bytes as UTF-8, with the place that has been reached and a limit on one piece.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// For one test case with all its text, or for anything between two.
pub const MAX_PIECE_BYTES: u64 = 64 << 20;
const BUFFER_BYTES: usize = 64 << 10;

pub struct Source<'a> {
    inner: BufReader<Box<dyn Read + 'a>>,
    /// Counted from 1. The column is in bytes.
    pub line: u64,
    pub column: u64,
    piece_bytes: u64,
}

impl<'a> Source<'a> {
    pub fn new(mut file: impl Read + 'a) -> io::Result<Self> {
        let mut head = Vec::new();
        file.by_ref().take(256).read_to_end(&mut head)?;
        let encoding = encoding_of(&head).map_err(io::Error::other)?;
        let whole = io::Cursor::new(head).chain(file);
        let text: Box<dyn Read> = match encoding == UTF_8 {
            true => Box::new(whole),
            false => {
                Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(whole))
            }
        };
        Ok(Self {
            inner: BufReader::with_capacity(BUFFER_BYTES, text),
            line: 1,
            column: 1,
            piece_bytes: 0,
        })
    }

    pub fn begin_piece(&mut self) {
        self.piece_bytes = 0;
    }
}

/// The bytes win over the declaration, which stays as it was when a file is saved again.
fn encoding_of(head: &[u8]) -> Result<&'static Encoding, String> {
    let text = String::from_utf8_lossy(head);
    let declaration = text.trim_start().strip_prefix("<?xml").and_then(|it| it.split("?>").next());
    let label = declaration.and_then(|it| it.split_once("encoding")?.1.split(['"', '\'']).nth(1));
    match (head, Encoding::for_bom(head), label) {
        (
            [0xff, 0xfe, 0, 0, ..]
            | [0, 0, 0xfe, 0xff, ..]
            | [b'<', 0, 0, 0, ..]
            | [0, 0, 0, b'<', ..],
            ..,
        ) => Err("it is UTF-32; save it as UTF-8".into()),
        ([0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..], ..) => {
            Err("it is compressed; unpack it first".into())
        }
        (_, Some((encoding, _)), _) => Ok(encoding),
        ([1..=255, 0, ..], ..) => Ok(UTF_16LE),
        ([0, 1..=255, ..], ..) => Ok(UTF_16BE),
        (.., None) => Ok(UTF_8),
        (.., Some(label)) => {
            let known = [label.replace('_', "-"), label.replace('-', ""), label.into()]
                .iter()
                .find_map(|it| Encoding::for_label_no_replacement(it.as_bytes()));
            known
                .map(Encoding::output_encoding)
                .ok_or_else(|| format!("its encoding {label} is not known; save it as UTF-8"))
        }
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Source<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.piece_bytes > MAX_PIECE_BYTES {
            return Err(io::Error::other(format!(
                "one test case or text has more than {} MiB, which is the limit",
                MAX_PIECE_BYTES >> 20
            )));
        }
        self.inner.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        let taken = self.inner.buffer().get(..count).unwrap_or_default();
        match memchr::memrchr(b'\n', taken) {
            Some(last) => {
                self.line += 1 + memchr::memchr_iter(b'\n', &taken[..last]).count() as u64;
                self.column = (count - last) as u64;
            }
            None => self.column += count as u64,
        }
        self.piece_bytes += count as u64;
        self.inner.consume(count);
    }
}
