// The run as `--json` has it, with what the sections need to know of each test, and the filters.

let run = null;

const OUTCOMES = ["failed", "error", "missing", "passed", "skipped", "xfailed", "xpassed", "collected"];
const MARKS = ["new", "known", "fixed", "flaky", "reused", "known-failure"];
const MAX_NAME_LENGTH = 500;

const isBad = (outcome) => outcome === "failed" || outcome === "error" || outcome === "missing";
const isGoing = () => run.exit_code === null && run.variants.length > 0;
const marksOf = (test) => [test.baseline, test.flaky && "flaky", test.reused && "reused", test.known_failure && "known-failure"];
const lastFailure = (test) => test.attempts.findLast((attempt) => isBad(attempt.outcome));

// In a large run, a test that has nothing to say but its outcome comes as an array.
function expandTests({ tests, processes }) {
  const byId = new Map(processes.map((process) => [process.id, process]));
  return tests.map((test) => {
    if (!Array.isArray(test)) return test;
    const [id, outcome, process, start, seconds] = test;
    const { worker = null, devices } = byId.get(process) ?? {};
    return { id, kind: "test", outcome, attempts: [{ outcome, process, worker, devices, start, seconds }] };
  });
}

function loadRun(saved) {
  run = { ...saved, tests: [] };
  for (const variant of run.variants) {
    variant.tests = expandTests(variant);
    const seen = new Map();
    for (const test of variant.tests) {
      if (isGoing() && !test.outcome) continue;
      test.variant = variant;
      test.namesakes = seen.get(test.id) ?? 0;
      seen.set(test.id, test.namesakes + 1);
      test.outcome ??= variant.counts.missing ? "missing" : "collected";
      test.seconds = sum(test.attempts, (attempt) => attempt.seconds);
      run.tests.push(test);
    }
    // The pool lists only the notable tests of a very large run.
    const listed = tally(variant.tests);
    variant.unlisted = ["passed", "skipped", "xfailed", "xpassed"].map((name) => [name, Math.max(variant.counts[name] - (listed[name] ?? 0), 0)]);
  }
  const failures = run.tests.filter((test) => isBad(test.outcome));
  for (const [name, tests] of Map.groupBy(failures, (test) => test.cause ?? "no result")) {
    const group = { key: `causes ${hashOf(name)}`, list: `cause-${hashOf(name)}`, heading: causeHeading(name, tests), where: causeScope(tests) };
    for (const test of tests) test.group = group;
  }
}

// The count of each outcome and each mark.
function tally(tests, variantsWithUnlisted = []) {
  const counts = {};
  const add = (name, count = 1) => name && (counts[name] = (counts[name] ?? 0) + count);
  for (const test of tests) {
    add(test.outcome);
    for (const mark of marksOf(test)) add(mark);
  }
  for (const [name, count] of variantsWithUnlisted.flatMap((variant) => variant.unlisted)) add(name, count);
  return counts;
}

const totalOf = (counts) => sum(OUTCOMES, (name) => counts[name] ?? 0);

function hashOf(text) {
  let hash = 0;
  for (let index = 0; index < text.length; index++) hash = (Math.imul(hash, 31) + text.charCodeAt(index)) >>> 0;
  return hash.toString(36);
}

// Keeps an address short, whatever a test is called.
const shortened = (text) => (text.length > 200 ? `${text.slice(0, 180)}~${hashOf(text)}` : text).toWellFormed();

function searchText(test) {
  const ofAttempt = ({ worker, devices, detail }) => [
    worker && place(test.variant.kind, worker, devices),
    detail?.location && `at ${detail.location.file}:${detail.location.line}`,
    ...["message", "text", "stdout", "stderr", "log"].map((name) => detail?.[name]),
  ];
  const own = [test.id, test.variant.name, test.outcome, ...marksOf(test), test.known_failure, test.group?.heading, test.group?.where];
  own.push(test.repeats ? rateText(test.repeats) : test.attempts.length > 1 && `${test.attempts.length} attempts`);
  return [...own, ...test.attempts.flatMap(ofAttempt)].filter((part) => part).join("\n").toLowerCase();
}

// What the address selects. `found` is before the filter by outcome, and `tests` after it.
function applyFilters() {
  const [name, shown, matches] = [address.get("variant"), address.all("show"), searched()];
  const variants = run.variants.filter((variant) => !name || variant.name === name);
  const isSearching = address.get("q").trim() !== "";
  const found = run.tests.filter((test) => (!name || test.variant.name === name) && matches(() => (test.text ??= searchText(test))));
  const isShown = (test) => shown.includes(test.outcome) || marksOf(test).some((mark) => shown.includes(mark));
  return {
    variants,
    matches,
    counts: tally(found, isSearching ? [] : variants),
    tests: shown.length ? found.filter(isShown) : found,
    picksTests: isSearching || shown.length > 0,
  };
}
