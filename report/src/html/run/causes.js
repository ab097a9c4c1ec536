// Failures, grouped by their cause.

function gistOf(test) {
  const { message = "", text = "" } = lastFailure(test)?.detail ?? {};
  const raised = message === "collection failure" && text.match(/^E .*$/gm)?.at(-1).slice(1);
  return (raised || message).trim().replace(/^(.*:)[ ]*\n\s*/, "$1 ").split("\n")[0].slice(0, MAX_NAME_LENGTH);
}

// A cause has `#` for each number, so a real message stands for it.
function causeHeading(cause, tests) {
  const gist = gistOf(tests[0]) || cause;
  const similar = tests.some((test) => gistOf(test) !== gistOf(tests[0])) ? " (and similar)" : "";
  return cause.startsWith("assertion at ") ? `${gist}${similar} at ${cause.slice("assertion at ".length)}` : gist + similar;
}

// What these failures have in common that the rest of the run has not.
function causeScope(tests) {
  const failing = [...new Set(tests.map((test) => test.variant))];
  const allHave = (variants, [axis, value]) => variants.every((variant) => variant.cell[axis] === value);
  const shared = Object.entries(failing[0].cell).filter((pair) => allHave(failing, pair) && !allHave(run.variants, pair));
  let variants = `in ${failing.length} of ${run.variants.length} variants`;
  if (failing.length === run.variants.length) variants = failing.length > 1 && "in all variants";
  else if (shared.length) variants = `only ${shared.map((pair) => pair.join("=")).join(", ")}`;
  else if (failing.length === 1) variants = `only ${failing[0].name}`;

  // A file's tests share a device as a rule, so it takes several files to point at a device.
  const placeOf = ({ worker, devices }, { kind }) => worker && place(kind, worker, devices);
  const places = new Set(tests.map((test) => placeOf(lastFailure(test) ?? {}, test.variant)));
  const isElsewhere = (variant) => variant.processes.some((process) => !places.has(placeOf(process, variant)));
  const isOnOneDevice = places.size === 1 && new Set(tests.map((test) => test.file)).size > 2 && failing.some(isElsewhere);
  return [variants, isOnOneDevice && [...places][0] && `only on ${[...places][0]}`].filter((part) => part).join(", ");
}

// New failures come first, and tests that never ran because the run stopped come last.
function causesOf(tests) {
  const isKnown = (test) => Number(test.baseline === "known");
  const hasRun = ([test]) => Number(test.attempts.at(-1)?.worker != null || test.kind === "fault");
  const groups = [...Map.groupBy(tests.filter((test) => test.group), (test) => test.group).values()];
  for (const group of groups) group.sort((a, b) => isKnown(a) - isKnown(b));
  return groups.sort((a, b) => hasRun(b) - hasRun(a) || isKnown(a[0]) - isKnown(b[0]) || b.length - a.length);
}

function causeRow(tests) {
  const [{ key, list, heading, where }, counts] = [tests[0].group, tally(tests)];
  const marks = ["new", "known"].map((name) => counts[name] && tag(name, counts[name] === tests.length ? name : `${number(counts[name])} ${name}`));
  const summary = [make("b", "failed", `${number(tests.length)} ×`), make("span", "name grows", heading), marks, where && make("span", "dim", where)];
  return folded(key, summary, () => testList(list, tests, 5), testKey(list, tests[0]));
}

function causes({ tests }) {
  const groups = causesOf(tests);
  const heading = `${counted(groups.length, "cause")} of ${counted(sum(groups, (group) => group.length), "failure")}`;
  return section("causes", heading, paged("causes", groups, 30, causeRow, ([test]) => test.group.key));
}
