//! The chart: a bar for each row whose target is a ratio.

use super::row::{Line, Row, Target};

const WIDTH: f64 = 900.0;
const LINE: f64 = 24.0;
/// Where the bars begin, and the length of a ratio of 1.
const LEFT: f64 = 540.0;
const SCALE: f64 = 150.0;
/// A longer bar is cut off. Its label still gives the figure.
const LONGEST: f64 = 2.0;

/// The chart, as SVG.
pub fn chart(lines: &[Line]) -> String {
    let bars: Vec<_> = lines.iter().filter_map(|line| bar(line.row.as_ref().ok()?)).collect();
    let (bottom, even) = (LINE * (bars.len() as f64 + 1.5), LEFT + SCALE);
    let placed = |(at, bar)| format!("<g transform='translate(0 {})'>{bar}</g>\n", LINE * (at as f64 + 1.5));
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='12' y='22' font-weight='bold'>Time with prx, as a multiple of the other's. Shorter is better. The \
         black mark is the target, and orange misses it.</text>\n\
         <path d='M{even} 32V{bottom}' stroke='#bbb'/><text x='{even}' y='{label}' text-anchor='middle'>1 ×</text>\n\
         {bars}</svg>\n",
        height = bottom + LINE,
        label = bottom + 14.0,
        bars = bars.into_iter().enumerate().map(placed).collect::<String>(),
    )
}

fn bar(row: &Row) -> Option<String> {
    let (cost, most) = match row.target {
        Target::AtMost(most) => (row.compute_ratio()?, most),
        Target::AtLeast(least) => (row.compute_ratio()?.recip(), least.recip()),
        _ => return None,
    };
    let colour = if row.is_met()? { "#4878b0" } else { "#e08a2e" };
    let (what, other) = (escaped(&row.label), escaped(&row.baseline.as_ref()?.0));
    let (length, mark) = (cost.min(LONGEST) * SCALE, LEFT + most * SCALE);
    Some(format!(
        "<text x='{}' y='13' text-anchor='end'>{what} <tspan fill='#666'>/ {other}</tspan></text>\
         <rect x='{LEFT}' width='{length:.1}' height='17' fill='{colour}'/>\
         <path d='M{mark:.1} -2v21' stroke='black' stroke-width='2'/>\
         <text x='{}' y='13' text-anchor='end'>{cost:.2} ×</text>",
        LEFT - 8.0,
        WIDTH - 10.0,
    ))
}

fn escaped(text: &str) -> String {
    text.replace('`', "").replace('&', "&amp;").replace('<', "&lt;")
}
