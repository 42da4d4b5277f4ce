use std::fs;
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use kv_testbed::{Machine, Redis, Reply};

fn shell(machine: &Machine, script: &str) -> Result<String> {
    let output = machine
        .host(Command::new("sh").args(["-ec", script]))
        .output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

#[test]
fn a_power_cut_leaves_each_file_as_it_was_last_synced() -> Result<()> {
    let disk = tempfile::tempdir()?;
    let machine = Machine::new(disk.path())?;
    let file = disk.path().join("file");
    let write = |letter: char, block: u32, options: &str| {
        let bytes = format!("head -c 3000 /dev/zero | tr '\\0' {letter}");
        let place = format!("of={file:?} obs=3000 seek={block} conv=notrunc{options}");
        shell(&machine, &format!("{bytes} | dd {place}"))
    };
    write('a', 0, "")?;
    write('b', 1, ",fsync")?;
    for (letter, block) in [('c', 0), ('d', 0), ('e', 2)] {
        write(letter, block, "")?;
    }
    let blocks = |letters: &[&str]| letters.iter().map(|it| it.repeat(3000)).collect::<String>();
    assert_eq!(fs::read_to_string(&file)?, blocks(&["d", "b", "e"]));

    let boot_id = || shell(&machine, "cat /proc/sys/kernel/random/boot_id");
    let first_boot = boot_id()?;
    assert_eq!(boot_id()?, first_boot);
    machine.cut_power()?;
    assert_eq!(fs::read_to_string(&file)?, blocks(&["a", "b"]));
    assert_ne!(boot_id()?, first_boot);
    Ok(())
}

#[test]
fn only_a_redis_that_syncs_keeps_a_write_through_a_power_cut() -> Result<()> {
    let kept = Reply::Bytes("v".into());
    for (policy, expected) in [("no", &Reply::Nil), ("always", &kept)] {
        let settings = Redis::builder().simulated();
        let redis = settings.config(format!("appendfsync {policy}")).start()?;
        redis.command(&["SET", "k", "v"])?;
        redis.restart()?;
        assert_eq!(redis.command(&["GET", "k"])?, kept);
        redis.cut_power()?;
        redis.restart()?;
        assert_eq!(&redis.command(&["GET", "k"])?, expected);
        redis.wipe()?;
        redis.restart()?;
        assert_eq!(redis.command(&["GET", "k"])?, Reply::Nil);
    }
    Ok(())
}

#[test]
fn a_running_servers_clock_steps_either_way() -> Result<()> {
    const HOUR: Duration = Duration::from_secs(3600);
    let redis = Redis::builder().simulated().start()?;
    let hours_ahead = || -> Result<f64> {
        let time = redis.command(&["TIME"])?;
        let seconds: f64 = time.items()[0].text().unwrap().parse()?;
        Ok(((seconds - SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64()) / 3600.0).round())
    };
    redis.command(&["SET", "k", "v", "EX", "1800"])?;
    redis.machine()?.step_clock_forward(HOUR)?;
    assert_eq!(hours_ahead()?, 1.0);
    assert_eq!(redis.command(&["GET", "k"])?, Reply::Nil);
    redis.machine()?.step_clock_back(3 * HOUR)?;
    assert_eq!(hours_ahead()?, -2.0);
    Ok(())
}
