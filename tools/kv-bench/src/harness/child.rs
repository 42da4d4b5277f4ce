//! Measures one side in a process of its own, whose heap no other row has used.

use super::{Role, Row, Stage};
use anyhow::{Context, Result, ensure};
use std::process::{Command, Stdio};

const VARIABLE: &str = "KV_BENCH_CHILD";

fn name(row: &Row, role: Role) -> String {
    format!("{}/{}", row.id, role.name())
}

pub(super) fn measure(row: &Row, role: Role) -> Result<f64> {
    let output = Command::new(std::env::current_exe()?)
        // They decide the rows' sizes.
        .args(std::env::args_os().skip(1))
        .env(VARIABLE, name(row, role))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the child process failed");
    Ok(str::from_utf8(&output.stdout)?.trim().parse()?)
}

/// If this process was started to measure one side, does so and gives `true`.
pub fn serve_if_child(rows: &[Row]) -> Result<bool> {
    let Ok(wanted) = std::env::var(VARIABLE) else {
        return Ok(false);
    };
    let mut sides = rows.iter().flat_map(|row| Role::BOTH.map(|it| (row, it)));
    let side = sides.find(|(row, role)| name(row, *role) == wanted);
    let (row, role) = side.with_context(|| format!("no side is called {wanted}"))?;
    println!("{}", Stage::new(row)?.figure_in_this_process(role)?);
    Ok(true)
}

/// This process's resident set size. It needs Linux.
pub fn resident_bytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("cannot read the RSS")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kibibytes
        .context("the kernel gives no RSS")?
        .parse::<f64>()?
        * 1024.0)
}
