// Paints the timeline's lanes on its canvas.

// In the order of painting. Failures come last, so that even the shortest is visible.
const SPAN_COLOURS = { others: "--others", "start-up": "--startup", imports: "--imports", held: "--held", tests: "--tests", failed: "--bad" };
const AXIS_HEIGHT = 22;
const MAX_CHART_HEIGHT = 4000;

// Where lanes and times are on the canvas, while it shows the time from `from` to `to`.
function chartGeometry(canvas, laneCount, [from, to]) {
  const width = canvas.clientWidth;
  const [left, pitch] = [Math.min(150, width * 0.28), Math.min(matchMedia("(pointer: coarse)").matches ? 28 : 18, MAX_CHART_HEIGHT / laneCount)];
  const perSecond = (width - left) / (to - from);
  return {
    from, to, width, left, pitch, perSecond,
    height: AXIS_HEIGHT + laneCount * pitch,
    xOf: (seconds) => left + (seconds - from) * perSecond,
    timeAt: (x) => from + (Math.min(Math.max(x, left), width) - left) / perSecond,
    laneAt: (y) => Math.floor((y - AXIS_HEIGHT) / pitch),
  };
}

// Round times at least 60 pixels apart, each with as many digits as it takes to differ from the next.
function ticks({ from, to, perSecond, width }) {
  const rough = Math.max(60, width / 12) / perSecond;
  const unit = rough > 1800 ? 3600 : rough > 30 ? 60 : 1;
  const power = 10 ** Math.floor(Math.log10(Math.max(rough / unit, unit > 1 ? 1 : 0)));
  const step = unit * power * [1, 2, 5, 10].find((factor) => unit * power * factor >= rough);
  const decimals = Math.max(0, Math.ceil(-Math.log10(step) - 1e-9));
  const label = (seconds) => {
    const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
    const rest = step < 60 || !seconds ? `${(seconds % 60).toFixed(decimals)}s` : "";
    return `${hours ? `${hours}h` : ""}${minutes ? `${minutes}m` : ""}${rest}`;
  };
  const first = Math.ceil(from / step);
  const times = Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => +((first + index) * step).toFixed(decimals));
  return times.map((seconds) => [seconds, label(seconds)]);
}

// `cursor` is the lane and span to outline, and `dragged` the two ends of a drag in pixels.
function paintChart(canvas, lanes, geometry, cursor, dragged) {
  const { width, height, left, pitch, perSecond, xOf } = geometry;
  const ratio = Math.min(devicePixelRatio, 2);
  Object.assign(canvas, { width: width * ratio, height: height * ratio });
  const [pen, style] = [canvas.getContext("2d"), getComputedStyle(canvas)];
  const use = (colour) => (pen.fillStyle = pen.strokeStyle = style.getPropertyValue(colour));
  const [topOf, thickness] = [(row) => AXIS_HEIGHT + row * pitch, pitch > 6 ? pitch - 3 : pitch];
  pen.scale(ratio, ratio);
  pen.font = "12px system-ui, sans-serif";
  use("--idle");
  lanes.forEach((_, row) => pen.fillRect(left, topOf(row), width, thickness));
  for (const [what, colour] of Object.entries(SPAN_COLOURS)) {
    use(colour);
    lanes.forEach((lane, row) => {
      // Neighbouring bars are joined, since each would be faint if it is thinner than a pixel.
      const bars = [];
      for (const span of lane.spans) {
        if (span.what !== what) continue;
        const [x, length, last] = [xOf(span.start), span.seconds * perSecond, bars.at(-1)];
        const end = x + Math.max(length - (length > 6), what === "failed" ? 2 : what === "tests" ? 0.7 : 0);
        if (last && x - last[1] < 0.5) last[1] = Math.max(last[1], end);
        else if (end > 0 && x < width) bars.push([Math.max(x, 0), end]);
      }
      for (const [x, end] of bars) pen.fillRect(x, topOf(row), Math.min(end, width) - x, thickness);
    });
  }
  use("--ink");
  pen.lineWidth = 2;
  if (cursor) pen.strokeRect(xOf(cursor.span.start), topOf(cursor.row), Math.max(cursor.span.seconds * perSecond, 2), thickness);
  if (dragged) {
    pen.globalAlpha = 0.25;
    pen.fillRect(dragged[0], AXIS_HEIGHT, dragged[1] - dragged[0], height);
    pen.globalAlpha = 1;
  }
  pen.clearRect(0, 0, left, height);
  use("--dim");
  lanes.forEach((lane, row) => row % Math.ceil(14 / pitch) || pen.fillText(lane.name, 0, topOf(row) + Math.max(thickness / 2 + 4, 10), left - 8));
  for (const [seconds, label] of ticks(geometry)) {
    pen.fillRect(xOf(seconds), AXIS_HEIGHT - 12, 1, 10);
    if (xOf(seconds) + 4 + pen.measureText(label).width <= width) pen.fillText(label, xOf(seconds) + 4, AXIS_HEIGHT - 5);
  }
}
