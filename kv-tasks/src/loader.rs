//! From a document to checked tasks.

use crate::document::{Document, Member, Node, Shape, is_null, line, member};
use crate::fields::Spec;
use crate::kinds::{Kind, concurrency_lock};
use crate::limits::MAX_TASK_RUNS;
use crate::report::Branch;
use crate::spelling::{abridged, distance, unknown};
use crate::task::{Given, Parent, Task};
use crate::template::{Source, Template};
use crate::variables::Variables;
use kv_core::{Result, Scope};
use std::sync::Arc;

const NAME: &str = "name";
const DEPENDS_ON: &str = "depends_on";
const SHAPE: &str = "a flow is a list of tasks, bare or under flow.tasks";

/// Gives the flow's name and its tasks.
pub(crate) fn load(document: Document<'_>) -> Result<(Option<String>, Vec<Task>)> {
    let root = document.parse()?;
    let (name, list) = match &root.value {
        Shape::Map(members) => unwrap_flow(document, &root, members)?,
        _ => (None, &root),
    };
    let items = match &list.value {
        Shape::List(items) if !items.is_empty() => items,
        _ => return Err(document.fault(list, format_args!("there are no tasks: {SHAPE}"))),
    };
    let mut loader = Loader {
        document,
        origin: document.origin.into(),
        tasks: Vec::new(),
        runs: Vec::new(),
    };
    for item in items {
        loader.add(item)?;
    }
    Ok((name, loader.tasks))
}

fn unwrap_flow<'a>(
    document: Document<'_>,
    root: &'a Node,
    members: &'a [Member],
) -> Result<(Option<String>, &'a Node)> {
    let misshapen = |at| document.fault(at, SHAPE);
    let flow = expected(document, members, "flow")?.ok_or_else(|| misshapen(root))?;
    let Shape::Map(members) = &flow.value else {
        return Err(misshapen(flow));
    };
    let tasks = expected(document, members, "tasks")?.ok_or_else(|| misshapen(flow))?;
    let Some(node) = expected(document, members, NAME)? else {
        return Ok((None, tasks));
    };
    let name = document.scalar_text(node).unwrap_or_default();
    Scope::workflow(&name).map_err(|error| document.fault(node, error.context("flow.name")))?;
    Ok((Some(name), tasks))
}

/// A member of a map whose other members belong to other tools, unless one is a slip for this one.
fn expected<'a>(
    document: Document<'_>,
    members: &'a [Member],
    name: &str,
) -> Result<Option<&'a Node>> {
    let found = member(members, name);
    let mut keys = members.iter().map(|(key, _)| key);
    match keys.find(|key| key.value != name && distance(&key.value, name) <= 1) {
        Some(slip) if found.is_none() => {
            Err(document.fault(slip, unknown("field", &slip.value, [name])))
        }
        _ => Ok(found),
    }
}

struct Loader<'a> {
    document: Document<'a>,
    origin: Arc<str>,
    tasks: Vec<Task>,
    /// How often each task can run in one execution.
    runs: Vec<usize>,
}

impl Loader<'_> {
    fn add(&mut self, item: &Node) -> Result<()> {
        let (kind, members) = self.kind_and_fields(item)?;
        let fields = self.fields(kind, members)?;
        let task = Task {
            name: self.name(item, members)?.into(),
            kind,
            parents: self.parents(members)?,
            fields,
            origin: self.origin.clone(),
            line: line(item),
        };
        if kind == Kind::Trigger && !self.tasks.is_empty() {
            return Err(self
                .document
                .fault(item, "a trigger must be the flow's first task"));
        }
        task.check(&Variables::none())?;

        let runs = task.parents.iter().map(|parent| self.runs[parent.task]);
        self.runs.push(runs.sum::<usize>().max(1));
        if self.runs.iter().sum::<usize>() > MAX_TASK_RUNS {
            let message = format!("the flow is past the limit of {MAX_TASK_RUNS} task runs");
            return Err(self.document.fault(item, message));
        }
        self.tasks.push(task);
        Ok(())
    }

    fn kind_and_fields<'n>(&self, item: &'n Node) -> Result<(Kind, &'n [Member])> {
        let misshapen = || {
            let message = "a task is one KIND: with its fields indented below it";
            self.document.fault(item, message)
        };
        let Shape::Map(members) = &item.value else {
            return Err(misshapen());
        };
        let [(name, body)] = members.as_slice() else {
            return Err(misshapen());
        };
        let Some(kind) = Kind::named(&name.value) else {
            let message = unknown("kind of task", &name.value, Kind::ALL.map(Kind::name));
            return Err(self.document.fault(name, message));
        };
        match &body.value {
            Shape::Map(members) => Ok((kind, members)),
            _ => Err(misshapen()),
        }
    }

    fn name(&self, item: &Node, members: &[Member]) -> Result<String> {
        let node = member(members, NAME);
        let name = node.and_then(|node| self.document.scalar_text(node));
        let fault = |message: &str| self.document.fault(node.unwrap_or(item), message);
        let Some(name) = name.filter(|name| !name.trim().is_empty()) else {
            return Err(fault("the task needs a name"));
        };
        match self.tasks.iter().find(|task| *task.name == name) {
            Some(first) => Err(fault(&format!(
                "the task at line {} is also named {:?}",
                first.line,
                abridged(name)
            ))),
            None => Ok(name),
        }
    }

    fn fields(&self, kind: Kind, members: &[Member]) -> Result<Vec<Given>> {
        let specs: Vec<Spec> = kind.fields().map(|field| field.spec()).collect();
        let earlier: Vec<_> = self.names().collect();
        let mut fields: Vec<Given> = Vec::new();
        for (key, node) in members {
            let written = key.value.as_str();
            if [NAME, DEPENDS_ON].contains(&written) {
                continue;
            }
            let named = |spec: &&Spec| spec.name == written || spec.alias == Some(written);
            let Some(spec) = specs.iter().find(named) else {
                let valid = specs.iter().map(|spec| spec.name).chain([NAME, DEPENDS_ON]);
                let message = unknown(&format!("{} field", kind.name()), written, valid);
                return Err(self.document.fault(key, message));
            };
            if fields.iter().any(|given| given.name == spec.name) {
                return Err(self
                    .document
                    .fault(key, format_args!("{} is given twice", spec.name)));
            }
            if spec.text_levels == 0 || !is_null(node) {
                let source = Source {
                    document: self.document,
                    field: written,
                    text_levels: spec.text_levels,
                    marks_expressions: kind.is_from_n8n(),
                    earlier_tasks: &earlier,
                };
                fields.push(Given {
                    name: spec.name,
                    template: Template::compile(&source, node)?,
                    line: line(key),
                });
            }
        }
        Ok(fields)
    }

    fn parents(&self, members: &[Member]) -> Result<Vec<Parent>> {
        let Some(node) = member(members, DEPENDS_ON) else {
            let previous = self.tasks.len().checked_sub(1);
            let branch = Branch::Idle;
            return Ok(Vec::from_iter(previous.map(|task| Parent { task, branch })));
        };
        let names = match &node.value {
            Shape::List(names) => names,
            _ => std::slice::from_ref(node),
        };
        let mut parents = Vec::new();
        for name in names {
            let fault = |message: &str| {
                self.document
                    .fault(name, format_args!("{DEPENDS_ON}: {message}"))
            };
            let text = self.document.scalar_text(name);
            let text = text.ok_or_else(|| fault("expected the name of an earlier task"))?;
            let parent = self.parent(&text).map_err(|message| fault(&message))?;
            if parents.contains(&parent) {
                return Err(fault(&format!("{:?} is listed twice", abridged(text))));
            }
            parents.push(parent);
        }
        Ok(parents)
    }

    fn parent(&self, text: &str) -> Result<Parent, String> {
        let place = |name| self.names().position(|earlier| earlier == name);
        if let Some(task) = place(text) {
            let branch = Branch::Idle;
            return Ok(Parent { task, branch });
        }
        let (name, output) = text.rsplit_once('.').unwrap_or((text, ""));
        let Some(task) = place(name) else {
            return Err(unknown("earlier task", text, self.names()));
        };
        if !concurrency_lock::may_branch(&self.tasks[task]) {
            return Err(format!(
                "{:?} has one output; only a lock check has two",
                abridged(name)
            ));
        }
        let mut branches = Branch::ALL.into_iter();
        match branches.find(|branch| branch.as_str().eq_ignore_ascii_case(output)) {
            Some(branch) => Ok(Parent { task, branch }),
            None => Err(unknown("output", output, Branch::ALL.map(Branch::as_str))),
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.tasks.iter().map(|task| &*task.name)
    }
}
