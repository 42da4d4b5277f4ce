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
const PARTS: [(&str, &str); 13] = parts!(
    "sweep" "decide" "store" "append" "edit" "add" "count" "select" "fetch" "layout" "lineage"
    "ownership" "state"
);

pub(crate) static ATTACH: LazyLock<Script> = LazyLock::new(|| joined(lua!("attach")));
pub(crate) static COMMIT: LazyLock<Script> = LazyLock::new(|| joined(lua!("commit")));
pub(crate) static DESTROY: LazyLock<Script> = LazyLock::new(|| joined(lua!("destroy")));
pub(crate) static LIST: LazyLock<Script> = LazyLock::new(|| joined(lua!("list")));
pub(crate) static REBUILD: LazyLock<Script> = LazyLock::new(|| joined(lua!("rebuild")));
pub(crate) static TRIM: LazyLock<Script> = LazyLock::new(|| joined(lua!("trim")));

fn joined(main: &str) -> Script {
    let include = |source: String, (line, part): (&str, &str)| source.replace(line, part);
    Script::new(PARTS.into_iter().fold(main.to_owned(), include))
}
