// The daemon's stream. It is read with fetch, because EventSource cannot send a token.

const MOST_HELD = 60000, MOST_KEYS = 10000, LONGEST_HISTORY = 1200, QUIET_MS = 15000;

function trim() {
  for (const [name, keys] of store.histories) {
    const most = Math.min(MOST_HELD / keys.size, LONGEST_HISTORY);
    for (const [key, history] of keys) {
      if (history.at(-1).status === "ended" || keys.size > MOST_KEYS) keys.delete(key);
      else history.splice(0, history.length - (key === app.selected.get(name) ? LONGEST_HISTORY : most));
    }
  }
}

function take({ pipelines, health, estimates, detections }, recent) {
  if (!recent.length) store.histories.clear();
  if (recent.push(health) > 20) recent.shift();
  const rate = (name) => (health[name] - recent[0][name]) / (health.time - recent[0].time || 1);
  health.rates = { accepted: rate("accepted"), estimates: rate("estimates") };
  Object.assign(store, { pipelines, health, detections: [...store.detections, ...detections.reverse()].slice(-400) });
  store.add(estimates);
  trim();
  app.say(health.trouble ? `Daemon: ${health.trouble}` : "Live", health.trouble);
  if (!document.hidden) app.render();
}

async function listen() {
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token"), giveUp = new AbortController();
  const response = await fetch("api/stream", { signal: giveUp.signal, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (!response.ok) return app.say(await response.text(), true);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader(), recent = [];
  for (let rest = ""; ; ) {
    const watchdog = setTimeout(() => giveUp.abort(), QUIET_MS), { value, done } = await reader.read();
    clearTimeout(watchdog);
    if (done) throw new DOMException("the stream ended");
    const frames = (rest + value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) take(JSON.parse(frame.slice("data: ".length)), recent);
  }
}

(async () => {
  for (;;) {
    await listen().catch((error) => {
      if (!(error instanceof DOMException || /fetch|network|load/i.test(error.message))) console.error(error);
      app.say(store.health ? "Disconnected: showing old estimates, and retrying" : "Cannot reach the daemon; retrying", true);
    });
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
})();
