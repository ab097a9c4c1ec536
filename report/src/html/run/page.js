// A run's page. A file has the run in it, and a pool's coordinator is asked for it.

const embedded = document.getElementById("run");
const SECTIONS = [runningNow, causes, quarantines, flakyTests, notes, warnings, deviceTime, timelineSection, slowestTests, allTests];

function draw() {
  if (drawWithoutData(run)) return;
  const selected = applyFilters();
  const navigation = !embedded && make("nav", "", make("a", { href: ".." }, "The pool"), make("span", "dim", `run ${run.id}`), forgetTokenButton());
  const results = make("div", { class: "results", "data-key": "results" }, SECTIONS.map((show) => show(selected)));
  showPage(`${verdictTitle()}: ${run.profile ?? "chipherd"}`, header(navigation), make("main", "", variantButtons(), filters(selected), results, connectionAlert()));
  paintTimeline();
}

// Returns whether the run has ended.
function receiveRun(saved) {
  const isFirst = !run;
  loadRun(saved);
  const [only, second] = causesOf(run.tests);
  // A single cause pushes no other out of sight, so it starts open.
  if (isFirst && only && !second && !location.href.includes("#")) {
    address.change({ open: [only[0].group.key, testKey(only[0].group.list, only[0])] });
  } else if (isFirst) drawAndReveal();
  else draw();
  return run.exit_code !== null;
}

if (embedded) receiveRun(JSON.parse(embedded.textContent));
else connection.poll(`../api/runs/${location.pathname.split("/").at(-1)}`, receiveRun);
