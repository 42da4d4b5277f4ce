use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kv_testbed::{Proxy, Redis, wait_for};

fn start() -> Result<(Redis, Proxy, TcpStream)> {
    let redis = Redis::start()?;
    let proxy = Proxy::start(redis.address())?;
    let client = TcpStream::connect(proxy.address())?;
    assert_eq!(call(&client, "PING")?, "+PONG");
    Ok((redis, proxy, client))
}

fn call(mut client: &TcpStream, command: &str) -> io::Result<String> {
    client.write_all(format!("{command}\r\n").as_bytes())?;
    reply(client)
}

fn reply(client: &TcpStream) -> io::Result<String> {
    BufReader::new(client)
        .lines()
        .next()
        .unwrap_or(Err(ErrorKind::UnexpectedEof.into()))
}

#[test]
fn connections_and_bytes_are_counted() -> Result<()> {
    let (_redis, proxy, client) = start()?;
    assert_eq!((proxy.bytes_to_server(), proxy.bytes_to_client()), (6, 7));
    assert_eq!(
        (proxy.open_connections(), proxy.total_connections()),
        (1, 1)
    );
    drop(client);
    wait_for("the connection to close", || {
        ensure!(proxy.open_connections() == 0);
        Ok(())
    })
}

#[test]
fn a_dropped_reply_leaves_the_write_applied() -> Result<()> {
    let (redis, proxy, client) = start()?;
    proxy.drop_reply_to("counter");
    assert_eq!(call(&client, "PING")?, "+PONG");
    assert_eq!(
        call(&client, "INCR counter").unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    assert_eq!(redis.command(&["GET", "counter"])?.text(), Some("1"));
    assert_eq!(proxy.dropped_replies(), 1);
    assert_eq!(
        call(&TcpStream::connect(proxy.address())?, "INCR counter")?,
        ":2"
    );
    Ok(())
}

#[test]
fn a_blackhole_holds_requests_until_it_heals() -> Result<()> {
    let (redis, proxy, client) = start()?;
    proxy.blackhole();
    client.set_read_timeout(Some(Duration::from_millis(100)))?;
    assert_eq!(
        call(&client, "INCR counter").unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
    assert_eq!(redis.command(&["EXISTS", "counter"])?.integer(), Some(0));
    proxy.heal();
    client.set_read_timeout(None)?;
    assert_eq!(reply(&client)?, ":1");
    Ok(())
}

#[test]
fn a_reset_ends_open_connections_and_a_refusal_new_ones_too() -> Result<()> {
    let (_redis, proxy, client) = start()?;
    let ping = || call(&TcpStream::connect(proxy.address())?, "PING");
    proxy.reset();
    assert!(call(&client, "PING").is_err());
    ping()?;
    proxy.refuse();
    assert!(ping().is_err());
    proxy.heal();
    ping()?;
    Ok(())
}

#[test]
fn a_delay_applies_in_both_directions() -> Result<()> {
    let (_redis, proxy, client) = start()?;
    proxy.delay(Duration::from_millis(50));
    let start = Instant::now();
    call(&client, "PING")?;
    assert!(start.elapsed() >= Duration::from_millis(100));
    Ok(())
}
