// The timeline's controls, for a mouse, a finger and a keyboard. Its zoom is in the address.

const MIN_SECONDS_SHOWN = 0.001;
const MIN_DRAG_PIXELS = 6;
const TIMELINE_HINT = "Point at a bar or tap it for its name, and drag to zoom. With the keyboard: arrows, + and -, and Enter for the test.";

const timeline = { lanes: [], cursor: null, dragged: null };

const wholeRun = () => [0, Math.max(run.seconds, MIN_SECONDS_SHOWN)];
const timelineCanvas = () => document.querySelector("canvas");
const timelineGeometry = () => chartGeometry(timelineCanvas(), timeline.lanes.length, timeShown());

function timeShown() {
  const [from, to] = address.get("zoom").split("-").map(Number);
  return from >= 0 && to - from >= MIN_SECONDS_SHOWN / 2 && to <= wholeRun()[1] + 1 ? [from, to] : wholeRun();
}

function zoomTo(middle, seconds) {
  const [whole, length] = [wholeRun()[1], Math.max(seconds, MIN_SECONDS_SHOWN)];
  const from = Math.min(Math.max(middle - length / 2, 0), whole - length);
  address.change({ zoom: length >= whole ? "" : `${from.toFixed(5)}-${(from + length).toFixed(5)}` });
}

// Scales the time that is shown, around the outlined bar if there is one, or moves it by a share of itself.
function zoomBy(factor, shift = 0) {
  const [[from, to], span] = [timeShown(), !shift && timeline.cursor?.span];
  zoomTo(span ? span.start + span.seconds / 2 : (from + to) / 2 + shift * (to - from), (to - from) * factor);
}

function openTest(test) {
  const key = testKey("tests", test);
  const filters = applyFilters().tests.includes(test) ? {} : { q: "", show: [] };
  address.write({ ...filters, open: [...address.all("open").filter((own) => own !== key), key] }, true);
  drawAndReveal();
}

function point(row, span) {
  timeline.cursor = span && { row, span };
  const { name, seconds, test } = span ?? {};
  const text = span && `${name.slice(0, 300)} ${test?.variant.name ?? ""}: ${time(seconds)} on ${timeline.lanes[row].name} `;
  const button = test?.variant && make("button", { onclick: () => openTest(test) }, "Show this test");
  byKey("pointed").replaceChildren(span ? make("span", "", make("span", "name", text), button) : TIMELINE_HINT);
  paintTimeline();
}

function pointAt({ offsetX, offsetY, pointerType }) {
  const { timeAt, laneAt, perSecond } = timelineGeometry();
  const [at, row, slack] = [timeAt(offsetX), laneAt(offsetY), (pointerType === "touch" ? 8 : 1) / perSecond];
  const hit = timeline.lanes[row]?.spans.filter((span) => span.start - slack <= at && at <= span.start + span.seconds + slack) ?? [];
  const span = hit.find((own) => own.what === "failed") ?? hit.findLast((own) => own.start <= at) ?? hit[0];
  if (span && span !== timeline.cursor?.span) point(row, span);
}

function moveCursor(rows, steps) {
  const used = timeline.lanes.flatMap((lane, row) => (lane.spans.length ? [row] : []));
  if (!used.length) return;
  const [from, to] = timeShown();
  const { row: before = used[0], span: last } = timeline.cursor ?? {};
  const row = (last && used[used.indexOf(before) + rows]) ?? before;
  const { spans } = timeline.lanes[row];
  const near = () => spans.find((span) => span.start + span.seconds >= (last?.start ?? from)) ?? spans.at(-1);
  const span = last && row === before ? (spans[spans.indexOf(last) + steps] ?? last) : near();
  point(row, span);
  if (span.start > to || span.start + span.seconds < from) zoomBy(1);
}

const TIMELINE_KEYS = {
  ArrowLeft: () => moveCursor(0, -1),
  ArrowRight: () => moveCursor(0, 1),
  ArrowUp: () => moveCursor(-1, 0),
  ArrowDown: () => moveCursor(1, 0),
  "+": () => zoomBy(0.5),
  "=": () => zoomBy(0.5),
  "-": () => zoomBy(2),
  Escape: () => zoomBy(Infinity),
  Enter: () => timeline.cursor?.span.test?.variant && openTest(timeline.cursor.span.test),
};

const CANVAS_HANDLERS = {
  onkeydown(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !TIMELINE_KEYS[event.key]) return;
    event.preventDefault();
    TIMELINE_KEYS[event.key]();
  },
  onpointerdown(event) {
    // With the capture, a drag that ends past the edge still ends here.
    event.target.setPointerCapture(event.pointerId);
    timeline.dragged = [event.offsetX, event.offsetX];
    pointAt(event);
  },
  onpointermove(event) {
    if (!timeline.dragged) return pointAt(event);
    timeline.dragged[1] = event.offsetX;
    paintTimeline();
  },
  onpointerup() {
    const ends = timeline.dragged ?? [0, 0];
    const [one, other] = ends.map(timelineGeometry().timeAt);
    timeline.dragged = null;
    if (Math.abs(ends[1] - ends[0]) >= MIN_DRAG_PIXELS && one !== other) zoomTo((one + other) / 2, Math.abs(other - one));
    else paintTimeline();
  },
  onpointercancel() {
    timeline.dragged = null;
    paintTimeline();
  },
};

function paintTimeline() {
  if (timelineCanvas()) paintChart(timelineCanvas(), timeline.lanes, timelineGeometry(), timeline.cursor, timeline.dragged);
}

// Call `paintTimeline` once this is on the page.
function timelineSection(selected) {
  timeline.lanes = makeLanes(selected);
  const { row, span: last } = timeline.cursor ?? {};
  const span = timeline.lanes[row]?.spans.find((own) => own.start === last.start && own.name === last.name);
  timeline.cursor = span && { row, span };
  if (last && !span) byKey("pointed")?.replaceChildren(TIMELINE_HINT);

  const kinds = Object.entries(SPAN_COLOURS).filter(([what]) => timeline.lanes.some((lane) => lane.spans.some((own) => own.what === what)));
  const legend = [...kinds, ["idle", "--idle"]].map(([what, colour]) => legendEntry(colour, what === "others" ? "other tests" : what));
  const controls = [["Zoom in", 0.5], ["Zoom out", 2], ["Earlier", 1, -0.5], ["Later", 1, 0.5], ["Whole run", Infinity]];
  const button = ([label, ...how]) => make("button", { onclick: () => zoomBy(...how) }, label);
  const canvas = { tabindex: 0, role: "application", "aria-label": "What each device did over time", "data-kept": "canvas", ...CANVAS_HANDLERS };
  return section(
    "timeline",
    "Timeline",
    timeline.lanes.length > 0 && [
      make("div", "buttons", controls.map(button)),
      make("div", "legend dim", legend),
      make("canvas", canvas),
      make("p", { class: "pointed dim", role: "status", "data-key": "pointed", "data-kept": "name" }, TIMELINE_HINT),
    ],
  );
}

addEventListener("resize", paintTimeline);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paintTimeline);
