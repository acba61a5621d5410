// One key in detail. Each chart is made once and then given new data, so that its cursor survives.

class Detail {
  constructor(root) { Object.assign(this, { root, parts: new Map() }); }

  show(about, history, hint) {
    const estimate = history?.at(-1), shown = JSON.stringify([estimate?.pipeline, estimate?.key, this.root.clientWidth, tone("ink")]);
    if (shown !== this.shown) {
      for (const part of this.parts.values()) part.chart?.destroy();
      this.parts.clear();
      this.root.replaceChildren();
      this.shown = shown;
    }
    if (!estimate) return this.put("", el("p", { className: "hint" }, hint));
    const timed = history.filter((each, at) => !history[at + 1] || each.time < history[at + 1].time);
    if (about.kind === "track") this.track(estimate, timed);
    else this.belief(about, estimate, timed);
  }

  part(title) {
    if (!this.parts.has(title)) {
      this.parts.set(title, { body: el("div") });
      this.root.append(el("div", {}, title ? el("h3", {}, title) : "", this.parts.get(title).body));
    }
    return this.parts.get(title);
  }

  put(title, ...children) { this.part(title).body.replaceChildren(...children); }

  chart(title, xs, lines, { y = {}, axis = {}, height = 130, x = "time", ...options } = {}) {
    const part = this.part(title), data = [xs, ...lines.map((line) => line.values)];
    if (part.chart) return part.chart.setData(data);
    const style = { stroke: tone("soft"), grid: { stroke: tone("rule"), width: 1 }, ticks: { show: false } };
    const series = lines.map(({ values, ...line }, at) => ({ stroke: colour(at), width: 1.5, value: (_, v) => (v == null ? "" : figure(v)), ...line }));
    const scales = { x: { time: x === "time" && isDate(xs[0]) }, y }, legend = { live: false, show: lines.length > 1 };
    const axes = [{ ...style, size: scales.x.time ? 44 : 28 }, { ...style, size: 48, ...axis }];
    part.chart = new uPlot({ width: part.body.clientWidth, height, scales, legend, axes, series: [{ label: x }, ...series], cursor: { drag: { x: false } }, ...options }, data, part.body);
  }

  bars(title, values, signed) {
    const most = signed ? Math.max(1, ...Object.values(values).map(Math.abs)) : 1;
    this.put(title, el("div", { className: "bars" }, ...Object.entries(values).flatMap(([name, value]) => {
      const bar = el("i"), width = ((signed ? 50 : 100) * Math.abs(value)) / most;
      bar.style.width = `max(1px, ${width}%)`;
      if (signed) Object.assign(bar.style, { marginLeft: `${value < 0 ? 50 - width : 50}%`, background: colour(+(value < 0)) });
      return [el("span", {}, name), el("span", {}, bar), el("span", {}, figure(value))];
    })));
  }

  track(e, history) {
    const times = history.map((each) => each.time), sigma = Math.sqrt(e.covariance[0][0] + (e.y == null ? 0 : e.covariance[1][1]));
    const place = e.lat == null ? [e.x, e.y].filter((v) => v != null).map((v) => `${figure(v)} m`).join(", ") : `${e.lat.toFixed(5)}°, ${e.lon.toFixed(5)}°`;
    this.put("", el("h2", {}, e.key), facts([
      ["Status", e.status], ["Time", moment(e.time)], ["Position", `${place} ± ${figure(sigma)} m`],
      ["Height", e.z == null ? null : `${figure(e.alt ?? e.z)} m`], ["Speed", `${figure(Math.hypot(e.vx, e.vy ?? 0))} m/s`],
      ...Object.entries(e.states ?? {}), ...decisions(e),
    ]));
    this.chart("Mode probabilities", times, Object.keys(e.modes).map((label) => ({ label, values: history.map((each) => each.modes[label]) })), { y: { range: [0, 1] } });
    this.chart("NIS, which should average 1", times, [{ values: history.map((each) => each.nis ?? null), spanGaps: true }]);
    for (const transmitter of Object.keys(e.waveform ?? {})) {
      const title = `Waveform of ${transmitter}`, names = (this.part(title).names ??= []);
      const values = history.map(({ waveform: { [transmitter]: name } }) => (names.includes(name) ? names.indexOf(name) : names.push(name) - 1));
      this.chart(title, times, [{ values, paths: uPlot.paths.stepped({ align: 1 }) }], {
        y: { range: () => [-0.5, names.length - 0.5] }, axis: { size: 70, splits: () => names.map((_, at) => at), values: () => names },
      });
    }
  }

  belief(about, e, history) {
    const times = history.map((each) => each.time), chances = e.posterior ?? (typeof e.mean === "object" ? e.mean : null);
    const interval = Array.isArray(e.interval) ? e.interval : null, name = about.headline.replace(/^(posterior|mean)\./, "").replaceAll("_", " ");
    this.put("", el("h2", {}, e.key), facts([
      [name, within(interval, follow(e, about.headline))], ["95% interval", interval?.map((end) => within(interval, end)).join(" to ")],
      ["Trend", e.trend], ["Noise", e.noise], ["Time", moment(e.time)], ...decisions(e),
    ]));
    const lines = [{ label: name, width: 2, values: history.map((each) => follow(each, about.headline) ?? null) }];
    for (const end of interval ? [1, 0] : []) lines.push({ stroke: "transparent", points: { show: false }, values: history.map((each) => each.interval?.[end] ?? null) });
    const bands = about.bands && (about.bands.of ?? about.headline) === about.headline ? about.bands : null;
    this.chart(interval ? "The mean and its 95% interval" : `Over time: ${name}`, times, lines, {
      height: 260, legend: { show: false }, y: interval || about.kind === "level" ? {} : { range: [0, 1] },
      bands: interval ? [{ series: [2, 3], fill: `${colour(0)}30` }] : [], hooks: { draw: bands ? [(chart) => drawBands(chart, bands)] : [] },
    });
    if (chances) this.bars("Posterior", chances);
    else if (interval && e.parameters) {
      const [xs, values] = density(about.kind, e);
      this.chart("Posterior", xs, [{ values, fill: `${colour(0)}30` }], { x: name, height: 170, axis: { values: () => [] } });
    }
    if (e.shares) this.bars(`Each sensor's share of the log odds of ${name}`, e.shares, true);
  }
}

// A number far from zero needs more digits, or both ends of its interval would read alike.
function within(interval, value) {
  const digits = interval ? Math.ceil(Math.log10(Math.abs(value) / (interval[1] - interval[0]))) + 1 : 0;
  return digits > 3 ? value.toLocaleString("en", { maximumSignificantDigits: Math.min(digits, 12) }) : figure(value);
}

const decisions = (e) => [["Band", e.band], ...Object.entries(e.alarms ?? {}).map(([name, on]) => [`Alarm ${name}`, on ? "raised" : "clear"])];

function drawBands(chart, { names, edges }) {
  const { ctx, bbox } = chart, { min, max } = chart.scales.y;
  ctx.save();
  Object.assign(ctx, { fillStyle: tone("soft"), font: `${11 * devicePixelRatio}px system-ui`, textAlign: "left", textBaseline: "middle" });
  names.forEach((name, at) => {
    const [low, high] = [Math.max(edges[at - 1] ?? min, min), Math.min(edges[at] ?? max, max)].map((v) => chart.valToPos(v, "y", true));
    if (low <= high) return;
    ctx.globalAlpha = at % 2 ? 0.1 : 0;
    ctx.fillRect(bbox.left, high, bbox.width, low - high);
    ctx.globalAlpha = 1;
    ctx.fillText(name, bbox.left + 6, (low + high) / 2);
  });
  ctx.restore();
}

// The posterior's shape, scaled to a peak of 1.
function density(kind, { parameters: p, interval: [from, to], mean }) {
  const margin = (to - from) / 2, low = kind === "mean" ? from - margin : Math.max(from - margin, 0);
  const high = kind === "proportion" ? Math.min(to + margin, 1) : to + margin;
  const logOf = {
    proportion: (x) => (p.alpha - 1) * Math.log(x) + (p.beta - 1) * Math.log1p(-x),
    rate: (x) => (p.shape - 1) * Math.log(x) - p.rate * x,
    mean: (x) => (p.beta ? -(p.alpha + 0.5) * Math.log1p((p.kappa * (x - mean) ** 2) / (2 * p.beta)) : -0.5 * ((1.96 * (x - mean)) / margin) ** 2),
  }[kind];
  const xs = Array.from({ length: 200 }, (_, at) => low + ((at + 0.5) / 200) * (high - low)), logs = xs.map(logOf), peak = Math.max(...logs);
  return [xs, logs.map((each) => Math.exp(each - peak))];
}
