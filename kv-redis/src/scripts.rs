//! The Lua scripts, each joined from the files in `lua/`.

use crate::net::Script;
use std::sync::LazyLock;

macro_rules! scripts {
    ($($name:ident = $($file:literal)+;)+) => {$(
        pub(crate) static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!($(include_str!(concat!("lua/", $file, ".lua"))),+))
        });
    )+};
}

scripts! {
    APPLY = "layout" "fetch" "segments" "counter" "apply" "commit";
    DESTROY = "layout" "ownership" "destroy";
    LIST = "layout" "fetch" "list";
    OPEN = "layout" "ownership" "open";
    REBUILD = "layout" "rebuild";
    TRIM = "layout" "segments" "trim";
}
