// Where the run's device time went.

const TIME_PARTS = [["start-up", "startup"], ["imports", "imports"], ["tests", "tests"], ["held", "held"]];

function deviceTime({ variants, tests, picksTests }) {
  const total = (name) => sum(variants, (variant) => variant.device_seconds?.[name] ?? 0);
  const parts = TIME_PARTS.map(([label, name]) => [label, `--${name}`, total(name)]);
  const used = sum(parts, ([, , seconds]) => seconds);
  // Variants share their devices, so idle time is no single variant's. A hold counts once it has ended.
  const idle = variants.length === run.variants.length && !isGoing() ? Math.max(run.idle_device_seconds - total("held"), 0) : 0;
  parts.push(["idle, or another run's", "--idle", idle]);
  const whole = sum(parts, ([, , seconds]) => seconds);
  const entry = ([label, colour, seconds]) => seconds > 0 && legendEntry(colour, `${label} ${time(seconds)} (${Math.round((100 * seconds) / whole)}%)`);
  const retries = sum(tests, (test) => (test.repeats ? 0 : test.seconds - (test.attempts[0]?.seconds ?? 0)));
  const remarks = [picksTests && `The tests that match ran for ${time(sum(tests, (test) => test.seconds))}.`, retries > 0 && `Retries took ${time(retries)}.`];
  return section(
    "device-time",
    `Device time: ${time(used)} used${idle > 0 ? `, of ${time(whole)}` : ""}`,
    used > 0 && [bar(parts.map(([, ...part]) => part), whole), make("div", "legend", parts.map(entry)), make("p", "dim", separated(remarks, " "))],
  );
}
