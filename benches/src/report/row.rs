//! The rows of the report, and the evaluation of their targets.

use crate::program::Lacking;
use crate::race::Samples;

/// The unit of the samples, which also selects their display format.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Unit {
    /// Seconds, shown as a duration.
    Time,
    /// The seconds that this many calls took, shown as a rate.
    Calls(usize),
    /// The seconds that this many bytes took, shown as a rate.
    Bytes(usize),
    /// Bytes.
    Memory,
}

/// The bound that a row's median must meet.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Target {
    /// The row has no target.
    None,
    /// The maximum ratio to the baseline.
    AtMost(f64),
    /// The minimum ratio to the baseline.
    AtLeast(f64),
    /// The maximum overhead over the baseline, in milliseconds.
    Adds(f64),
    /// The exclusive upper bound, in megabytes.
    Under(f64),
}

/// The samples of one prx operation, with the baseline that they are compared to.
#[derive(Debug, Clone)]
pub struct Row {
    pub(super) label: String,
    pub(super) samples: Samples,
    pub(super) baseline: Option<(String, Samples)>,
    pub(super) unit: Unit,
    pub(super) target: Target,
}

impl Row {
    pub(crate) fn new(label: impl Into<String>, samples: &Samples) -> Self {
        Self { label: label.into(), samples: samples.clone(), baseline: None, unit: Unit::Time, target: Target::None }
    }

    pub(crate) fn against(self, name: impl Into<String>, samples: &Samples) -> Self {
        Self { baseline: Some((name.into(), samples.clone())), ..self }
    }

    pub(crate) fn unit(self, unit: Unit) -> Self {
        Self { unit, ..self }
    }

    pub(crate) fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    fn is_rate(&self) -> bool {
        matches!(self.unit, Unit::Calls(_) | Unit::Bytes(_))
    }

    /// The ratio of the medians, as they are shown.
    pub(super) fn compute_ratio(&self) -> Option<f64> {
        let cost = self.samples.median() / self.baseline.as_ref()?.1.median();
        Some(if self.is_rate() { cost.recip() } else { cost })
    }

    pub(super) fn compute_overhead_milliseconds(&self) -> Option<f64> {
        Some((self.samples.median() - self.baseline.as_ref()?.1.median()) * 1e3)
    }

    pub(super) fn is_met(&self) -> Option<bool> {
        match self.target {
            Target::None => None,
            Target::AtMost(maximum) => Some(self.compute_ratio()? <= maximum),
            Target::AtLeast(minimum) => Some(self.compute_ratio()? >= minimum),
            Target::Adds(maximum) => Some(self.compute_overhead_milliseconds()? <= maximum),
            Target::Under(megabytes) => Some(self.samples.median() < megabytes * 1e6),
        }
    }
}

/// A line of the table.
pub struct Line {
    pub(super) group: &'static str,
    pub(super) row: anyhow::Result<Row>,
}

impl Line {
    /// One line per row of `group`, or a single line with the error in `rows`.
    pub fn all(group: &'static str, rows: anyhow::Result<Vec<Row>>) -> Vec<Self> {
        match rows {
            Ok(rows) => rows.into_iter().map(|row| Self { group, row: Ok(row) }).collect(),
            Err(error) => vec![Self { group, row: Err(error) }],
        }
    }

    /// Whether the measurement failed for a reason other than a missing tool.
    pub fn has_failed(&self) -> bool {
        self.row.as_ref().is_err_and(|error| !error.is::<Lacking>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_row(value: f64, baseline: f64) -> Row {
        Row::new("a < b", &Samples::new(vec![value])).against("other", &Samples::new(vec![baseline]))
    }

    #[test]
    fn targets_are_evaluated_as_upper_or_lower_bounds() {
        assert_eq!(create_row(1.0, 2.0).target(Target::AtMost(0.5)).is_met(), Some(true));
        assert_eq!(create_row(1.1, 2.0).target(Target::AtMost(0.5)).is_met(), Some(false));
        assert_eq!(create_row(1.2, 1.0).unit(Unit::Bytes(1)).target(Target::AtLeast(0.8)).is_met(), Some(true));
        assert_eq!(create_row(1.3, 1.0).unit(Unit::Bytes(1)).target(Target::AtLeast(0.8)).is_met(), Some(false));
        assert_eq!(create_row(0.0026, 0.002).target(Target::Adds(0.5)).is_met(), Some(false));
        assert_eq!(create_row(21e6, 0.0).target(Target::Under(20.0)).is_met(), Some(false));
        assert_eq!(create_row(1.0, 1.0).is_met(), None);
    }
}
