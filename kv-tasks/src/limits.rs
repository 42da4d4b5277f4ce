//! Every limit on flows and events. What exceeds one is refused before any task runs or, if
//! it depends on an earlier output, before its own task does.

/// The largest flow, in bytes: both as written and with its aliases expanded.
pub const MAX_FLOW_BYTES: usize = 1 << 20;
/// The largest event file, and the most that the templates of one field render, in bytes.
pub const MAX_EVENT_BYTES: usize = 16 << 20;
/// How deeply an event file's lists and maps, or those of a `val`, may nest. It is the most that
/// serde_json reads.
pub const MAX_JSON_DEPTH: usize = 127;
/// How deeply a flow's lists and maps may nest.
pub const MAX_FLOW_DEPTH: usize = 32;
/// The most YAML aliases in a flow.
pub const MAX_ALIASES: usize = 1000;
/// The most scalars, lists and maps in a flow, with its aliases expanded.
pub const MAX_FLOW_NODES: usize = 100_000;
/// The most `{{…}}` tags in one string.
pub const MAX_TEMPLATE_TAGS: usize = 1000;
/// How deeply a template's blocks and subexpressions may nest.
pub const MAX_TEMPLATE_DEPTH: usize = 16;
/// The most texts, expressions, blocks and passes of a loop that the templates of one field render.
pub const MAX_TEMPLATE_STEPS: usize = 100_000;
/// The most task runs that one execution can have. A task with several parents runs once for each
/// run of each of them.
pub const MAX_TASK_RUNS: usize = 1000;
/// The most memory that the outputs of one execution take while later tasks may still read them,
/// besides the newest, in bytes.
pub const MAX_KEPT_OUTPUT_BYTES: usize = 256 << 20;
/// The most items in a field that is a list with commas, such as a trigger's `specifier`.
pub const MAX_LIST_ITEMS: usize = 10_000;
/// The most keys and values in one listing for [n8n's nodes](crate::nodes), in bytes.
pub const MAX_NODE_LISTING_BYTES: usize = 16 << 20;
/// The most files and servers that stay open between tasks. A store that was closed for this is
/// opened again when a task needs it.
pub const MAX_OPEN_STORES: usize = 8;
