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

// The places at a range from a site. A bistatic range is an ellipse about the two sites.
function ring({ receiver: [x, y], transmitter }, range) {
  const [u, v] = transmitter ?? [x, y], focus = Math.hypot(u - x, v - y) / 2, tilt = Math.atan2(v - y, u - x);
  const major = focus + Math.max(range, 0) / (transmitter ? 2 : 1), minor = Math.sqrt(major ** 2 - focus ** 2);
  return Array.from({ length: 361 }, (_, n) => {
    const along = major * Math.cos(n * DEGREE), across = minor * Math.sin(n * DEGREE);
    return [(x + u) / 2 + along * Math.cos(tilt) - across * Math.sin(tilt), (y + v) / 2 + along * Math.sin(tilt) + across * Math.cos(tilt)];
  });
}

// Null for a reading that does not fix a position.
const detectionPlace = (about, d) => (d.lat != null ? mercator(d.lat, d.lon) : d.x != null ? local(about, d.x, d.y) : null);

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((n) => n * power >= least) * power;
}
