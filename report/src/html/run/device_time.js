// Where the run's device time went.

const TIME_PARTS = [["start-up", "startup"], ["imports", "imports"], ["tests", "tests"], ["held", "held"]];

function deviceTime({ variants, tests, picksTests }) {
  const total = (name) => sum(variants, (variant) => variant.device_seconds?.[name] ?? 0);
  const parts = TIME_PARTS.map(([label, name]) => [label, `--${name}`, total(name)]);
  // Variants share their devices, so idle time is no single variant's.
  if (variants.length === run.variants.length) parts.push(["idle", "--idle", Math.max(run.idle_device_seconds - total("held"), 0)]);
  const whole = sum(parts, ([, , seconds]) => seconds);
  const entry = ([label, colour, seconds]) => seconds > 0 && legendEntry(colour, `${label} ${time(seconds)} (${Math.round((100 * seconds) / whole)}%)`);
  const retries = sum(tests, (test) => (test.repeats ? 0 : test.seconds - (test.attempts[0]?.seconds ?? 0)));
  const own = `${picksTests ? "The tests that match" : "The tests"} ran for ${time(sum(tests, (test) => test.seconds))}, of which ${time(retries)} in retries.`;
  return section(
    "device-time",
    `Device time: ${time(whole)}`,
    whole > 0 && [bar(parts.map(([, ...part]) => part), whole), make("div", "legend", parts.map(entry)), (picksTests || retries > 0) && make("p", "dim", own)],
  );
}
