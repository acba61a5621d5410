// The plan view.

const CHI_95 = Math.sqrt(5.991), TAU = 2 * Math.PI, CROWD = 60;

class Plan {
  constructor(canvas, onSelect) {
    Object.assign(this, { canvas, pen: canvas.getContext("2d"), x: 0, y: 0, scale: 0.01, follows: true, tracks: [], tiles: new Map() });
    const pointers = new Map();
    let dragged = 0;
    canvas.onpointerdown = (e) => { canvas.setPointerCapture(e.pointerId); pointers.set(e.pointerId, e); dragged = 0; };
    canvas.onpointermove = (e) => {
      const last = pointers.get(e.pointerId), other = [...pointers.values()].find((p) => p.pointerId !== e.pointerId);
      if (!last) return;
      const apart = (p) => Math.hypot(p.x - other.x, p.y - other.y) || 1;
      pointers.set(e.pointerId, e);
      dragged += Math.hypot(e.x - last.x, e.y - last.y);
      if (other) this.zoom(apart(e) / apart(last));
      else if (dragged > 4) this.pan(last.x - e.x, last.y - e.y);
    };
    canvas.onpointerup = canvas.onpointercancel = (e) => pointers.delete(e.pointerId);
    canvas.onclick = (e) => { if (dragged <= 4) onSelect(this.keyNear(e.offsetX, e.offsetY)); };
    canvas.addEventListener("wheel", (e) => { e.preventDefault(); this.zoom(2 ** (-e.deltaY / 400), e.offsetX, e.offsetY); }, { passive: false });
    canvas.onkeydown = (e) => {
      const step = { ArrowLeft: [-60, 0], ArrowRight: [60, 0], ArrowUp: [0, -60], ArrowDown: [0, 60] }[e.key];
      const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[e.key];
      if (e.ctrlKey || e.metaKey || !(step || factor || e.key === "0")) return;
      e.preventDefault();
      if (step) this.pan(...step);
      else if (factor) this.zoom(factor);
      else this.showAll();
    };
  }

  screen([x, y]) { return [this.width / 2 + (x - this.x) * this.scale, this.height / 2 - (y - this.y) * this.scale]; }

  pan(dx, dy) { this.x += dx / this.scale; this.y -= dy / this.scale; this.follows = false; this.redraw(); }

  zoom(factor, x = this.width / 2, y = this.height / 2) {
    factor = Math.min(Math.max(this.scale * factor, 1e-5), 1e4) / this.scale;
    this.scale *= factor;
    this.pan((x - this.width / 2) * (factor - 1), (y - this.height / 2) * (factor - 1));
  }

  showAll() { this.follows = true; this.redraw(); }

  keyNear(x, y) {
    let best = null, least = 24;
    for (const { estimate } of this.tracks) {
      const [px, py] = this.screen(placeOf(estimate)), gap = Math.hypot(px - x, py - y);
      if (gap < least) [best, least] = [estimate.key, gap];
    }
    return best;
  }

  show(name, about, tracks, selected) {
    this.follows ||= name !== this.name;
    Object.assign(this, { name, about, tracks, selected });
    this.redraw();
  }

  redraw() { this.pending ||= requestAnimationFrame(() => { this.pending = 0; if (this.about && this.canvas.clientWidth) this.draw(); }); }

  fit(points) {
    if (!points.length) return;
    const span = (axis) => points.reduce(([low, high], p) => [Math.min(low, p[axis]), Math.max(high, p[axis])], [Infinity, -Infinity]);
    const [left, right] = span(0), [bottom, top] = span(1);
    [this.x, this.y] = [(left + right) / 2, (bottom + top) / 2];
    this.scale = 0.78 * Math.min(this.width / Math.max(right - left, 30), this.height / Math.max(top - bottom, 30));
  }

  draw() {
    const { canvas, pen, about, tracks } = this, ratio = devicePixelRatio;
    [this.width, this.height] = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = [this.width * ratio, this.height * ratio];
    pen.scale(ratio, ratio);
    pen.lineJoin = "round";
    pen.font = "12px system-ui, sans-serif";
    this.onEarth = Boolean(about.origin) || tracks[0]?.estimate.lat != null;
    const sites = Object.entries(about.sites).flatMap(([name, site]) =>
      Object.entries(site).map(([role, at]) => (role === "receiver" ? [name, "▲", local(about, ...at)] : [role, "◆", local(about, ...at)])));
    const trail = Math.max(4, Math.floor(12000 / tracks.length));
    if (this.follows) {
      const shown = tracks.flatMap((t) => (tracks.length > CROWD ? [t.estimate] : t.history.slice(Math.max(t.count - trail, 0), t.count)));
      this.fit([...sites.map((s) => s[2]), ...shown.map(placeOf)]);
    }
    if (this.onEarth && document.documentElement.dataset.tiles) this.drawTiles(document.documentElement.dataset.tiles);
    this.drawGrid();
    this.drawDetections();
    this.drawSites(sites);
    this.drawTracks(trail);
    this.drawScaleBar();
  }

  drawTiles(template) {
    const world = TAU * RADIUS, z = Math.max(0, Math.min(19, Math.round(Math.log2((world * this.scale) / 256))));
    const count = 2 ** z, size = (world / count) * this.scale, [left, top] = this.screen([-world / 2, world / 2]);
    if (this.tiles.size > 400) this.tiles.clear();
    for (let i = Math.max(0, Math.floor(-left / size)); i < count && left + i * size < this.width; i++)
      for (let j = Math.max(0, Math.floor(-top / size)); j < count && top + j * size < this.height; j++) {
        const src = template.replace("{z}", z).replace("{x}", i).replace("{y}", j);
        if (!this.tiles.has(src)) this.tiles.set(src, el("img", { src, onload: () => this.redraw() }));
        if (this.tiles.get(src).naturalWidth) this.pen.drawImage(this.tiles.get(src), left + i * size, top + j * size, size, size);
      }
  }

  drawGrid() {
    const { pen, onEarth } = this, reach = [this.width, this.height].map((side) => side / 2 / this.scale);
    const toUnits = [(x) => (onEarth ? x / RADIUS / DEGREE : x), (y) => (onEarth ? latitudeAt(y) / DEGREE : y)];
    pen.beginPath();
    pen.fillStyle = tone("soft");
    [this.x, this.y].forEach((centre, axis) => {
      const low = toUnits[axis](centre - reach[axis]), high = toUnits[axis](centre + reach[axis]);
      const step = roundStep((high - low) / (reach[axis] * this.scale / 55));
      for (let n = Math.ceil(low / step); n * step < high; n++) {
        const value = n * step, at = this.screen(onEarth ? mercator(value * DEGREE, value * DEGREE) : [value, value])[axis];
        const label = onEarth ? `${+Math.abs(value).toFixed(7)}°${["EW", "NS"][axis][+(value < 0)]}` : length(value, step);
        if (axis) { pen.moveTo(0, at); pen.lineTo(this.width, at); if (at > 34 && at < this.height - 36) pen.fillText(label, 6, at - 4); }
        else { pen.moveTo(at, 0); pen.lineTo(at, this.height); pen.fillText(label, at + 4, 14); }
      }
    });
    pen.strokeStyle = tone("rule");
    pen.stroke();
  }

  drawScaleBar() {
    const { pen } = this, perMetre = this.scale / (this.onEarth ? Math.cos(latitudeAt(this.y)) : 1), metres = roundStep(50 / perMetre);
    pen.fillStyle = tone("ink");
    pen.fillRect(12, this.height - 14, metres * perMetre, 3);
    pen.fillText(length(metres, metres), 12, this.height - 20);
  }

  drawDetections() {
    const { pen, about } = this, end = store.upTo(store.detections), arcs = new Map();
    const dot = (place, size) => { const [x, y] = this.screen(place); pen.fillRect(x - size / 2, y - size / 2, size, size); };
    pen.fillStyle = pen.strokeStyle = tone("soft");
    pen.globalAlpha = 0.35;
    for (const { x, y, lat, lon } of store.truth) {
      if (lat != null && this.onEarth) dot(mercator(lat * DEGREE, lon * DEGREE), 1.5);
      else if (x != null) dot(local(about, +x, +y), 1.5);
    }
    store.detections.slice(Math.max(end - 400, 0), end).forEach((d, at, all) => {
      if (d.pipeline !== this.name) return;
      pen.globalAlpha = 0.1 + (0.6 * (at + 1)) / all.length;
      if ((d.place ??= detectionPlace(about, d))) dot(d.place, 3);
      else if (d.key === this.selected && d.range != null && about.sites[d.sensor]) arcs.set(d.sensor, d.range);
    });
    pen.globalAlpha = 0.4;
    pen.setLineDash([4, 4]);
    for (const [sensor, range] of arcs) {
      pen.beginPath();
      for (const at of ring(about.sites[sensor], range)) pen.lineTo(...this.screen(local(about, ...at)));
      pen.stroke();
    }
    pen.setLineDash([]);
    pen.globalAlpha = 1;
  }

  drawSites(sites) {
    const places = new Map();
    for (const [name, mark, place] of sites) places.set(String(place), { mark, place, names: new Set([...(places.get(String(place))?.names ?? []), name]) });
    this.pen.fillStyle = tone("ink");
    for (const { mark, place, names } of places.values()) {
      const [x, y] = this.screen(place);
      this.pen.fillText(`${mark} ${[...names].join(", ")}`, x - 5, y + 4);
    }
  }

  drawTracks(trail) {
    const { pen } = this, colours = [0, 1, 2, 3, 4, 5].map(colour), ink = tone("ink"), few = this.tracks.length <= CROWD;
    for (const { estimate: e, history, count } of this.tracks) {
      const [x, y] = this.screen(placeOf(e)), chosen = e.key === this.selected;
      if (!few && !chosen && (x < -50 || y < -50 || x > this.width + 50 || y > this.height + 50)) continue;
      const perMetre = this.scale / (e.lat == null ? 1 : Math.cos(e.lat * DEGREE)), modeOf = (each) => (each.mode ??= likeliest(each.modes) % 6);
      pen.lineWidth = chosen ? 2.5 : few ? 1.5 : 1;
      pen.globalAlpha = e.status === "confirmed" ? 0.6 : 0.25;
      pen.strokeStyle = pen.fillStyle = colours[modeOf(e)];
      pen.beginPath();
      for (let at = count - 1; at >= Math.max(count - (chosen ? 2000 : trail), 0) && history[at].status !== "ended"; at--) {
        const point = this.screen(placeOf(history[at]));
        pen.lineTo(...point);
        if (!(few || chosen) || modeOf(history[at]) === modeOf(history[at + 1] ?? e) || at === count - 1) continue;
        pen.stroke();
        pen.strokeStyle = colours[modeOf(history[at])];
        pen.beginPath();
        pen.moveTo(...point);
      }
      pen.stroke();
      pen.globalAlpha = e.status === "confirmed" ? 1 : 0.45;
      pen.strokeStyle = pen.fillStyle;
      pen.lineWidth = 1;
      pen.beginPath();
      const flat = e.y == null, xx = e.covariance[0][0], xy = flat ? 0 : e.covariance[0][1], yy = flat ? 0 : e.covariance[1][1];
      const half = (xx + yy) / 2, gap = Math.hypot((xx - yy) / 2, xy), sigma = CHI_95 * perMetre;
      if (sigma * Math.sqrt(half + gap) > 3)
        pen.ellipse(x, y, sigma * Math.sqrt(half + gap), sigma * Math.sqrt(Math.max(half - gap, 0)), -Math.atan2(2 * xy, xx - yy) / 2, 0, TAU);
      const speed = Math.hypot(e.vx, e.vy ?? 0), ahead = Math.min(10 * perMetre, 60 / speed); // where it is in 10 s, at most 60 pixels
      pen.moveTo(x, y);
      pen.lineTo(x + e.vx * ahead, y - (e.vy ?? 0) * ahead);
      pen.stroke();
      const size = chosen ? 8 : few ? 6 : 3;
      pen.fillRect(x - size / 2, y - size / 2, size, size);
      if (!few && !chosen) continue;
      pen.fillStyle = ink;
      pen.fillText(e.key.slice(0, 40), x + 9, y - 7);
    }
    pen.globalAlpha = 1;
  }
}

const length = (metres, step) => (step >= 1000 ? `${+(metres / 1000).toPrecision(8)} km` : `${+metres.toPrecision(8)} m`);
