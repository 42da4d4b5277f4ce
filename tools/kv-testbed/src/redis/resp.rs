//! Just enough of the Redis protocol for administration.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::wait::PATIENCE;

/// A Redis server's answer to a command that succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reply {
    /// No value.
    Nil,
    /// A number.
    Integer(i64),
    /// A status or a string.
    Bytes(Vec<u8>),
    /// A list.
    Array(Vec<Reply>),
}

impl Reply {
    /// The reply, if it is UTF-8 text.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The reply, if it is a number.
    pub fn integer(&self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(*number),
            _ => None,
        }
    }

    /// The items of a list; none for any other reply.
    pub fn items(&self) -> &[Reply] {
        match self {
            Self::Array(items) => items,
            _ => &[],
        }
    }

    /// The value on the `name:value` line of a reply such as `INFO`'s.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.text()?
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }
}

pub(super) struct Connection(BufReader<UnixStream>);

impl Connection {
    pub(super) fn open(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket).context("the Redis server is not listening")?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub(super) fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Result<Reply> {
        let mut request = format!("*{}\r\n", words.len()).into_bytes();
        for word in words.iter().map(AsRef::as_ref) {
            write!(request, "${}\r\n", word.len())?;
            request.extend([word, b"\r\n"].concat());
        }
        self.0.get_mut().write_all(&request)?;
        self.read()
    }

    fn read(&mut self) -> Result<Reply> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let reply = line.trim_end().split_at_checked(1);
        Ok(
            match reply.context("the Redis server closed the connection")? {
                ("$" | "*", "-1") => Reply::Nil,
                ("+", status) => Reply::Bytes(status.into()),
                (":", number) => Reply::Integer(number.parse()?),
                ("$", length) => {
                    let mut bytes = vec![0; length.parse()?];
                    self.0.read_exact(&mut bytes)?;
                    self.0.read_exact(&mut [0; 2])?;
                    Reply::Bytes(bytes)
                }
                ("*", count) => Reply::Array(
                    (0..count.parse::<usize>()?)
                        .map(|_| self.read())
                        .collect::<Result<_>>()?,
                ),
                (_, error) => bail!("{error}"),
            },
        )
    }
}
