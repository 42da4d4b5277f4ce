use super::number::{rounded, with_unit};
use crate::harness::{Measurement, Section, Unit};

const SECTIONS: [(Section, &str); 3] = [
    (Section::Targets, "Against peers"),
    (Section::Reports, "Further comparisons"),
    (Section::Growth, "Growth"),
];

const HEADINGS: [&str; 12] = [
    "Row",
    "Work",
    "Against",
    "Ours",
    "Peer",
    "Ratio",
    "Spread",
    "Must",
    "Goal",
    "Reaches",
    "Our p99",
    "Peer's p99",
];

type Line = [String; HEADINGS.len()];

/// A Markdown table for each section that has rows, padded so that it reads well in a terminal.
pub fn tables(measurements: &[Measurement]) -> String {
    let tables = SECTIONS.into_iter().filter_map(|(section, title)| {
        let rows = measurements.iter().filter(|it| it.row.section == section);
        let lines: Vec<_> = rows.map(line).collect();
        (!lines.is_empty()).then(|| format!("### {title}\n\n{}", table(&lines)))
    });
    tables.collect::<Vec<_>>().join("\n")
}

fn line(measured: &Measurement) -> Line {
    let Measurement { row, ours, peer } = measured;
    let (ratio, (lowest, highest)) = (measured.ratio(), measured.spread());
    let [must, goal, reaches] = row.target.map_or_else(Default::default, |target| {
        let reaches = match ratio {
            _ if ratio >= target.goal => "Goal",
            _ if ratio >= target.must => "Must",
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
    [
        format!("`{}`", row.id),
        row.work.clone(),
        row.peer.clone(),
        with_unit(ours.median(), row.unit),
        with_unit(peer.median(), row.unit),
        rounded(ratio),
        format!("{}–{}", rounded(lowest), rounded(highest)),
        must,
        goal,
        reaches,
        latency(ours.p99),
        latency(peer.p99),
    ]
}

/// Leaves out the columns that no line fills.
fn table(lines: &[Line]) -> String {
    let columns: Vec<_> = (0..HEADINGS.len())
        .filter_map(|column| {
            let widths = lines.iter().map(|line| line[column].chars().count());
            let widest = widths.max().filter(|width| *width > 0)?;
            Some((column, widest.max(HEADINGS[column].len())))
        })
        .collect();
    let draw = |cell: &dyn Fn(usize, usize) -> String| {
        let padded = |&(column, width): &_| format!("| {:width$} ", cell(column, width));
        columns.iter().map(padded).collect::<String>() + "|\n"
    };
    let mut text = draw(&|column, _| HEADINGS[column].to_owned());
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
            "|2.00|2.00–2.00|2|8|Must|",
            "|1.20M/s|1.00k/s|1200|1200–1200|2|8|Goal|",
        ] {
            assert!(squeezed.contains(line), "{squeezed}");
        }
    }
}
