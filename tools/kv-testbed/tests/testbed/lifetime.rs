use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use kv_testbed::{Port, Redis, wait_for};

fn gone(address: SocketAddr, folder: &Path) -> Result<()> {
    ensure!(!folder.exists(), "the folder is still there");
    TcpListener::bind(address).context("the port is still in use")?;
    Ok(())
}

#[test]
fn dropping_a_server_stops_it_and_removes_its_folder() -> Result<()> {
    let redis = Redis::start()?;
    let (address, folder) = (redis.address(), redis.folder().to_owned());
    assert!(gone(address, &folder).is_err());
    redis.pause()?;
    drop(redis);
    wait_for("the server to go", || gone(address, &folder))
}

#[test]
fn a_server_stops_when_its_owner_is_killed() -> Result<()> {
    const OWNER: &str = "KV_TESTBED_PLAY_OWNER";
    if std::env::var_os(OWNER).is_some() {
        let redis = Redis::start()?;
        eprintln!("{} {}", redis.address(), redis.folder().display());
        std::io::stdin().read_to_end(&mut Vec::new())?;
        return Ok(());
    }
    let mut owner = Command::new(std::env::current_exe()?)
        .args(["--nocapture", "a_server_stops_when_its_owner_is_killed"])
        .env(OWNER, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut line = String::new();
    BufReader::new(owner.stderr.take().unwrap()).read_line(&mut line)?;
    let (address, folder) = line.trim().split_once(' ').unwrap();
    let (address, folder) = (address.parse()?, Path::new(folder));
    assert!(gone(address, folder).is_err());
    owner.kill()?;
    owner.wait()?;
    wait_for("the server to go", || gone(address, folder))
}

#[test]
fn a_reserved_port_is_not_handed_out_again() -> Result<()> {
    let ports: Vec<_> = (0..400).map(|_| Port::reserve()).collect::<Result<_>>()?;
    assert_eq!(
        ports.iter().map(Port::number).collect::<HashSet<_>>().len(),
        400
    );
    Ok(())
}

#[test]
fn a_server_that_cannot_start_shows_its_log() {
    let error = Redis::builder()
        .config("no-such-setting 1")
        .start()
        .unwrap_err();
    assert!(error.to_string().contains("no-such-setting"), "{error:#}");
}
