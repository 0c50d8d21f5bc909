//! The headline ratios as a bar chart.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const AHEAD: RGBColor = RGBColor(0x2b, 0x6c, 0xb0);
const BEHIND: RGBColor = RGBColor(0xc0, 0x56, 0x21);

/// Writes an SVG with a bar from 1x to each row's ratio, on a logarithmic scale.
pub fn write(path: &Path, ratios: &[(String, f64)]) -> Result<()> {
    let rows = ratios.len() as f64;
    let area = SVGBackend::new(path, (720, 56 + 20 * ratios.len() as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let end = |pick: fn(f64, f64) -> f64| ratios.iter().map(|row| row.1).fold(1.0, pick);
    // The names stand to the left of every bar.
    let names = end(f64::min) / 1.1;
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .caption("Speed against the fastest peer (log scale)", ("sans-serif", 20))
        .build_cartesian_2d((names / 3.5..end(f64::max) * 1.8).log_scale(), -rows..0.0)?;
    let font = |side| TextStyle::from(("sans-serif", 16)).pos(Pos::new(side, VPos::Center));
    for (row, (name, ratio)) in ratios.iter().enumerate() {
        let (y, colour) = (-0.5 - row as f64, if *ratio < 1.0 { BEHIND } else { AHEAD });
        let bar = Rectangle::new([(1.0, y - 0.35), (*ratio, y + 0.35)], colour.filled());
        let figure = format!("{ratio:.*}x", if *ratio < 10.0 { 2 } else { 0 });
        chart.draw_series([bar])?;
        chart.draw_series([
            Text::new(name.clone(), (names, y), font(HPos::Right)),
            Text::new(figure, (ratio.max(1.0) * 1.05, y), font(HPos::Left)),
        ])?;
    }
    chart.draw_series([PathElement::new([(1.0, 0.0), (1.0, -rows)], BLACK)])?;
    Ok(area.present()?)
}
