// A report's own data, and its time slider.

(async () => {
  const packed = await fetch(`data:;base64,${$("data").textContent}`);
  const { title, estimates, ...rest } = await new Response(packed.body.pipeThrough(new DecompressionStream("gzip"))).json();
  Object.assign(store, rest).add(estimates);
  store.detections.sort((a, b) => a.time - b.time);
  const [min, max] = estimates.reduce(([low, high], { time }) => [Math.min(low, time), Math.max(high, time)], [Infinity, -Infinity]);
  const slider = Object.assign($("time"), { min: 0, max: 1000, step: 1, value: 1000 });
  slider.oninput = () => {
    store.now = max - (max - min) * (1 - slider.value / 1000);
    $("clock").value = moment(store.now);
    slider.setAttribute("aria-valuetext", $("clock").value);
    app.render();
  };
  $("timeline").hidden = !estimates.length;
  document.title = `Kalmix: ${title}`;
  const total = store.health.estimates;
  app.say(`${title}: ${estimates.length < total ? `${figure(estimates.length)} of ` : ""}${figure(total)} estimates`);
  slider.oninput();
})();
