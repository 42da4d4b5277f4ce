//! Just enough of the NATS protocol for readiness and administration.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

/// JetStream ignores requests while it has no leader, so callers retry rather than wait long.
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Connection(BufReader<TcpStream>);

impl Connection {
    /// Connects and reads the greeting, which is plain text unless the server has `handshake_first`.
    pub(super) fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).context("the NATS server is not listening")?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let mut connection = Self(BufReader::new(stream));
        ensure!(
            connection.line()?.starts_with("INFO "),
            "this is not a NATS server"
        );
        Ok(connection)
    }

    /// Logs in with the `CONNECT` fields in `login` and makes one request of the JetStream API.
    pub(super) fn request(mut self, mut login: Value, subject: &str, body: &str) -> Result<Value> {
        login["verbose"] = json!(false);
        let inbox = format!("_INBOX.{}", fastrand::u64(..));
        let length = body.len();
        let request = format!(
            "CONNECT {login}\r\nSUB {inbox} 1\r\nPUB {subject} {inbox} {length}\r\n{body}\r\n"
        );
        self.0.get_mut().write_all(request.as_bytes())?;
        loop {
            let line = self
                .line()
                .with_context(|| format!("no reply to {subject}"))?;
            ensure!(!line.starts_with("-ERR"), "{line}");
            if let Some(("MSG", rest)) = line.split_once(' ') {
                let mut payload = vec![0; rest.rsplit(' ').next().unwrap_or_default().parse()?];
                self.0.read_exact(&mut payload)?;
                let reply: Value = serde_json::from_slice(&payload)?;
                if let Some(error) = reply.get("error") {
                    bail!("{subject} failed: {error}");
                }
                return Ok(reply);
            }
        }
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(
            self.0.read_line(&mut line)? > 0,
            "the NATS server closed the connection"
        );
        Ok(line.trim_end().to_owned())
    }
}
