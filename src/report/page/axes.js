// Numbers as text, and the scales that turn them into pixels.

const inDigits = (value, digits, notation = "standard") =>
  value.toLocaleString("en-US", { maximumSignificantDigits: digits, notation });
const whole = (value) => Math.round(value).toLocaleString("en-US");

function decimal(value, digits = 5) {
  const size = Math.abs(value);
  if (size >= 10 ** (digits - 1) && size < 1e12) return whole(value);
  if (size === 0 || (size >= 0.01 && size < 1e12)) return inDigits(value, digits);
  return Number(value.toPrecision(digits)).toExponential().replace("+", "");
}

/** 12.5K, 3M, 1.2B. */
const compact = (value, digits = 4) =>
  value < 1e4 || value >= 1e15 ? decimal(value, digits) : inDigits(value, digits, "compact");

/** The binary unit in which a number of bytes reads best. */
function byteUnit(bytes) {
  const names = ["bytes", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), names.length - 1);
  return { name: names[power], size: 1024 ** power };
}

function duration(seconds) {
  const units = [[172800, 86400, "d"], [7200, 3600, "h"], [120, 60, "min"]];
  const [, size, name] = units.find(([least]) => seconds >= least) ?? [0, 1, "s"];
  return `${decimal(seconds / size, 3)} ${name}`;
}

/** At most about `count` round numbers from `low` to `high`, at least `leastStep` apart. */
function evenTicks(low, high, count, leastStep) {
  const rough = Math.max((high - low) / count, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, i) => (first + i) * step || 0);
}

/** The densest round numbers that fit: 1, 2, 3, 5, 10…, down to every few powers of ten. */
function logTicks(low, high, count, leastStep) {
  if (high / low < 4) return evenTicks(low, high, count, leastStep);
  const first = Math.floor(Math.log10(low));
  const powers = Array.from({ length: Math.ceil(Math.log10(high)) - first + 1 }, (_, i) => first + i);
  const ticksOf = (factors) =>
    powers
      .flatMap((power) => factors.map((factor) => Number(`${factor}e${power}`)))
      .filter((tick) => tick >= low && tick <= high);
  const fitting = [[1, 2, 3, 5], [1, 2, 5], [1, 3]].map(ticksOf).find(({ length }) => length <= count);
  const tens = ticksOf([1]);
  return fitting ?? tens.filter((_, i) => i % Math.ceil(tens.length / count) === 0);
}

/** Exact labels, all in one notation: the short one, unless it would need many digits. */
function tickLabels(values) {
  const largest = Math.max(...values.map(Math.abs));
  const short = values.map((value) => inDigits(value, 12, largest < 1e4 ? "standard" : "compact"));
  const isShort = largest >= 0.01 && short.every(({ length }) => length <= 6);
  return isShort ? short : values.map((value) => decimal(value, 12));
}

/** Maps the values from `low` to `high`, and a `margin` of their span, to pixels `from` to `to`. */
class Scale {
  constructor({ low, high, from, to, isLog, margin = 0 }) {
    Object.assign(this, { from, to, isLog });
    const [start, end] = [this.#warp(low), this.#warp(high)];
    const isFlat = end - start <= Math.abs(end) * 1e-12;
    const room = isFlat ? (isLog ? 0.5 : Math.abs(end) / 2 || 1) : (end - start) * margin;
    this.start = !isLog && start >= 0 ? Math.max(start - room, 0) : start - room;
    this.end = end + room;
  }

  #warp(value) {
    return this.isLog ? Math.log(value) : value;
  }

  /** Whether the value has a place on a scale of this kind. */
  static admits(value, isLog) {
    return Number.isFinite(value) && (value > 0 || !isLog);
  }

  pixel(value) {
    const share = (this.#warp(value) - this.start) / (this.end - this.start);
    return this.from + share * (this.to - this.from);
  }

  value(pixel) {
    const warped = this.start + ((pixel - this.from) / (this.to - this.from)) * (this.end - this.start);
    return this.isLog ? Math.exp(warped) : warped;
  }

  /** Ticks about `spacing` pixels apart. */
  ticks(spacing, leastStep = 0) {
    const count = Math.max(2, Math.floor(Math.abs(this.to - this.from) / spacing));
    const [low, high] = [this.value(this.from), this.value(this.to)];
    if (!Number.isFinite(high - low) || (this.isLog && low === 0)) return [];
    const values = (this.isLog ? logTicks : evenTicks)(low, high, count, leastStep);
    return tickLabels(values).map((label, i) => ({ label, pixel: this.pixel(values[i]) }));
  }
}
