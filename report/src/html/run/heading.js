// The top of a run's page: its verdict and counts, its variants, and the filters.

const MAX_STOPS = 5;

const countText = (count, name) => (name === "error" ? counted(count, name) : `${number(count)} ${name}`);

// Each test is counted once, by its outcome. Marks are among those, and follow.
function countsLine(counts) {
  const spell = (names) => separated(names.map((name) => counts[name] > 0 && make("span", name, countText(counts[name], name))), ", ");
  const marks = spell(MARKS);
  return [spell(OUTCOMES), marks.length > 0 && ["; among them ", marks]];
}

function stops() {
  const own = run.variants.filter((variant) => variant.stopped).map((variant) => `${variant.name} ${variant.stopped}`.trim());
  const isOnlyFlaky = ({ verdict, counts }) => verdict === "failed" && counts.flaky && !counts.failed && !counts.error;
  if (!run.variants.length && !run.check) own.push("This run has no results: it never began, is still going or was killed.");
  if (!isGoing() && run.variants.some(isOnlyFlaky)) own.push("Flaky tests fail this run (--fail-on-flaky).");
  return own.slice(0, MAX_STOPS).map((stop) => preformatted(stop));
}

const verdictWord = () => (isWaiting() ? "waiting" : run.verdict);
const isWaiting = () => isGoing() && run.variants.every((variant) => !variant.processes.length);
const verdictTitle = () => verdictWord().replace(/^./, (letter) => letter.toUpperCase());

function header(navigation) {
  const counts = tally(run.tests, run.variants);
  const [total, ofAll] = [totalOf(counts), (name) => sum(run.variants, (variant) => variant.counts[name] ?? 0)];
  const progress = isGoing() ? `${counted(total, "test")} done and ${number(ofAll("missing"))} known to come, after ${time(ageOf(run.id), 0)}` : `${counted(total, "test")} in ${time(run.seconds)}`;
  const selections = [...new Set(run.variants.map((variant) => variant.selection.join(" ")))].filter((text) => text);
  const facts = [
    run.exit_code !== null && `exit ${run.exit_code}`,
    run.check && `the outside check ${run.check}`,
    run.profile && `profile ${run.profile}`,
    run.commit?.slice(0, 12),
    run.submitter && `from ${run.submitter}`,
    `${run.started.slice(0, 19).replace("T", " ")} UTC`,
    run.baseline && `compared with ${run.baseline}`,
  ];
  const waits = isWaiting() ? run.variants.flatMap((variant) => variant.notes.slice(-1)).slice(0, 1) : [];
  return make(
    "header",
    "",
    navigation,
    make("h1", verdictWord(), verdictTitle()),
    run.variants.length > 0 && make("p", { id: "counts" }, isWaiting() ? `Submitted ${ago(run.id)}` : progress, total > 0 && [": ", countsLine(counts)]),
    ofAll("deselected") > 0 && make("p", "", `${number(ofAll("deselected"))} deselected`, selections.length > 0 && [" by ", make("span", "name", selections.join("; "))]),
    make("p", "dim", separated(facts, " · ")),
    waits.map((text) => make("p", "", text)),
    stops(),
  );
}

// The matrix, with its last axis across.
function variantButtons() {
  const lastValues = new Set(run.variants.map((variant) => variant.name.split(/,(?=[\w-]+=)/).at(-1)));
  const [chosen, byVariant] = [address.get("variant"), Map.groupBy(run.tests, (test) => test.variant)];
  const button = (variant) => {
    const verdict = isGoing() ? "running" : variant.verdict;
    const counts = countsLine(tally(byVariant.get(variant) ?? [], [variant]));
    const label = [make("b", verdict, verdict), " ", make("span", "name", variant.name), " · ", counts[0]];
    const own = toggleButton(label, chosen === variant.name, () => ({ variant: chosen === variant.name ? "" : variant.name }));
    if (variant.image) own.title = `${variant.image.name} ${variant.image.digest}`;
    return own;
  };
  const attributes = { class: "variants", "data-key": "variants", role: "group", "aria-label": "Variants", style: `--columns: ${lastValues.size > 4 ? 3 : lastValues.size}` };
  return run.variants.length > 1 && make("div", attributes, run.variants.map(button));
}

function filters(selected) {
  const options = run.variants.map(({ name }) => make("option", { value: name }, name));
  const onchange = ({ target }) => address.change({ variant: target.value }, true);
  const choice = run.variants.length > 1 && make("select", { name: "variant", "aria-label": "Variant", onchange }, new Option("All variants", ""), options);
  // The buttons are those of the whole run, so that none comes or goes under the pointer.
  const [ofRun, shown] = [tally(run.tests, run.variants), address.all("show")];
  const button = (name) => toggleButton(countText(selected.counts[name] ?? 0, name), shown.includes(name), () => ({ show: address.toggled("show", name) }), name);
  const buttons = [...OUTCOMES, ...MARKS].filter((name) => ofRun[name] || shown.includes(name)).map(button);
  const isFiltered = selected.picksTests || address.get("variant");
  const count = selected.picksTests ? selected.tests.length : totalOf(selected.counts);
  const status = isFiltered && `${number(count)} of ${counted(totalOf(ofRun), "test")} ${count === 1 ? "matches" : "match"}`;
  return [
    searchBar("Search names, errors, output and devices", choice),
    make("div", { class: "buttons", id: "filters", "data-key": "filters" }, buttons, make("span", { class: "dim", role: "status" }, status)),
  ];
}
