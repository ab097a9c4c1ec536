// The pool over time: device time, waiting times, and the flakiest and slowest tests.

const RECENT_OUTCOMES = { ".": ["passed", "·"], F: ["failed", "F"], R: ["flaky", "R"] };

function usageRows(name, shares, matches) {
  const most = Math.max(...shares.map((share) => share.device_seconds));
  const row = ({ name, runs, device_seconds }) =>
    make("div", "row", make("span", "grows", name || "none"), bar([["--tests", device_seconds]], most), make("span", "amount", make("b", "", time(device_seconds, 1)), ` in ${counted(runs, "run")}`));
  return paged(name, shares.filter((share) => matches(() => lowered(share.name))), 10, row);
}

function waitRows({ waits, waits_by_day }) {
  const row = ({ name, runs, median, ninetieth, longest }) =>
    make("div", "row", make("b", "", name), make("span", "grows", `median ${time(median, 1)}, 9 in 10 within ${time(ninetieth, 1)}, longest ${time(longest, 1)}`), make("span", "dim", counted(runs, "run")));
  return waits && [make("p", "dim", "From a run's submission to its first process. Days are in UTC."), row(waits), paged("waits", waits_by_day, 7, row)];
}

function historyRows(list, tests, matches) {
  const keyOfTest = (test) => `${list} ${test.suite} ${test.kind} ${test.id.slice(0, 200)}`.toWellFormed();
  const failure = ({ run, message }) => make("p", "", `${ago(run)}, in `, runLink(run), ": ", make("span", "name", message));
  const row = (test) => {
    const outcomes = [...test.recent].map((letter) => RECENT_OUTCOMES[letter] ?? ["dim", letter]);
    const recent = make("span", { class: "name recent", role: "img", "aria-label": outcomes.map(([name]) => name).join(", ") || "no runs" }, outcomes.map(([name, sign]) => make("b", name, sign)));
    const heading = [make("b", "", time(test.seconds)), make("span", "name grows", test.id.slice(0, 500)), recent, make("span", "dim", `${test.suite} ${test.kind}`)];
    return folded(keyOfTest(test), heading, () => (test.failures.length ? test.failures.map(failure) : make("p", "dim", "No failure of it is on record.")));
  };
  const found = tests.filter((test) => matches(() => lowered(test.id, test.suite, test.kind, test.failures.map(({ message }) => message))));
  return paged(list, found, 10, row, keyOfTest);
}

function overTimeView({ periods, flakiest, slowest }) {
  const period = periods.find(({ days }) => String(days) === address.get("days")) ?? periods[1];
  const matches = searched();
  const choose = ({ days }) => toggleButton(days === 1 ? "Last 24 hours" : `Last ${days} days`, days === period.days, () => ({ days: String(days) }));
  const key = make("p", "dim", "By each test's recent runs, of any age. The latest is last: · passed, F failed, R passed when tried again.");
  const [flaky, slow] = [historyRows("flakiest", flakiest, matches), historyRows("slowest", slowest, matches)];
  return {
    summary: make("div", "buttons", periods.map(choose)),
    sections: [
      !period.by_profile.length && make("p", "dim", "No run has ended in that time."),
      section("by-profile", "Device time by profile", usageRows("by-profile", period.by_profile, matches)),
      section("by-submitter", "Device time by who submitted", usageRows("by-submitter", period.by_submitter, matches)),
      section("waits", "Waiting times", waitRows(period)),
      section("flakiest", "Flakiest tests", flaky ? [key, flaky] : make("p", "dim", flakiest.length ? "None matches." : "No test has been flaky.")),
      section("slowest", "Slowest tests", slow),
    ],
  };
}
