// From a run's tables (report/digest.cpp) to the points that a chart draws.
//
// A point is { first, last, count, skipped, tokens, mean, low, high, peakAt }: `count` readings
// from iteration `first` to `last`. Its values are null if none of them was finite.

/** The tokens consumed after an iteration, interpolated between points; NaN if unknown. */
function tokensAt(run, iteration) {
  if (iteration === 0) return 0;
  if (iteration <= run.branch?.after_iteration) return tokensAt(run.parent, iteration);
  if (!run.steps) return NaN;
  const { iteration: iterations, consumed_tokens: tokens } = run.steps;
  let [low, high] = [0, iterations.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (iterations[middle] < iteration) low = middle + 1;
    else high = middle;
  }
  const start = run.branch?.after_iteration ?? 0;
  const [before, tokensBefore] = low > 0 ? [iterations[low - 1], tokens[low - 1]] : [start, tokensAt(run, start)];
  const share = (iteration - before) / (iterations[low] - before);
  return (tokensBefore ?? NaN) + share * ((tokens[low] ?? NaN) - tokensBefore);
}

/** One metric of a table, in units of `unit`; nothing if the table lacks it. */
function pointsOf(run, table, metric, unit = 1) {
  const curve = table?.curves[metric];
  if (!curve) return [];
  return table.iteration.map((last, i) => {
    const valueIn = (column = curve.mean) => (column[i] === null ? null : column[i] / unit);
    const first = table.first?.[i] ?? last;
    return {
      first,
      last,
      count: table.count?.[i] ?? 1,
      skipped: table.skipped[i],
      tokens: [tokensAt(run, first), tokensAt(run, last)],
      mean: valueIn(),
      low: valueIn(curve.low),
      high: valueIn(curve.high),
      peakAt: curve.peak_at?.[i] ?? last,
    };
  });
}

/** The points of a branch's ancestors, up to where it left them. */
function inheritedPoints({ parent, branch }, ownPoints) {
  if (!parent) return [];
  return [...inheritedPoints(parent, ownPoints), ...ownPoints(parent)].filter((point) => point.last <= branch.after_iteration);
}

/** Adds `smooth`: an exponential moving average over about so many steps, without a bias towards 0. */
function smoothed(points, steps) {
  let [sum, weight] = [0, 0];
  return points.map((point) => {
    if (point.mean === null) return point;
    const kept = (1 - 1 / steps) ** point.count;
    sum = kept * sum + (1 - kept) * point.mean;
    weight = kept * weight + (1 - kept);
    return { ...point, smooth: sum / weight };
  });
}

/** The one value of a curve, if no other differs from it by more than that share. */
function constantOf(points, tolerance) {
  const finite = points.filter((point) => point.mean !== null);
  const value = finite.at(-1)?.mean;
  const isNear = (other) => Math.abs(other - value) <= tolerance * Math.abs(value);
  return finite.every((point) => isNear(point.low) && isNear(point.high)) ? value : undefined;
}

/** Where a point begins and ends on the x axis. */
const spanOf = (point, byTokens) => (byTokens ? point.tokens : [point.first, point.last]);

/** One point for several neighbours. */
function merged(points) {
  if (points.length === 1) return points[0];
  const sum = (some, term) => some.reduce((total, point) => total + term(point), 0);
  const finite = points.filter((point) => point.mean !== null);
  const highest = finite.reduce((a, b) => (b.high > a.high ? b : a), finite[0] ?? points[0]);
  const weight = sum(finite, (point) => point.count);
  return {
    ...highest,
    first: points[0].first,
    last: points.at(-1).last,
    count: sum(points, (point) => point.count),
    skipped: sum(points, (point) => point.skipped),
    tokens: [points[0].tokens[0], points.at(-1).tokens[1]],
    mean: weight > 0 ? sum(finite, (point) => point.mean * point.count) / weight : null,
    smooth: finite.at(-1)?.smooth,
    isParents: points.at(-1).isParents,
    low: finite.reduce((low, point) => Math.min(low, point.low), highest.low),
  };
}

/**
 * The points that the scale shows, at most one for each pixel, with their `x`. The nearest one
 * beyond each edge comes along, marked `isOutside`, so that a line reaches the edge.
 */
function visiblePoints(points, scale, byTokens) {
  const groups = [];
  for (const point of points) {
    const [start, end] = spanOf(point, byTokens);
    const x = scale.pixel((start + end) / 2);
    if (!Number.isFinite(x)) continue;
    const isOutside = x < scale.from - 0.5 || x > scale.to + 0.5;
    if (x < scale.from - 0.5) groups.length = 0;
    const group = groups.at(-1);
    if (!isOutside && group && !group.isOutside && Math.round(group.x) === Math.round(x)) {
      group.members.push(point);
    } else {
      groups.push({ x, isOutside, members: [point] });
    }
    if (x > scale.to + 0.5) break;
  }
  return groups.map(({ members, ...place }) => ({ ...merged(members), ...place }));
}

/** The runs of neighbouring points that pass `test`: a line has a gap at any other. */
function unbroken(points, test) {
  const pieces = [[]];
  for (const point of points) {
    if (test(point)) pieces.at(-1).push(point);
    else pieces.push([]);
  }
  return pieces.filter((piece) => piece.length > 0);
}
