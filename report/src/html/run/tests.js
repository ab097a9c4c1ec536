// A test's row, with its command and its attempts, and the lists of such rows.

const MAX_ATTEMPTS_SHOWN = 10;

const testKey = (list, test) => `${list} ${shortened(`${test.variant.name} ${test.id}`.trim())}${test.namesakes ? ` ${test.namesakes + 1}` : ""}`;

function traceback(text) {
  const lines = text.replace(/\x1b\[[0-9;]*m/g, "").replace(/^\n+/, "").split(/^(E .*)$/m);
  return preformatted(lines.map((part, index) => (index % 2 ? make("span", "raised", part) : part)));
}

function command(text) {
  // The clipboard's own interface is missing from a page that came over plain HTTP.
  const onclick = ({ target }) => {
    getSelection().selectAllChildren(target.previousSibling);
    target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  };
  const omitted = run.omitted_flags.length > 0 && make("p", "dim", `Add the run's ${run.omitted_flags.join(" and ")}, whose values are kept out of reports.`);
  return [make("div", "command", preformatted(text), make("button", { onclick }, "Copy")), omitted];
}

const rateText = ({ runs, failures }) => `${number(failures)} of ${counted(runs, "run")} failed (${+((100 * failures) / (runs || 1)).toFixed(1)}%)`;

function ratesByPlace(test) {
  const places = Map.groupBy(test.attempts.filter(({ worker }) => worker), ({ worker, devices }) => place(test.variant.kind, worker, devices));
  const hasFailed = ({ outcome }) => isBad(outcome) || (test.known_failure && outcome === "xfailed");
  return [...places].map(([name, own]) => make("p", "", `${name}: ${rateText({ runs: own.length, failures: own.filter(hasFailed).length })}`));
}

function attemptParts(test, attempt, index) {
  const detail = attempt.detail ?? {};
  const nowhere = test.reused ? `in run ${test.reused_from}, and reused` : "in no process";
  const where = attempt.worker === null ? nowhere : `on ${place(test.variant.kind, attempt.worker, attempt.devices)}`;
  const line = detail.location ? `, at ${detail.location.file}:${detail.location.line}` : "";
  const label = test.attempts.length > 1 && `${test.repeats ? "Run" : "Attempt"} ${index + 1} of ${test.attempts.length}: `;
  const streams = ["stdout", "stderr", "log"].filter((name) => detail[name]);
  return [
    make("p", "dim", label, make("span", attempt.outcome, attempt.outcome), ` ${where}, ${time(attempt.seconds)}${line}`),
    (detail.text || detail.message) && traceback(detail.text || detail.message),
    streams.map((name) => [make("p", "dim", `captured ${name}`), traceback(detail[name])]),
  ];
}

function testDetails(test) {
  const attempts = [...test.attempts].sort((a, b) => a.sequence - b.sequence).map((attempt, index) => [attempt, index]);
  // Of many runs, the failures are the ones worth reading.
  const telling = attempts.filter(([{ outcome }]) => outcome === test.outcome).slice(0, MAX_ATTEMPTS_SHOWN);
  const shown = test.repeats ? telling : attempts;
  return [
    test.known_failure && make("p", "", `A known failure: ${test.known_failure}`),
    test.command && command(test.command),
    test.repeats && ratesByPlace(test),
    shown.map(([attempt, index]) => attemptParts(test, attempt, index)),
  ];
}

function testRow(list, test) {
  const heading = [
    make("b", test.outcome, test.outcome),
    make("span", "name grows", test.id.length > MAX_NAME_LENGTH ? `${test.id.slice(0, MAX_NAME_LENGTH)}…` : test.id),
    marksOf(test).map((mark) => mark && tag(mark)),
    test.repeats && make("span", "", rateText(test.repeats)),
    test.variant.name && make("span", "dim", test.variant.name),
    make("span", "dim", time(test.seconds), !test.repeats && test.attempts.length > 1 && ` in ${test.attempts.length} attempts`),
  ];
  return folded(testKey(list, test), heading, () => testDetails(test));
}

const testList = (list, tests, size) => paged(list, tests, size, (test) => testRow(list, test), (test) => testKey(list, test));

function slowestTests({ tests }) {
  const slow = tests.filter((test) => test.seconds >= 0.005).sort((a, b) => b.seconds - a.seconds);
  return section("slowest", "Slowest tests", testList("slowest", slow, 10));
}

function allTests({ tests, variants }) {
  const unlisted = sum(variants.flatMap((variant) => variant.unlisted), ([, count]) => count);
  const until = isGoing() ? " while it goes" : "; `chipherd follow --html` lists them all";
  return section(
    "tests",
    "All tests",
    unlisted > 0 && make("p", "dim", `${counted(unlisted, "test")} that did not fail are left out of so large a run${until}.`),
    testList("tests", tests, 100) || make("p", "dim", run.tests.length ? "No test matches." : "No test has a result."),
  );
}
