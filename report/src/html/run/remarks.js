// What a run has to say besides its failures: what runs now, flaky tests, devices, notes and warnings.

const tagged = (variant, text) => (variant.name ? `[${variant.name}] ${text}` : text);
const linesThatMatch = (lines, matches) => [...new Set(lines)].filter((line) => matches(() => line.toLowerCase()));

function runningNow({ variants, matches }) {
  const isShown = (own) => variants.some(({ name }) => name === own.variant) && matches(() => Object.values(own).join("\n").toLowerCase());
  const row = ({ place, activity, variant, since }) =>
    make("div", "row", make("b", "", place), make("span", "name grows", activity), make("span", "dim", variant), make("span", "dim", time(Math.max(ageOf(run.id) - since, 0), 0)));
  return section("running", "Running now", paged("running", (run.running ?? []).filter(isShown), 8, row));
}

function flakyTests({ tests }) {
  const flaky = tests.filter((test) => test.flaky);
  return section("flaky", counted(flaky.length, "flaky test"), testList("flaky", flaky, 10));
}

function quarantines({ variants, matches }) {
  const lines = variants.flatMap(({ kind, quarantined }) => quarantined.map(({ worker, device, why }) => `${place(kind, worker, [device])} is quarantined: it ${why}`));
  return section("quarantines", "Quarantined devices", linesThatMatch(lines, matches).map((line) => make("p", "quarantined", line)));
}

function notes({ variants, matches }) {
  const lines = [...run.notes, ...variants.flatMap((variant) => variant.notes.map((note) => tagged(variant, note)))];
  return section("notes", "Notes", paged("notes", linesThatMatch(lines, matches), 5, (line) => make("div", "row", line)));
}

function warnings({ variants, matches }) {
  const all = variants.flatMap((variant) => variant.warnings).filter(({ text, tests }) => matches(() => [text, ...tests].join("\n").toLowerCase()));
  const groups = [...Map.groupBy(all, ({ text }) => text)].map(([text, own]) => ({ text, count: sum(own, ({ count }) => count), tests: [...new Set(own.flatMap(({ tests }) => tests))] }));
  const keyOfWarning = ({ text }) => `warnings ${hashOf(text)}`;
  const row = (warning) => {
    const heading = [make("b", "skipped", `${number(warning.count)} ×`), make("span", "name grows", warning.text.trim().split("\n")[0].slice(0, MAX_NAME_LENGTH))];
    return folded(keyOfWarning(warning), heading, () => [preformatted(warning.text), warning.tests.map((id) => make("p", "name", id))]);
  };
  return section("warnings", counted(groups.length, "warning"), paged("warnings", groups.sort((a, b) => b.count - a.count), 5, row, keyOfWarning));
}
