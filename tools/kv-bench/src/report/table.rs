use super::number::{rounded, with_unit};
use crate::harness::{Measurement, Section, Unit, quantile};

impl Section {
    pub(super) fn title(self) -> String {
        match self {
            Self::Targets => "Against peers".to_owned(),
            Self::Reports => "Further comparisons".to_owned(),
            Self::Latency => "Latency of a lone request".to_owned(),
            Self::Growth(backend) => format!("Growth: {backend}"),
        }
    }

    /// What it calls the two sides.
    fn sides(self) -> [&'static str; 2] {
        match self {
            Self::Targets | Self::Reports => ["Ours", "Peer"],
            Self::Latency => ["p99", "Median"],
            Self::Growth(_) => ["Ours", "Baseline"],
        }
    }
}

/// Each section that has rows, in the order of their first.
pub(super) fn sections(measurements: &[Measurement]) -> Vec<Section> {
    let mut sections = Vec::new();
    for measured in measurements {
        if !sections.contains(&measured.row.section) {
            sections.push(measured.row.section);
        }
    }
    sections
}

const COLUMNS: usize = 12;

type Line = [String; COLUMNS];

fn headings([ours, peer]: [&str; 2]) -> Line {
    let p99 = format!("{peer}'s p99");
    [
        "Row", "Work", "Against", ours, peer, "Ratio", "Spread", "Target", "Goal", "Reaches",
        "Our p99", &p99,
    ]
    .map(str::to_owned)
}

/// A Markdown table for each section that has rows, padded so that it reads well in a terminal.
pub fn tables(measurements: &[Measurement]) -> String {
    let titled = |it: Section| format!("## {}\n\n{}", it.title(), table_of(it, measurements));
    Vec::from_iter(sections(measurements).into_iter().map(titled)).join("\n")
}

pub(super) fn table_of(section: Section, measurements: &[Measurement]) -> String {
    let rows = measurements.iter().filter(|it| it.row.section == section);
    table(&headings(section.sides()), &Vec::from_iter(rows.map(line)))
}

/// A row's one figure: its ratio or, where it has no peer, its own median.
pub fn brief(measured: &Measurement) -> String {
    match measured.row.section {
        Section::Latency => with_unit(measured.ours.median(), measured.row.unit),
        _ => format!("{}×", rounded(measured.ratio())),
    }
}

fn line(measured: &Measurement) -> Line {
    let Measurement { row, ours, peer } = measured;
    let (ratio, (lowest, highest)) = (measured.ratio(), measured.spread());
    let [must, goal, reaches] = row.target.map_or_else(Default::default, |target| {
        let reaches = match ratio {
            _ if ratio >= target.goal => "goal",
            _ if ratio >= target.must => "target",
            _ => "**neither**",
        };
        [
            target.must.to_string(),
            target.goal.to_string(),
            reaches.to_owned(),
        ]
    });
    let latency =
        |p99: Option<f64>| p99.map_or_else(String::new, |it| with_unit(it, Unit::Seconds));
    let [ratio, spread] = if row.section == Section::Latency {
        let [lowest, highest] = [0.0, 1.0].map(|it| latency(Some(quantile(&ours.figures, it))));
        [String::new(), format!("{lowest}–{highest}")]
    } else if ours.figures.len() == 1 {
        [rounded(ratio), "one round".to_owned()]
    } else {
        [
            rounded(ratio),
            format!("{}–{}", rounded(lowest), rounded(highest)),
        ]
    };
    [
        format!("`{}`", row.id),
        row.work.clone(),
        row.peer.clone(),
        with_unit(ours.median(), row.unit),
        with_unit(peer.median(), row.unit),
        ratio,
        spread,
        must,
        goal,
        reaches,
        latency(ours.p99),
        latency(peer.p99),
    ]
}

/// Leaves out the columns that no line fills.
fn table(headings: &Line, lines: &[Line]) -> String {
    let columns: Vec<_> = (0..COLUMNS)
        .filter_map(|column| {
            let widths = lines.iter().map(|line| line[column].chars().count());
            let widest = widths.max().filter(|width| *width > 0)?;
            Some((column, widest.max(headings[column].len())))
        })
        .collect();
    let draw = |cell: &dyn Fn(usize, usize) -> String| {
        let padded = |&(column, width): &_| format!("| {:width$} ", cell(column, width));
        columns.iter().map(padded).collect::<String>() + "|\n"
    };
    let mut text = draw(&|column, _| headings[column].clone());
    text += &draw(&|_, width| "-".repeat(width));
    for line in lines {
        text += &draw(&|column, _| line[column].clone());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::example;

    #[test]
    fn each_line_says_which_target_its_ratio_reaches() {
        let rows = [
            example("a", 1990.0),
            example("b", 2000.0),
            example("c", 1.2e6),
        ];
        let squeezed = tables(&rows).replace(' ', "");
        for line in [
            "|`a`|put|bare<driver>|1.99k/s|1.00k/s|1.99|1.99–1.99|2|8|**neither**|2.50ms|2.50ms|",
            "|2.00|2.00–2.00|2|8|target|",
            "|1.20M/s|1.00k/s|1200|1200–1200|2|8|goal|",
        ] {
            assert!(squeezed.contains(line), "{squeezed}");
        }
    }
}
