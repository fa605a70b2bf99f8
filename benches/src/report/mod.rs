//! The benchmark report: its rows, and their rendering as a table and a chart.

mod chart;
mod row;
mod table;

pub use chart::chart;
pub use row::{Line, Row};
pub(crate) use row::{Target, Unit};
pub use table::{conditions, table};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::Lacking;
    use crate::race::Samples;

    #[test]
    fn a_missing_tool_is_no_failure() {
        let row = Row::new("a < b", &Samples::new(vec![0.003])).against("other", &Samples::new(vec![0.004]));
        let mut lines = Line::all("one", Ok(vec![row.target(Target::AtMost(0.5))]));
        lines.extend(Line::all("two", Err(Lacking("no tool".into()).into())));
        lines.extend(Line::all("three", Err(anyhow::anyhow!("it\nbroke"))));
        assert_eq!(lines.iter().map(Line::has_failed).collect::<Vec<_>>(), [false, false, true]);
        let text = table(&lines);
        for part in ["3.00 ms", "0.75 ×", "missed", "two: not measured: no tool", "three: FAILED: it broke"] {
            assert!(text.contains(part), "{text}");
        }
        assert!(chart(&lines).contains("a &lt; b"));
    }
}
