//! Draws each target row as a bar from parity to its ratio, on a logarithmic axis.

use super::number::rounded;
use crate::harness::{Measurement, Section};

const WIDTH: f64 = 860.0;
const PLOT_LEFT: f64 = 200.0;
const PLOT_RIGHT: f64 = WIDTH - 80.0;
const TOP: f64 = 76.0;
const LINE: f64 = 24.0;

const STYLE: &str = "text{font:13px sans-serif;fill:#1f2328;dominant-baseline:central}\
    .end{text-anchor:end}.middle{text-anchor:middle}.title{font-weight:bold;font-size:15px}\
    .grid{stroke:#d8dee4}.parity,.spread{stroke:#1f2328}.met{fill:#79b8e8}.missed{fill:#f0a35e}\
    .must{fill:#1f2328}.goal{fill:#fff;stroke:#1f2328}";

/// The axis, from one power of ten to another.
struct Axis {
    lowest: i32,
    highest: i32,
}

impl Axis {
    fn covering(rows: &[&Measurement]) -> Self {
        let mut axis = Self {
            lowest: -1,
            highest: 1,
        };
        for measured in rows {
            let (lowest, highest) = measured.spread();
            let goal = measured.row.target.map_or(1.0, |target| target.goal);
            axis.lowest = axis.lowest.min(lowest.log10().floor() as i32);
            axis.highest = axis.highest.max(highest.max(goal).log10().ceil() as i32);
        }
        axis
    }

    fn x(&self, ratio: f64) -> f64 {
        let along =
            (ratio.log10() - f64::from(self.lowest)) / f64::from(self.highest - self.lowest);
        (PLOT_LEFT + along * (PLOT_RIGHT - PLOT_LEFT)).round()
    }
}

pub(super) fn chart(measurements: &[Measurement]) -> String {
    let in_chart = |it: &&Measurement| it.row.section == Section::Targets;
    let rows: Vec<_> = measurements.iter().filter(in_chart).collect();
    let axis = Axis::covering(&rows);
    let bottom = TOP + LINE * rows.len() as f64;
    let height = bottom + 36.0;
    let mut parts = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}">"#),
        format!(r##"<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>"##),
        text(
            16.0,
            22.0,
            "title",
            "Ours over the peer's: right of 1× is better",
        ),
        legend(),
    ];
    for power in axis.lowest..=axis.highest {
        let ratio = 10_f64.powi(power);
        let (x, class) = (axis.x(ratio), if power == 0 { "parity" } else { "grid" });
        parts.push(line((x, TOP), (x, bottom), class));
        parts.push(text(x, bottom + 16.0, "middle", &format!("{ratio}×")));
    }
    for (index, measured) in rows.into_iter().enumerate() {
        parts.extend(bar(&axis, TOP + LINE * (index as f64 + 0.5), measured));
    }
    parts.join("\n") + "\n</svg>\n"
}

fn bar(axis: &Axis, y: f64, measured: &Measurement) -> Vec<String> {
    let (ratio, (lowest, highest)) = (measured.ratio(), measured.spread());
    let target = measured.row.target;
    let missed = target.is_some_and(|target| ratio < target.must);
    let (left, right) = (axis.x(ratio.min(1.0)), axis.x(ratio.max(1.0)));
    let mut parts = vec![
        text(PLOT_LEFT - 12.0, y, "end", &measured.row.id),
        block(left, right, y, if missed { "missed" } else { "met" }),
        line((axis.x(lowest), y), (axis.x(highest), y), "spread"),
        text(WIDTH - 16.0, y, "end", &format!("{}×", rounded(ratio))),
    ];
    if let Some(target) = target {
        parts.push(dot(axis.x(target.must), y, "must"));
        parts.push(dot(axis.x(target.goal), y, "goal"));
    }
    parts
}

fn legend() -> String {
    let y = 50.0;
    [
        block(200.0, 220.0, y, "met"),
        text(226.0, y, "", "median"),
        block(296.0, 316.0, y, "missed"),
        text(322.0, y, "", "under target"),
        line((430.0, y), (450.0, y), "spread"),
        text(456.0, y, "", "spread of rounds"),
        dot(592.0, y, "must"),
        text(602.0, y, "", "target"),
        dot(660.0, y, "goal"),
        text(670.0, y, "", "goal"),
    ]
    .concat()
}

/// `words` are our own labels and row ids, which hold no markup.
fn text(x: f64, y: f64, class: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" class="{class}">{words}</text>"#)
}

fn line((x1, y1): (f64, f64), (x2, y2): (f64, f64), class: &str) -> String {
    format!(r#"<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" class="{class}"/>"#)
}

fn block(left: f64, right: f64, y: f64, class: &str) -> String {
    let (top, width) = (y - 8.0, (right - left).max(1.0));
    format!(r#"<rect x="{left}" y="{top}" width="{width}" height="16" class="{class}"/>"#)
}

fn dot(x: f64, y: f64, class: &str) -> String {
    format!(r#"<circle cx="{x}" cy="{y}" r="3.5" class="{class}"/>"#)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::example;

    #[test]
    fn a_bar_runs_from_parity_to_its_ratio_on_an_axis_that_holds_them_all() {
        // Four powers of ten, of 145 each, with parity after the first.
        let svg = chart(&[example("slow", 100.0), example("fast", 1e6)]);
        assert!(svg.contains(r#"x="200" y="80" width="145" height="16" class="missed""#));
        assert!(svg.contains(r#"x="345" y="104" width="435" height="16" class="met""#));
    }
}
