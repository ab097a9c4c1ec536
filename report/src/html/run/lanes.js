// The timeline's lanes, one for each device. Processes that share a device, or have none, get as many
// lanes as they need not to overlap.

const MAX_DEVICES_OF_A_WORKER = 1024;

function spansByProcess({ variants, tests, picksTests }) {
  const [all, picked] = [new Map(), picksTests && new Set(tests)];
  for (const variant of variants) {
    const own = new Map();
    const hasUnlisted = variant.unlisted.some(([, count]) => count > 0);
    for (const process of variant.processes) {
      const { start, ready, end, held_until: released, imports } = process;
      const spans = [{ what: "start-up", start, seconds: ready - start, name: "pytest starts" }];
      if (hasUnlisted) spans.push({ what: "others", start: ready, seconds: end - ready, name: "tests that are not listed" });
      for (const { file, start, seconds } of imports) spans.push({ what: "imports", start, seconds, name: `import of ${file}` });
      if (released) spans.push({ what: "held", start: end, seconds: released - end, name: "held for a shell" });
      own.set(process.id, spans);
      all.set(process, { spans, variant });
    }
    for (const test of variant.tests) {
      for (const { process, outcome, start, seconds } of test.kind === "test" ? test.attempts : []) {
        const what = picked && !picked.has(test) ? "others" : isBad(outcome) ? "failed" : "tests";
        own.get(process)?.push({ what, start, seconds, name: test.id, test });
      }
    }
  }
  return all;
}

// Each lane has a name, and its spans in the order in which they start.
function makeLanes(selected) {
  const devices = new Map();
  const lanesOf = (name) => devices.get(name) ?? devices.set(name, [{ name, end: 0, parts: [] }]).get(name);
  for (const { kind, workers } of selected.variants.filter((variant) => variant.kind && variant.kind !== "cpu")) {
    for (const worker of workers) {
      for (let device = 0; device < Math.min(worker.devices, MAX_DEVICES_OF_A_WORKER); device++) lanesOf(place(kind, worker.name, [device]));
    }
  }
  for (const [process, { spans, variant }] of [...spansByProcess(selected)].sort(([a], [b]) => a.start - b.start)) {
    const namesOf = ({ worker, devices }) => (devices.length ? devices.map((device) => [device]) : [[]]).map((indices) => place(variant.kind, worker, indices));
    for (const name of (process.ranks ?? [process]).flatMap(namesOf)) {
      const lanes = lanesOf(name);
      const lane = lanes.find((lane) => lane.end <= process.start) ?? lanes[lanes.push({ name, parts: [] }) - 1];
      lane.end = process.held_until ?? process.end;
      lane.parts.push(spans);
    }
  }
  const order = new Intl.Collator("en", { numeric: true });
  const lanes = [...devices.keys()].sort(order.compare).flatMap((name) => devices.get(name));
  return lanes.map(({ name, parts }) => ({ name, spans: parts.flat().sort((a, b) => a.start - b.start) }));
}
