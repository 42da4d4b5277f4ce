//! What a server says about itself, and whether that is good enough.

use super::refusal::Refusal;
use super::{field, unexpected};
use crate::Durability;
use kv_core::{Error, ErrorKind, Result};
use redis::{InfoDict, Pipeline, Value};

const OLDEST: (u32, u32) = (6, 2);
const FIRST_TO_SET_SEVERAL: (u32, u32) = (7, 0);
/// What makes Redis sync each write before it answers.
const SYNCED: [(&str, &str); 3] = [
    ("appendonly", "yes"),
    ("appendfsync", "always"),
    ("no-appendfsync-on-rewrite", "no"),
];

/// A server's answers. Those that were not asked for are nil.
pub(crate) struct Profile {
    name: String,
    hello: Value,
    info: Value,
    facts: Option<InfoDict>,
    wait: Value,
    config: Value,
}

/// A setting with which the server can lose data.
struct Shortfall {
    setting: &'static str,
    found: String,
    wanted: &'static str,
    risk: &'static str,
    /// The most that such a server can offer.
    allows: Durability,
}

impl Profile {
    /// No more than `durability` needs, since a server logs what it denies.
    pub(super) fn questions(durability: Durability) -> Pipeline {
        let mut questions = redis::pipe();
        questions.cmd("HELLO").arg(3);
        if durability != Durability::None {
            questions.cmd("INFO").cmd("WAIT").arg(0).arg(0);
        }
        if durability == Durability::Full {
            questions.cmd("CONFIG").arg("GET").arg("*append*");
        }
        questions
    }

    /// It refuses what is not a data server of a version that will do.
    pub(super) fn read(name: &str, replies: Vec<Value>) -> Result<Self> {
        let mut replies = replies.into_iter();
        let [hello, info, wait, config] = [(); 4].map(|()| replies.next().unwrap_or(Value::Nil));
        let is_text = matches!(info, Value::BulkString(_) | Value::VerbatimString { .. });
        let profile = Self {
            name: name.to_owned(),
            facts: (redis::from_redis_value_ref(&info).ok()).filter(|_| is_text),
            hello,
            info,
            wait,
            config,
        };
        let fault = match profile.release().ok_or_else(unexpected)? {
            _ if field(&profile.hello, "mode").is_some_and(|it| it == "sentinel") => {
                "is a sentinel: use redis+sentinel://HOST:PORT/NAME".to_owned()
            }
            release @ (major, minor) if release < OLDEST => format!(
                "is version {major}.{minor}, which cannot trim a stream by id, as the store must.\n\
                 Use Redis 6.2 or later, or Valkey."
            ),
            _ => return Ok(profile),
        };
        let message = format!("Redis at {name} {fault}");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// `redis` or `valkey`.
    pub(crate) fn product(&self) -> Option<String> {
        field(&self.hello, "server")
    }

    pub(crate) fn version(&self) -> Option<String> {
        field(&self.hello, "version")
    }

    fn release(&self) -> Option<(u32, u32)> {
        let version = self.version()?;
        let mut numbers = version.split('.').map(|it| it.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    }

    pub(super) fn is_replica(&self) -> bool {
        field(&self.hello, "role").is_some_and(|it| it == "replica")
    }

    /// The reply to `INFO`.
    pub(super) fn facts(&self) -> Option<&InfoDict> {
        self.facts.as_ref()
    }

    fn fact<T: redis::FromRedisValue>(&self, name: &str) -> Option<T> {
        self.facts()?.get(name)
    }

    /// The refusal has two lines: what is wrong, and both ways out.
    pub(super) fn meets(&self, durability: Durability) -> Result<(), Refusal> {
        if durability == Durability::None {
            return Ok(());
        }
        let unknown = "nothing shows when it loses a lock";
        self.answered(&self.info, "INFO", unknown, Durability::None)?;
        // A service without WAIT will do while it shows no replica.
        if matches!(&self.wait, Value::ServerError(error) if error.code() == "NOPERM") {
            let unknown = "nothing shows that its replicas have a write";
            self.answered(&self.wait, "WAIT", unknown, Durability::None)?;
        }
        let mut shortfalls = self.shortfalls();
        shortfalls.retain(|it| durability == Durability::Full || it.allows == Durability::None);
        if let Some(worst) = shortfalls.first() {
            let message = format!(
                "{}.\nAdd ?durability={} to the URL to accept that, or run `{}` on the server and \
                 keep that in its redis.conf.",
                self.describe(worst),
                worst.allows,
                self.cure(&shortfalls)
            );
            return Err(Refusal::Denied(Error::new(ErrorKind::Unsupported, message)));
        }
        let is_told = |(setting, _): &(&str, _)| field(&self.config, setting).is_some();
        if durability == Durability::Full && !SYNCED.iter().all(is_told) {
            let unknown = "nothing shows that it has appendonly yes and appendfsync always";
            return Err(self.secrecy(&self.config, "CONFIG GET", unknown, Durability::Server));
        }
        Ok(())
    }

    fn answered(
        &self,
        reply: &Value,
        command: &str,
        unknown: &str,
        allows: Durability,
    ) -> Result<(), Refusal> {
        match reply {
            Value::ServerError(_) => Err(self.secrecy(reply, command, unknown, allows)),
            _ => Ok(()),
        }
    }

    /// The refusal of a server that does not answer `command`.
    fn secrecy(&self, reply: &Value, command: &str, unknown: &str, allows: Durability) -> Refusal {
        let mut kind = ErrorKind::Unsupported;
        if let Value::ServerError(error) = reply {
            match Refusal::of(error, &self.name) {
                passing @ Refusal::NotNow(_) => return passing,
                _ if error.code() == "NOPERM" => kind = ErrorKind::PermissionDenied,
                _ => {}
            }
        }
        let message = format!(
            "Redis at {} does not permit {command}, so {unknown}.\nAdd ?durability={allows} to the \
             URL to accept that, or allow the command (+{} in the user's ACL).",
            self.name,
            command.to_lowercase().replace(' ', "|")
        );
        Refusal::Denied(Error::new(kind, message))
    }

    /// The worst comes first.
    fn shortfalls(&self) -> Vec<Shortfall> {
        let has_limit = self.fact::<u64>("maxmemory").is_some_and(|it| it > 0);
        let policy = self.fact::<String>("maxmemory_policy");
        let policy = policy.filter(|it| has_limit && it.starts_with("allkeys"));
        let eviction = policy.map(|found| Shortfall {
            setting: "maxmemory-policy",
            found,
            wanted: "noeviction",
            risk: "it can evict entries and locks whenever memory is short",
            allows: Durability::None,
        });
        let unsynced = SYNCED.into_iter().filter_map(|(setting, wanted)| {
            Some(Shortfall {
                setting,
                found: field(&self.config, setting).filter(|found| found != wanted)?,
                wanted,
                risk: "a crash can lose writes that it has acknowledged",
                allows: Durability::Server,
            })
        });
        eviction.into_iter().chain(unsynced).collect()
    }

    fn describe(&self, shortfall: &Shortfall) -> String {
        let Shortfall { setting, found, .. } = shortfall;
        let (name, risk) = (&self.name, shortfall.risk);
        format!("Redis at {name} has {setting} {found}, so {risk}")
    }

    /// A restart with `--appendonly yes` would do too, but would ignore the server's snapshot.
    fn cure(&self, shortfalls: &[Shortfall]) -> String {
        let pair = |it: &Shortfall| format!("{} {}", it.setting, it.wanted);
        let pairs: Vec<_> = shortfalls.iter().map(pair).collect();
        let separator = match self.release() < Some(FIRST_TO_SET_SEVERAL) {
            true => "` and `CONFIG SET ",
            false => " ",
        };
        format!("CONFIG SET {}", pairs.join(separator))
    }

    /// How the server can lose data, whether or not the user has accepted that.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let shortfalls = self.shortfalls();
        let mut warnings: Vec<_> = shortfalls.iter().map(|it| self.describe(it)).collect();
        let mut warn = |fault| warnings.push(format!("Redis at {} {fault}", self.name));
        if field(&self.config, "appendonly").is_none() {
            warn("does not permit CONFIG GET, so nothing shows that it syncs each write");
        }
        let has_minimum = self.fact::<u64>("min_slaves_good_slaves").is_some();
        if has_minimum && self.release() == Some(OLDEST) {
            warn(
                "may ignore min-replicas-to-write in scripts, which make every write: use Redis 7",
            );
        }
        warnings
    }
}
