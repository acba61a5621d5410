// Which view and key are shown.

const MOST_LISTED = 200;

const app = {
  view: undefined, // a pipeline's name, or null for health
  selected: new Map(),
  detail: new Detail($("detail")),
  plan: new Plan($("plan"), (key) => app.select(key)),

  select(key) { this.selected.set(this.view, key); this.render(); },

  say(text, bad) {
    if ($("status").textContent !== text) Object.assign($("status"), { textContent: text, className: bad ? "bad" : "" });
  },

  renderTabs() {
    const names = Object.keys(store.pipelines), views = [...names, null];
    if (!views.includes(this.view)) this.view = names[0];
    if (JSON.stringify(names) !== this.tabs) {
      this.tabs = JSON.stringify(names);
      const label = (view) => view ?? (store.scores ? "Scores and health" : "Health");
      $("tabs").replaceChildren(...views.map((view) => el("button", { onclick: () => { this.view = view; this.render(); } }, label(view))));
    }
    views.forEach((view, at) => $("tabs").children[at].setAttribute("aria-current", view === this.view));
  },

  // Options are changed in place, so that a click or a key press is not lost to an update.
  renderKeys(about, current, selected) {
    const wanted = $("filter").value.toLowerCase(), list = $("keys");
    const shown = current.map((each) => each.estimate).filter((e) => e.key.toLowerCase().includes(wanted)).slice(0, MOST_LISTED);
    shown.forEach((e, at) => {
      const text = `${e.key} · ${e.status ?? e.band ?? figure(follow(e, about.headline))}`, option = (list.options[at] ??= el("option"));
      if (option.textContent !== text || option.value !== e.key) Object.assign(option, { textContent: text, value: e.key });
    });
    list.length = shown.length;
    list.selectedIndex = shown.findIndex((e) => e.key === selected);
    $("filter").placeholder = `Find a key among ${figure(current.length)}`;
  },

  render() {
    if (!store.health) return;
    this.renderTabs();
    $("health").hidden = this.view !== null;
    $("pipeline").hidden = this.view === null;
    if (this.view === null) {
      if (getSelection().isCollapsed) $("health").replaceChildren(...healthView(store.health, store.scores));
      return;
    }
    const about = store.pipelines[this.view], current = store.current(this.view), tracks = about.kind === "track";
    if (!this.selected.has(this.view) && current.length) this.selected.set(this.view, current[0].estimate.key);
    const selected = this.selected.get(this.view), history = store.of(this.view).get(selected);
    const empty = store.scores ? "No estimates at this time." : "No estimates yet. Health shows any rejected messages.";
    $("pipeline").className = tracks ? "" : "evidence";
    $("empty").textContent = current.length ? "" : empty;
    this.renderKeys(about, current, selected);
    this.detail.show(about, history?.slice(0, store.upTo(history)), current.length ? "Select a key." : empty);
    if (!tracks) return;
    $("legend").replaceChildren(...Object.keys(current[0]?.estimate.modes ?? {}).map((name, at) => {
      const entry = el("span", {}, `■ ${name}`);
      entry.style.color = colour(at);
      return entry;
    }));
    this.plan.show(this.view, about, current, selected);
  },
};

$("keys").onchange = (e) => app.select(e.target.value);
$("filter").oninput = onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => app.render();
$("zoom-in").onclick = () => app.plan.zoom(1.5);
$("zoom-out").onclick = () => app.plan.zoom(1 / 1.5);
$("fit").onclick = () => app.plan.showAll();
