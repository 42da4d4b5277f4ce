use kv_core::{Error, ErrorKind, Result, Timestamp};
use redis::{Arg, Cmd, Pipeline, Value};
use std::time::Duration;

/// A Lua script and its SHA-1.
pub(crate) struct Script {
    source: String,
    hash: String,
}

impl Script {
    pub(crate) fn new(source: String) -> Self {
        let hash = redis::Script::new(&source).get_hash().to_owned();
        Self { source, hash }
    }

    /// The start of a call, with room for so many more arguments and bytes.
    pub(crate) fn command(&self, keys: &[String], arguments: usize, bytes: usize) -> Cmd {
        let mut command = Cmd::with_capacity(arguments + 8, bytes + 512);
        command.arg("EVALSHA").arg(&self.hash).arg(keys.len());
        command.arg(keys);
        command
    }
}

/// Commands that are sent together, of which one names keys. It must be safe to send twice.
pub(crate) struct Request {
    /// The last is `WAIT 0`, which costs next to nothing and which only a primary takes.
    pub(super) commands: Pipeline,
    /// Which command names keys.
    pub(super) main: usize,
    script: Option<&'static Script>,
    /// How long the server may hold the reply back on purpose.
    pub(super) blocks_for: Duration,
}

impl Request {
    pub(crate) fn new(command: Cmd) -> Self {
        Self::of([command], 0)
    }

    /// The command, after `TIME`.
    pub(crate) fn timed(command: Cmd) -> Self {
        Self::of([redis::cmd("TIME"), command], 1)
    }

    /// The command, after the server's replication id and its `TIME`.
    pub(crate) fn identified(command: Cmd) -> Self {
        let mut info = redis::cmd("INFO");
        info.arg("replication");
        Self::of([info, redis::cmd("TIME"), command], 2)
    }

    /// A command that [`Script::command`] began.
    pub(crate) fn script(script: &'static Script, command: Cmd) -> Self {
        Self {
            script: Some(script),
            ..Self::new(command)
        }
    }

    fn of<const N: usize>(commands: [Cmd; N], main: usize) -> Self {
        let mut pipeline = Pipeline::with_capacity(N + 1);
        for command in commands {
            pipeline.add_command(command);
        }
        pipeline.cmd("WAIT").arg(0).arg(0);
        Self {
            commands: pipeline,
            main,
            script: None,
            blocks_for: Duration::ZERO,
        }
    }

    pub(super) fn may_write(&self) -> bool {
        self.script.is_some()
    }

    pub(crate) fn blocking(self, blocks_for: Duration) -> Self {
        Self { blocks_for, ..self }
    }

    /// The commands without the `WAIT`, perhaps for a node that is importing the slot or that lacks
    /// the script.
    pub(super) fn rewritten(&self, asking: bool, with_source: bool) -> Pipeline {
        let mut pipeline = Pipeline::new();
        for (index, command) in self.commands.cmd_iter().take(self.main + 1).enumerate() {
            let is_main = index == self.main;
            if is_main && asking {
                pipeline.cmd("ASKING");
            }
            let Some(script) = self.script.filter(|_| is_main && with_source) else {
                pipeline.add_command(command.clone());
                continue;
            };
            pipeline.cmd("EVAL").arg(&script.source);
            for argument in command.args_iter().skip(2) {
                if let Arg::Simple(argument) = argument {
                    pipeline.arg(argument);
                }
            }
        }
        pipeline
    }
}

/// The replies to a request's commands, or the items of one reply, to be taken in order.
pub(crate) struct Replies(std::vec::IntoIter<Value>);

impl Replies {
    pub(super) fn new(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }

    pub(crate) fn value(&mut self) -> Result<Value> {
        self.0.next().ok_or_else(unexpected)
    }

    pub(crate) fn list(&mut self) -> Result<Self> {
        items(self.value()?).map(Self::new)
    }

    /// A string, or `None` for nil.
    pub(crate) fn optional(&mut self) -> Result<Option<Vec<u8>>> {
        match self.value()? {
            Value::Nil => Ok(None),
            other => bytes(other).map(Some),
        }
    }

    pub(crate) fn bytes(&mut self) -> Result<Vec<u8>> {
        bytes(self.value()?)
    }

    pub(crate) fn parse<T: redis::FromRedisValue>(&mut self) -> Result<T> {
        redis::from_redis_value(self.value()?).map_err(|_| unexpected())
    }

    /// The reply to `TIME`.
    pub(crate) fn time(&mut self) -> Result<Timestamp> {
        let (seconds, micros): (u64, u64) = self.parse()?;
        let micros = seconds.saturating_mul(1_000_000).saturating_add(micros);
        Ok(Timestamp::from_micros(micros))
    }
}

pub(crate) fn items(value: Value) -> Result<Vec<Value>> {
    match value {
        Value::Array(items) => Ok(items),
        _ => Err(unexpected()),
    }
}

pub(crate) fn bytes(value: Value) -> Result<Vec<u8>> {
    match value {
        Value::BulkString(bytes) => Ok(bytes),
        _ => Err(unexpected()),
    }
}

/// One field of a map such as `HELLO`'s.
pub(crate) fn field(map: &Value, name: &str) -> Option<String> {
    let text = |value| redis::from_redis_value_ref::<String>(value).ok();
    let mut fields = map.as_map_iter()?;
    text(fields.find(|(it, _)| text(it).as_deref() == Some(name))?.1)
}

pub(crate) fn unexpected() -> Error {
    let message = "the server's reply is not one that Redis 6.2 or later would give";
    Error::new(ErrorKind::Unsupported, message)
}
