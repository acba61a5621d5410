// The plan's own plane: the pipeline's metres, or Web Mercator's where the earth is known.

const RADIUS = 6378137, DEGREE = Math.PI / 180;

const mercator = (lat, lon) => [RADIUS * lon, RADIUS * Math.asinh(Math.tan(Math.max(-1.55, Math.min(1.55, lat))))];
const latitudeAt = (y) => Math.atan(Math.sinh(y / RADIUS));

function fromOrigin(origin, x, y) {
  const lat = origin.lat * DEGREE, flat = 1 - 0.00669438 * Math.sin(lat) ** 2;
  const east = (x * Math.sqrt(flat)) / RADIUS, north = (y * flat ** 1.5) / (RADIUS * 0.99330562);
  const arc = Math.hypot(east, north), bearing = Math.atan2(east, north);
  const sine = Math.sin(lat) * Math.cos(arc) + Math.cos(lat) * Math.sin(arc) * Math.cos(bearing);
  const turn = Math.atan2(Math.sin(bearing) * Math.sin(arc) * Math.cos(lat), Math.cos(arc) - Math.sin(lat) * sine);
  return mercator(Math.asin(sine), origin.lon * DEGREE + turn);
}

const local = (about, x, y) => (about.origin ? fromOrigin(about.origin, x, y) : [x, y ?? 0]);

const placeOf = (e) => (e.place ??= e.lat == null ? [e.x, e.y ?? 0] : mercator(e.lat * DEGREE, e.lon * DEGREE));

// How far along a bearing a range puts its target. A bistatic range is an ellipse about the two sites.
function alongBearing(site, range, azimuth) {
  const [x, y] = site.receiver, east = Math.sin(azimuth), north = Math.cos(azimuth);
  if (site.transmitter) {
    const bx = site.transmitter[0] - x, by = site.transmitter[1] - y, span = Math.hypot(bx, by), path = Math.max(range, 1) + span;
    range = (path * path - span * span) / (2 * (path - east * bx - north * by));
  }
  return [x + range * east, y + range * north];
}

// Null for a reading that does not fix a position.
function detectionPlace(about, d) {
  if (d.lat != null) return mercator(d.lat, d.lon);
  if (d.x != null) return local(about, d.x, d.y);
  const site = about.sites[d.sensor];
  if (!site || d.range == null || d.azimuth == null) return null;
  return local(about, ...alongBearing(site, d.range * (site.transmitter ? 1 : Math.cos(d.elevation ?? 0)), d.azimuth));
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((n) => n * power >= least) * power;
}
