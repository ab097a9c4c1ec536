// The pool as it is now: its queue, what is out of service, and who holds each device.

const VERDICTS = ["passed", "failed", "interrupted", "broken", "usage", "empty"];

const runLink = (id) => make("a", { href: `runs/${id}` }, `run ${id}`);
const lowered = (...parts) => parts.flat(Infinity).join("\n").toLowerCase();

function runRow(own, leases = []) {
  const state = own.exit_code === null ? own.state : (VERDICTS[own.exit_code] ?? "failed");
  const devices = new Set(leases.flatMap((lease) => lease.devices.map((device) => `${lease.worker} ${device}`))).size;
  const facts = [own.project, own.profile && `profile ${own.profile}`, own.group && `group ${own.group}`, own.priority && `priority ${own.priority}`];
  // In a run that was stopped, the tests that never ran count as errors.
  const hasResults = own.settled > 0 && [null, 0, 1].includes(own.exit_code);
  const results = own.exit_code === null ? `${number(own.settled)} of ${counted(own.cases, "result")}` : counted(own.settled, "result");
  const progress = [hasResults && results, hasResults && own.failed > 0 && make("span", "failed", `${number(own.failed)} failed`), devices > 0 && `on ${counted(devices, "device")}`];
  return make(
    "div",
    { class: "row", "data-key": own.id },
    make("b", state, state),
    make("span", "grows", runLink(own.id), ` from ${own.submitter} `, make("span", "dim", separated(facts, " · "))),
    make("span", "", separated(progress, ", ")),
    make("span", "dim", ago(own.id)),
    own.waits_for && make("span", "whole", `It waits for ${own.waits_for}.`),
  );
}

function outOfService(worker) {
  const row = (state, name, why) => ({ state, name, why });
  const device = ({ device, is_quarantined, why }) => row(is_quarantined ? "quarantined" : "withheld", `${worker.name} device ${device}`, `It ${why}.`);
  return [...(worker.drain_reason === null ? [] : [row("draining", worker.name, worker.drain_reason)]), ...worker.troubles.map(device)];
}

function freeDevices(worker) {
  const taken = new Set([...worker.leases.flatMap((lease) => lease.devices), ...worker.troubles.map(({ device }) => device)]);
  return worker.state === "ready" ? Array.from({ length: worker.devices }, (_, index) => index).filter((index) => !taken.has(index)) : [];
}

function workerRow(worker, submitters) {
  const lease = ({ run, devices, state, activity }) =>
    make("span", "whole lease", make("b", "", devicesName(worker.kind, devices)), " ", runLink(run), ` from ${submitters.get(run) ?? "?"}: `, make("span", "name", state === "held" ? "held for a shell" : activity || state));
  const free = freeDevices(worker);
  return make(
    "div",
    { class: "row", "data-key": worker.name },
    make("b", "", worker.name),
    tag(worker.state),
    make("span", "dim grows", separated([worker.devices > 0 && `${worker.devices} × ${worker.model}`, ...worker.labels], " · ")),
    free.length > 0 && make("span", "", `free: ${devicesName(worker.kind, free)}`),
    worker.troubles.map(({ device, is_quarantined }) => tag(is_quarantined ? "quarantined" : "withheld", `device ${device} ${is_quarantined ? "quarantined" : "withheld"}`)),
    [...worker.leases].sort((a, b) => a.devices[0] - b.devices[0]).map(lease),
  );
}

function deviceTotals(workers) {
  const all = sum(workers, (worker) => worker.devices);
  const used = sum(workers, (worker) => new Set(worker.leases.flatMap((lease) => lease.devices)).size);
  const free = sum(workers, (worker) => freeDevices(worker).length);
  const parts = [["in use", "--tests", used], ["free", "--idle", free], ["out of service", "--bad", Math.max(all - used - free, 0)]];
  return [
    make("p", "", `${counted(workers.filter((worker) => worker.state !== "offline").length, "worker")} with ${counted(all, "device")}`),
    all > 0 && [bar(parts.map(([, ...part]) => part), all), make("div", "legend", parts.map(([label, colour, count]) => legendEntry(colour, `${number(count)} ${label}`)))],
  ];
}

function nowView(status) {
  const [matches, submitters] = [searched(), new Map(status.runs.map(({ id, submitter }) => [id, submitter]))];
  const allLeases = status.workers.flatMap((worker) => worker.leases.map((lease) => ({ ...lease, worker: worker.name })));
  const leases = Map.groupBy(allLeases, (lease) => lease.run);
  const [ofRun, ofWorker] = [(own) => runRow(own, leases.get(own.id)), (own) => workerRow(own, submitters)];
  const trouble = ({ state, name, why }) => make("div", "row", make("b", "", name), tag(state), make("span", "grows", why));
  // A row is found by the text that it shows, and a run also by its tests.
  const isFound = (row, item, more = []) => matches(() => lowered(row(item).textContent, more.map(({ activity }) => activity)));
  const runs = status.runs.filter((own) => isFound(ofRun, own, leases.get(own.id)));
  const [going, ended] = [runs.filter((own) => own.state !== "ended"), runs.filter((own) => own.state === "ended")];
  const workers = status.workers.filter((own) => isFound(ofWorker, own));
  const troubles = status.workers.flatMap(outOfService).filter((own) => isFound(trouble, own));
  const none = (text) => make("p", "dim", address.get("q") ? "None matches." : text);
  return {
    summary: deviceTotals(status.workers),
    sections: [
      section("queue", `${counted(going.length, "run")} going or waiting`, paged("queue", going, 20, ofRun) || none("Submit one with `chipherd run --coordinator`.")),
      section("out-of-service", "Out of service", paged("out-of-service", troubles, 10, trouble)),
      section("workers", counted(workers.length, "worker"), paged("workers", workers, 50, ofWorker) || none("Start one with `chipherd worker --coordinator`.")),
      section("ended", "Latest runs", ended.map(ofRun)),
    ],
  };
}
