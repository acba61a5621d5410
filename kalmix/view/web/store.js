// The estimates that the page holds, and the moment that it shows.

const store = {
  pipelines: {},
  histories: new Map(), // pipeline, then key, to estimates in order
  detections: [],
  truth: [],
  now: Infinity,

  of(pipeline) {
    if (!this.histories.has(pipeline)) this.histories.set(pipeline, new Map());
    return this.histories.get(pipeline);
  },

  add(estimates) {
    for (const estimate of estimates.sort((a, b) => a.seq - b.seq)) {
      const keys = this.of(estimate.pipeline), history = keys.get(estimate.key);
      if (!history) keys.set(estimate.key, [estimate]);
      else if (history.at(-1).seq < estimate.seq) history.push(estimate);
    }
  },

  // How many of these records, in time order, are not after the moment shown.
  upTo(records, time = this.now) {
    let low = 0, high = records.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (records[middle].time <= time) low = middle + 1;
      else high = middle;
    }
    return low;
  },

  current(pipeline) {
    const found = [];
    for (const history of this.of(pipeline).values()) {
      const count = this.upTo(history), estimate = history[count - 1];
      if (estimate && estimate.status !== "ended") found.push({ estimate, history, count });
    }
    return found;
  },
};
