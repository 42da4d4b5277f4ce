use crate::harness::Unit;

/// Three significant digits, or all of the whole part.
pub(super) fn rounded(number: f64) -> String {
    let decimals = (2.0 - number.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{number:.decimals$}")
}

pub(super) fn with_unit(figure: f64, unit: Unit) -> String {
    let scales: &[_] = match unit {
        Unit::PerSecond => &[(1e6, "M/s"), (1e3, "k/s"), (1.0, "/s")],
        Unit::Seconds => &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs"), (1e-9, " ns")],
        Unit::Bytes => &[(1e6, " MB"), (1e3, " kB"), (1.0, " B")],
    };
    let fitting = scales.iter().find(|(scale, _)| figure >= *scale);
    let (scale, suffix) = fitting.unwrap_or(&scales[scales.len() - 1]);
    format!("{}{suffix}", rounded(figure / scale))
}
