// The health view, and a report's scores.

function table(title, heads, rows, none) {
  const cell = (value) => el("td", {}, value instanceof Node ? value : figure(value));
  const body = el("table", {}, el("tr", {}, ...heads.map((head) => el("th", {}, head))), ...rows.map((row) => el("tr", {}, ...row.map(cell))));
  return el("section", {}, el("h3", {}, title), rows.length ? body : el("p", { className: "hint" }, none));
}

function healthView(health, scores = {}) {
  const seconds = (value) => (value == null ? null : `${figure(value)} s`), rejected = Object.entries(health.rejected);
  const scored = Object.entries(scores).flatMap(([name, { calibration, ...own }]) => [
    el("h3", {}, `Scores of ${name}`), facts(Object.entries(own).map(([figure, value]) => [figure.replace("_", " "), value])),
    calibration ? table("Calibration", ["Said", "Happened", "Count"], calibration.map(Object.values)) : "",
  ]);
  return [
    ...scored,
    ...(health.losses ?? []).map((loss) => el("p", { role: "alert" }, el("b", { className: "silent" }, loss))),
    el("h3", {}, "Messages"),
    facts([
      ["Accepted a second", health.rates?.accepted], ["Estimates a second", health.rates?.estimates], ["Waiting", health.waiting],
      ["Accepted", health.accepted], ["Estimates", health.estimates], ["Rejected", rejected.map(([reason, n]) => `${figure(n)} ${reason}`).join(", ") || 0],
    ]),
    table("Pipelines", ["Name", "Keys", "Lag"], health.pipelines.map((p) => [p.name, p.keys, seconds(p.lag)])),
    table("Sensors", ["Pipeline", "Sensor", "State", "Messages", "Silent for", "Reduced χ²", "Learned sigma ×", "Manoeuvre noise ×", "Left out", "Clock ahead by"],
      health.sensors.map((s) => [s.pipeline, s.sensor || "any", el("b", { className: s.state }, s.state), s.messages, seconds(s.age), s.chi2, s.noise, s.agility, s.left_out, seconds(s.clock_offset)])),
    table("Latest rejected messages", ["Reason", "Why", "From", "Message"],
      health.rejections.map((r) => [r.reason, r.detail, r.source, el("code", {}, r.message)]), "None."),
  ];
}
