// Spells numbers, times and places as the terminal does.

const DAY_SECONDS = 24 * 3600;

const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);
const separated = (parts, separator) => parts.filter((part) => part).flatMap((part, index) => [index > 0 && separator, part]);

function time(seconds, decimals = 2) {
  if (seconds < 60) return `${seconds.toFixed(decimals)}s`;
  const minutes = Math.floor(seconds / 60);
  const pad = (value) => String(Math.floor(value)).padStart(2, "0");
  return minutes < 60 ? `${minutes}m${pad(seconds % 60)}s` : `${Math.floor(minutes / 60)}h${pad(minutes % 60)}m`;
}

// A run's ID is the microsecond at which it was submitted, by the coordinator's clock.
const ageOf = (run) => Math.max((Date.now() + connection.clockOffset) / 1e3 - run / 1e6, 0);

const ago = (run) => `${ageOf(run) > 2 * DAY_SECONDS ? counted(Math.floor(ageOf(run) / DAY_SECONDS), "day") : time(ageOf(run), 0)} ago`;

const devicesName = (kind, devices) => (devices.length ? `${kind.replace("simulated", "sim")}:${devices}` : "cpu");
const place = (kind, worker, devices) => `${worker} ${devicesName(kind, devices)}`;
