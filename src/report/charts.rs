//! Draws a run's charts as SVG: pass@k, pass@t for batched and sequential repair, the heat map of
//! gains over resampling, and the share of tasks solved within a token budget.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::estimate::Mode;
use super::summary::{AtK, Summary, Within};
use super::versus::{Cell, Grid, PassAtT};
use crate::record::to_text;

type Panel<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn std::error::Error>>;

const PANEL: (u32, u32) = (480, 340);
const FONT: (&str, u32) = ("sans-serif", 15);
const RESAMPLING: RGBColor = RGBColor(70, 70, 70);
/// The Okabe-Ito palette, whose colours colour-blind readers can tell apart.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

/// A curve of pass rates with their intervals, plotted against tokens or samples.
struct Series {
    name: String,
    colour: RGBColor,
    /// Each point holds x, the pass rate, and the lower and upper ends of its interval.
    points: Vec<[f64; 4]>,
}

type Chart<'a> = Box<dyn Fn(&Panel<'_>) -> Drawn + 'a>;

fn charts<'a>(summary: &'a Summary<'_>) -> Vec<Chart<'a>> {
    let curves = |title, along, series: Vec<Series>| -> Chart<'a> {
        Box::new(move |panel| lines(panel, title, along, &series))
    };
    let mut charts = Vec::new();
    if !summary.solved_within.is_empty() {
        charts.push(curves("solved within a budget", "generated tokens", vec![by_budget(summary)]));
    }
    if summary.pass_at_k.len() > 1 {
        let series = vec![by_samples(&summary.pass_at_k)];
        charts.push(curves("pass@k of first programs (unbiased)", "k", series));
        if let Some(grid) = summary.versus_resampling.as_ref().map(|versus| &versus.generated) {
            charts.push(Box::new(|panel| heat_map(panel, &grid.cells)));
            for (title, mode) in
                [("pass@t, batched", Mode::Batched), ("pass@t, sequential", Mode::Sequential)]
            {
                charts.push(curves(title, "generated tokens", by_tokens(grid, mode)));
            }
        }
    }
    charts
}

fn picture(size: (u32, u32), draw: impl FnOnce(&Panel<'_>) -> Drawn) -> String {
    let mut text = String::new();
    let root = SVGBackend::with_string(&mut text, size).into_drawing_area();
    root.fill(&WHITE)
        .map_err(Into::into)
        .and_then(|()| draw(&root))
        .expect("a string takes any drawing");
    // The closing tag is written when the area is dropped.
    drop(root);
    text
}

/// An SVG for each chart, so that a narrow page can put one below another.
pub fn each(summary: &Summary<'_>) -> Vec<String> {
    charts(summary).iter().map(|chart| picture(PANEL, chart)).collect()
}

/// All the charts in one SVG, under the names of the model and the tasks. `None` for a run with no curve.
pub fn svg(summary: &Summary<'_>) -> Option<String> {
    let charts = charts(summary);
    let session = summary.sessions.last()?;
    let tasks = session.task_file.as_ref().map_or(String::new(), |file| format!(" of {file}"));
    let title = format!("{}, {} tasks{tasks}", session.model, summary.tasks);
    let side = charts.len().isqrt() as u32;
    let draw = |root: &Panel<'_>| {
        let panels = root.titled(&title, FONT)?.split_evenly((side as usize, side as usize));
        charts.iter().zip(&panels).try_for_each(|(chart, panel)| chart(panel))
    };
    (side > 0).then(|| picture((side * PANEL.0, side * PANEL.1 + 2 * FONT.1), draw))
}

/// Plots a value for each training step, with a moving average whose window is a tenth of the
/// steps.
pub fn training_curve(name: &str, values: &[f64]) -> String {
    let (low, high) =
        values.iter().fold((0.0, 1e-3), |(low, high), &it| (it.min(low), it.max(high)));
    let window = values.len().div_ceil(10);
    let mean = |at: usize| {
        let recent = &values[(at + 1).saturating_sub(window)..=at];
        (at as f64 + 1.0, recent.iter().sum::<f64>() / recent.len() as f64)
    };
    picture(PANEL, |panel| {
        let mut chart = ChartBuilder::on(panel);
        chart.margin(12).x_label_area_size(38).y_label_area_size(48);
        let mut chart =
            chart.build_cartesian_2d(0.0..values.len() as f64 + 1.0, low..1.05 * high)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .x_desc("step")
            .x_labels((values.len() + 1).min(10))
            .x_label_formatter(&|step| format!("{step:.0}"))
            .y_desc(name)
            .draw()?;
        let dot = |(step, &value): (usize, &f64)| {
            Circle::new((step as f64, value), 2, COLOURS[0].mix(0.3).filled())
        };
        chart.draw_series((1..).zip(values).map(dot))?;
        Ok(chart
            .draw_series(LineSeries::new((0..values.len()).map(mean), COLOURS[0].stroke_width(2)))
            .map(drop)?)
    })
}

fn by_budget(summary: &Summary<'_>) -> Series {
    let point =
        |Within { tokens, solved_share: it }: &Within| [*tokens as f64, it.value, it.low, it.high];
    let points = summary.solved_within.iter().map(point).collect();
    Series { name: to_text(&summary.strategy), colour: COLOURS[0], points }
}

fn by_samples(curve: &[AtK]) -> Series {
    let points = curve
        .iter()
        .map(|it| [it.k as f64, it.unbiased.value, it.unbiased.low, it.unbiased.high])
        .collect();
    Series { name: "resampling".into(), colour: RESAMPLING, points }
}

fn by_tokens(grid: &Grid, mode: Mode) -> Vec<Series> {
    let point = |it: &PassAtT| {
        let tokens = if mode == Mode::Batched { it.batched_tokens } else { it.sequential_tokens };
        [tokens, it.pass.value, it.pass.low, it.pass.high]
    };
    let resampling = Series {
        name: "resampling".into(),
        colour: RESAMPLING,
        points: grid.resampling.iter().map(point).collect(),
    };
    let trees =
        axis(&grid.cells, |it| it.repairs).into_iter().zip(COLOURS).map(|(repairs, colour)| {
            let cells =
                grid.cells.iter().map(|cell| &cell.pass_at_t).filter(|it| it.repairs == repairs);
            Series {
                name: format!("{repairs} repair(s) a program"),
                colour,
                points: cells.map(point).collect(),
            }
        });
    [resampling].into_iter().chain(trees).collect()
}

fn axis(cells: &[Cell], of: fn(&PassAtT) -> usize) -> Vec<usize> {
    std::collections::BTreeSet::from_iter(cells.iter().map(|cell| of(&cell.pass_at_t)))
        .into_iter()
        .collect()
}

fn lines(panel: &Panel<'_>, title: &str, along: &str, series: &[Series]) -> Drawn {
    let most = |part: usize| {
        series.iter().flat_map(|it| &it.points).map(|point| point[part]).fold(0.05, f64::max)
    };
    let mut chart = ChartBuilder::on(panel);
    chart.caption(title, FONT).margin(12).x_label_area_size(38).y_label_area_size(48);
    let mut chart =
        chart.build_cartesian_2d(0.0..1.03 * most(0), 0.0..(105.0 * most(3)).min(100.0))?;
    let whole =
        |value: &f64| if value.fract() == 0.0 { format!("{value:.0}") } else { String::new() };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .x_labels(7)
        .x_desc(along)
        .y_desc("tasks passed, %")
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .draw()?;
    for Series { name, colour, points } in series {
        let colour = *colour;
        let at = |part: usize| points.iter().map(move |point| (point[0], 100.0 * point[part]));
        chart.draw_series([Polygon::new(
            at(2).chain(at(3).rev()).collect::<Vec<_>>(),
            colour.mix(0.1),
        )])?;
        let line = chart
            .draw_series(LineSeries::new(at(1), colour.filled().stroke_width(2)).point_size(3))?;
        line.label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2)));
    }
    Ok(chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .background_style(WHITE.mix(0.8))
        .draw()?)
}

fn heat_map(panel: &Panel<'_>, cells: &[Cell]) -> Drawn {
    let columns = axis(cells, |it| it.programs);
    let rows = axis(cells, |it| it.repairs);
    let panel = panel
        .margin(12, 12, 12, 12)
        .titled("pass rate over resampling's, at equal samples", FONT)?;
    let centred = TextStyle::from(("sans-serif", 13)).pos(Pos::new(HPos::Center, VPos::Center));
    let write = |area: &Panel<'_>, text: &str| {
        let (width, height) = area.dim_in_pixel();
        area.draw_text(text, &centred, (width as i32 / 2, height as i32 / 2))
    };
    let (body, foot) = panel.split_vertically(panel.dim_in_pixel().1 - 30);
    let (side, body) = body.split_horizontally(80);
    let foot = foot.split_horizontally(80).1;
    for (area, programs) in foot.split_evenly((1, columns.len())).iter().zip(&columns) {
        write(area, &format!("{programs} program(s)"))?;
    }
    for (area, repairs) in side.split_evenly((rows.len(), 1)).iter().zip(rows.iter().rev()) {
        write(area, &format!("{repairs} repair(s)"))?;
    }
    let shapes = rows
        .iter()
        .rev()
        .flat_map(|repairs| columns.iter().map(move |programs| (*programs, *repairs)));
    for (area, shape) in body.split_evenly((rows.len(), columns.len())).iter().zip(shapes) {
        let cell =
            cells.iter().find(|cell| (cell.pass_at_t.programs, cell.pass_at_t.repairs) == shape);
        let ratio = cell
            .and_then(|cell| cell.equal_samples)
            .map(|gain| gain.ratio.value)
            .filter(|ratio| ratio.is_finite());
        let shade = |ratio: f64| {
            COLOURS[usize::from(ratio < 1.0)].mix((2.0 * (ratio - 1.0).abs()).min(0.7))
        };
        area.margin(1, 1, 1, 1).fill(&ratio.map_or(BLACK.mix(0.06), shade))?;
        write(area, &ratio.map_or("too few drawn".into(), |ratio| format!("{ratio:.2}")))?;
    }
    Ok(())
}
