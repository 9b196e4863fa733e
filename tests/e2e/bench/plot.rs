//! Charts in SVG.

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 240.0;
/// The edges of the area inside a panel's axes.
const LEFT: f64 = 50.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = HEIGHT - 40.0;
const COLOURS: [&str; 5] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"];

/// Its texts go into the SVG as they are.
pub struct Panel {
    pub title: String,
    pub x_label: &'static str,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

impl Line {
    /// How many of `times` have passed, over time.
    pub fn counting(name: &str, mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        let stride = times.len().div_ceil(100);
        let mut points = vec![(0.0, 0.0), (times[0], 0.0)];
        let counted = times.iter().enumerate().map(|(n, time)| (*time, (n + 1) as f64));
        points.extend(counted.rev().step_by(stride).rev());
        Self { name: name.into(), points }
    }
}

/// From zero to at least `most`, in round steps.
fn ticks(most: f64) -> Vec<f64> {
    let most = most.max(1.0);
    let magnitude = 10f64.powf((most / 5.0).log10().floor());
    let steps = [1.0, 2.0, 5.0, 10.0].map(|factor| factor * magnitude);
    let step = steps.into_iter().find(|step| most / step <= 5.0).unwrap_or(most);
    (0..=(most / step).ceil() as u32).map(|n| (f64::from(n) * step * 10.0).round() / 10.0).collect()
}

fn text(x: f64, y: f64, attributes: &str, words: impl std::fmt::Display) -> String {
    format!("<text x='{x:.0}' y='{y:.0}' {attributes}>{words}</text>\n")
}

impl Panel {
    fn draw(&self) -> String {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let xs = ticks(points().map(|point| point.0).fold(0.0, f64::max));
        let ys = ticks(points().map(|point| point.1).fold(0.0, f64::max));
        let across = |x: f64| LEFT + (RIGHT - LEFT) * x / xs[xs.len() - 1];
        let up = |y: f64| BOTTOM - (BOTTOM - TOP) * y / ys[ys.len() - 1];

        let mut svg = text(LEFT, 20.0, "font-weight='bold'", &self.title);
        svg += &text((LEFT + RIGHT) / 2.0, BOTTOM + 32.0, "text-anchor='middle'", self.x_label);
        for &x in &xs {
            svg += &text(across(x), BOTTOM + 16.0, "text-anchor='middle'", x);
        }
        for &y in &ys {
            svg += &format!("<path d='M{LEFT} {:.0}H{RIGHT}' stroke='#ddd'/>\n", up(y));
            svg += &text(LEFT - 6.0, up(y) + 4.0, "text-anchor='end'", y);
        }
        for (n, (line, colour)) in self.lines.iter().zip(COLOURS).enumerate() {
            let point = |&(x, y): &(f64, f64)| format!("{:.1},{:.1}", across(x), up(y));
            let points = Vec::from_iter(line.points.iter().map(point)).join(" ");
            let style = format!("fill='none' stroke='{colour}' stroke-width='2'");
            svg += &format!("<polyline {style} points='{points}'/>\n");
            svg += &text(LEFT + 160.0 * n as f64, 38.0, &format!("fill='{colour}'"), &line.name);
        }
        svg
    }
}

/// Two to a row.
pub fn draw(panels: &[Panel]) -> String {
    let width = WIDTH * panels.len().min(2) as f64;
    let mut svg = canvas(width, HEIGHT * panels.len().div_ceil(2) as f64);
    for (n, panel) in panels.iter().enumerate() {
        let (x, y) = (WIDTH * (n % 2) as f64, HEIGHT * (n / 2) as f64);
        svg += &format!("<g transform='translate({x} {y})'>\n{}</g>\n", panel.draw());
    }
    svg + "</svg>\n"
}

fn canvas(width: f64, height: f64) -> String {
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n"
    )
}

/// Horizontal bars, each divided into the same parts.
pub struct Bars {
    pub parts: &'static [&'static str],
    /// A name, and where each part ends.
    pub rows: Vec<(&'static str, Vec<f64>)>,
    pub unit: &'static str,
}

impl Bars {
    pub fn draw(&self) -> String {
        const ROW: f64 = 30.0;
        let (left, right, bottom) = (170.0, 2.0 * WIDTH - 20.0, TOP + ROW * self.rows.len() as f64);
        let xs = ticks(self.rows.iter().flat_map(|(_, ends)| ends).copied().fold(0.0, f64::max));
        let across = |x: f64| left + (right - left) * x / xs[xs.len() - 1];
        let block = |x: f64, y: f64, width: f64, colour| {
            format!("<rect x='{x:.1}' y='{y}' width='{width:.1}' height='18' fill='{colour}'/>\n")
        };
        let mut svg = canvas(2.0 * WIDTH, bottom + 44.0);
        svg += &text((left + right) / 2.0, bottom + 34.0, "text-anchor='middle'", self.unit);
        for &x in &xs {
            svg += &format!("<path d='M{:.0} {TOP}V{bottom}' stroke='#ddd'/>\n", across(x));
            svg += &text(across(x), bottom + 16.0, "text-anchor='middle'", x);
        }
        for (n, (part, colour)) in self.parts.iter().zip(COLOURS).enumerate() {
            let x = left + 110.0 * n as f64;
            svg += &(block(x, 14.0, 18.0, colour) + &text(x + 24.0, 27.0, "", part));
        }
        for (n, (name, ends)) in self.rows.iter().enumerate() {
            let (y, mut start) = (TOP + 6.0 + ROW * n as f64, left);
            svg += &text(left - 8.0, y + 13.0, "text-anchor='end'", name);
            for (end, colour) in ends.iter().map(|end| across(*end)).zip(COLOURS) {
                svg += &block(start, y, end - start, colour);
                start = end;
            }
        }
        svg + "</svg>\n"
    }
}
