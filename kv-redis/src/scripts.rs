//! The Lua scripts. A line `--#include NAME` in one stands for the file `lua/NAME.lua`.

use crate::net::Script;
use std::sync::LazyLock;

macro_rules! lua {
    ($name:literal) => {
        include_str!(concat!("lua/", $name, ".lua"))
    };
}

macro_rules! parts {
    ($($name:literal)+) => {
        [$((concat!("--#include ", $name), lua!($name))),+]
    };
}

/// Each comes before those that it includes.
const PARTS: [(&str, &str); 8] =
    parts!("sweep" "decide" "commit" "counter" "fetch" "layout" "ownership" "segments");

pub(crate) static APPLY: LazyLock<Script> = LazyLock::new(|| joined(lua!("apply")));
pub(crate) static DESTROY: LazyLock<Script> = LazyLock::new(|| joined(lua!("destroy")));
pub(crate) static LIST: LazyLock<Script> = LazyLock::new(|| joined(lua!("list")));
pub(crate) static OPEN: LazyLock<Script> = LazyLock::new(|| joined(lua!("open")));
pub(crate) static REBUILD: LazyLock<Script> = LazyLock::new(|| joined(lua!("rebuild")));
pub(crate) static TRIM: LazyLock<Script> = LazyLock::new(|| joined(lua!("trim")));

fn joined(main: &str) -> Script {
    let include = |source: String, (line, part): (&str, &str)| source.replace(line, part);
    Script::new(PARTS.into_iter().fold(main.to_owned(), include))
}
