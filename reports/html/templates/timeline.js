
// Draws what timeline_chart.py packed, and lets the reader zoom, pan and hover. Times are
// picoseconds. Text from the module only ever goes into textContent.
const NARROWEST_PIXELS = 2; // narrower spans are merged
const MOST_REPEATED_SPANS = 100_000; // a loop with more in view is drawn as one bar
const SHORTEST_WINDOW = 1000;
const CHARACTER_PIXELS = 6.7;
const UNITS = [["s", 1e12], ["ms", 1e9], ["us", 1e6], ["ns", 1e3]];
const tip = document.getElementById("tip");
const barOf = new WeakMap();

function unitOf(time) {
  return UNITS.find(([, size]) => size <= time) ?? UNITS.at(-1);
}

function timeText(time) {
  const [unit, size] = unitOf(time);
  return `${(time / size).toFixed(time / size >= 100 ? 1 : 2)} ${unit}`;
}

async function unpacked(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const { periods, texts } = await new Response(stream).json();
  for (const period of periods) { // a loop's period comes before any that holds the loop
    period.totals = {};
    const add = (lane, count, busy) => {
      const total = (period.totals[lane] ??= { count: 0, busy: 0 });
      total.count += count;
      total.busy += busy;
    };
    for (const [lane, rows] of Object.entries(period.lanes)) {
      period.lanes[lane] = rows.map(([start, length, text, inner, repeats, originals]) => (
        { start, length, text: texts[text], period: periods[inner], repeats, originals }
      ));
      for (const span of period.lanes[lane]) add(lane, 1, span.length);
    }
    for (const loop of period.lanes.loops ?? []) {
      for (const [lane, { count, busy }] of Object.entries(loop.period.totals)) {
        add(lane, count * loop.repeats, (busy * loop.length) / loop.period.length);
      }
    }
  }
  return periods;
}

// Calls `found` with each bar of a lane that is in view, those inside loops included.
function visitBars(period, lane, view, found, origin = 0, stretch = 1, isRepeated = false) {
  for (const span of period.lanes[lane] ?? []) {
    const start = origin + span.start * stretch;
    const length = span.length * stretch;
    if (start < view.to && start + length > view.from) {
      found({ start, length, busy: length, count: 1, text: span.text, isRepeated });
    }
  }
  if (lane === "loops") return; // an inner loop has its bar in the view of the outer one
  for (const loop of period.lanes.loops ?? []) {
    const total = loop.period.totals[lane];
    if (!total) continue;
    const start = origin + loop.start * stretch;
    const length = loop.length * stretch;
    const each = length / loop.repeats;
    // One more on each side, as a transfer can reach out of its iteration.
    const first = Math.max(Math.floor((view.from - start) / each) - 1, 0);
    const last = Math.min(Math.ceil((view.to - start) / each) + 1, loop.repeats);
    if (last - first > 4 && (last - first) * total.count > MOST_REPEATED_SPANS) {
      const busy = (total.busy * length) / loop.period.length;
      found({ start, length, busy, count: 1, text: loop.text, isRepeated: true });
      continue;
    }
    for (let n = first; n < last; n++) {
      const isCopy = isRepeated || n >= loop.originals;
      visitBars(loop.period, lane, view, found, start + n * each, each / loop.period.length, isCopy);
    }
  }
}

// Lists the bars to draw, the longest first so that none hides another.
function barsOf(chart, lane, view, narrowest) {
  const wide = [];
  const merged = new Map();
  const found = (bar) => {
    if (bar.length >= narrowest) return wide.push(bar);
    const slot = Math.floor(bar.start / narrowest);
    const group = merged.get(slot);
    if (!group) return merged.set(slot, { ...bar, longest: bar.length });
    const end = Math.max(group.start + group.length, bar.start + bar.length);
    group.start = Math.min(group.start, bar.start);
    group.length = end - group.start;
    group.busy += bar.busy;
    group.count += 1;
    if (bar.length > group.longest) Object.assign(group, { longest: bar.length, text: bar.text });
  };
  const stretch = chart.length / chart.period.length;
  for (const turn of chart.isLoop ? [-1, 0, 1] : [0]) {
    visitBars(chart.period, lane, view, found, turn * chart.length, stretch);
  }
  return [...wide.sort((a, b) => b.length - a.length), ...merged.values()];
}

function shape(name, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

function drawLane(svg, chart, view) {
  const lane = svg.dataset.lane;
  const scale = svg.clientWidth / (view.to - view.from);
  const shown = { from: view.from, to: Math.min(view.to, chart.length) };
  const drawing = document.createDocumentFragment();
  const bars = shown.to > shown.from ? barsOf(chart, lane, shown, NARROWEST_PIXELS / scale) : [];
  for (const bar of bars) {
    const x = (Math.max(bar.start, shown.from) - view.from) * scale;
    const width = (Math.min(bar.start + bar.length, shown.to) - view.from) * scale - x;
    const opacity = Math.min(bar.busy / bar.length, 1);
    const rect = shape("rect", { class: lane, x, width: Math.max(width, 0.2), height: "100%", opacity });
    rect.classList.toggle("whole", width > 2 * NARROWEST_PIXELS);
    rect.classList.toggle("repeated", bar.isRepeated);
    barOf.set(rect, bar);
    drawing.append(rect);
    const room = Math.floor((width - 6) / CHARACTER_PIXELS);
    if (room >= 5) {
      const [name] = bar.text.split("\n");
      const label = shape("text", { x: x + 3, y: "50%" });
      label.textContent = name.length > room ? `${name.slice(0, room - 1)}\u2026` : name;
      drawing.append(label);
    }
  }
  svg.replaceChildren(drawing);
}

function drawTicks(axis, { from, to }) {
  const least = ((to - from) * 110) / Math.max(axis.clientWidth, 110);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].find((each) => each * power >= least) * power;
  const [unit, size] = unitOf(to);
  const digits = Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9));
  axis.replaceChildren();
  for (let n = Math.ceil(from / step); n * step <= from + 0.97 * (to - from); n++) {
    const tick = document.createElement("span");
    tick.style.left = `${(100 * (n * step - from)) / (to - from)}%`;
    tick.textContent = `${((n * step) / size).toFixed(digits)} ${unit}`;
    axis.append(tick);
  }
}

function showTip(event) {
  const bar = barOf.get(event.target);
  tip.hidden = !bar;
  if (!bar) return;
  const [name, ...facts] = bar.text.split("\n");
  const lines = [name, `Time: ${timeText(bar.longest ?? bar.length)}`, ...facts];
  if (bar.count > 1) lines.push(`The longest of ${bar.count} here. Zoom in for the others.`);
  tip.textContent = lines.join("\n");
  const { clientWidth, clientHeight } = document.documentElement;
  const below = event.clientY + 16;
  const fitsBelow = below + tip.offsetHeight <= clientHeight;
  tip.style.left = `${Math.max(Math.min(event.clientX + 12, clientWidth - tip.offsetWidth - 4), 0)}px`;
  tip.style.top = `${fitsBelow ? below : Math.max(event.clientY - tip.offsetHeight - 8, 0)}px`;
}

function makeZoomable(figure, periods) {
  const charts = [...figure.querySelectorAll(".chart")].map((element) => ({
    element,
    period: periods[element.dataset.period],
    length: Number(element.dataset.length),
    isLoop: "loop" in element.dataset,
  }));
  const end = Math.max(...charts.map((chart) => chart.length));
  const plot = figure.querySelector("svg");
  let view = { from: 0, to: end };
  let draggedAt = null;

  const width = () => view.to - view.from;
  const perPixel = () => width() / plot.clientWidth;
  const allowed = (length) => Math.min(Math.max(length, SHORTEST_WINDOW), end);
  function show(from, length) {
    from = Math.max(Math.min(from, end - allowed(length)), 0);
    view = { from, to: from + allowed(length) };
    for (const chart of charts) {
      for (const svg of chart.element.querySelectorAll("svg")) drawLane(svg, chart, view);
      drawTicks(chart.element.querySelector(".ticks"), view);
    }
  }
  function zoom(factor, share = 0.5) {
    const length = allowed(width() / factor);
    show(view.from + share * (width() - length), length);
  }
  const pan = (time) => show(view.from + time, width());
  const keys = {
    "+": () => zoom(2),
    "=": () => zoom(2),
    "-": () => zoom(0.5),
    0: () => show(0, end),
    ArrowLeft: () => pan(-width() / 4),
    ArrowRight: () => pan(width() / 4),
  };

  figure.addEventListener("click", (event) => keys[event.target.dataset.key]?.());
  figure.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  figure.addEventListener("wheel", (event) => {
    tip.hidden = true;
    if (event.ctrlKey || event.metaKey) { // as a pinch also arrives
      const share = (event.clientX - plot.getBoundingClientRect().left) / plot.clientWidth;
      zoom(2 ** Math.max(Math.min(-event.deltaY / 60, 1), -1), share);
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      pan(event.deltaX * perPixel());
    } else {
      return; // the page scrolls
    }
    event.preventDefault();
  }, { passive: false });
  figure.addEventListener("dblclick", (event) => {
    const bar = barOf.get(event.target);
    if (bar) show(bar.start - 0.1 * bar.length, 1.2 * bar.length);
  });
  figure.addEventListener("pointerdown", (event) => {
    if (event.button === 0 && event.target.closest("svg")) draggedAt = event.clientX;
    showTip(event);
  });
  figure.addEventListener("pointermove", (event) => {
    if (!event.buttons) draggedAt = null;
    if (draggedAt === null) return showTip(event);
    if (Math.abs(draggedAt - event.clientX) < 3) return; // a hand that shakes still clicks
    figure.setPointerCapture(event.pointerId);
    tip.hidden = true;
    pan((draggedAt - event.clientX) * perPixel());
    draggedAt = event.clientX;
  });
  figure.addEventListener("pointerup", () => { draggedAt = null; });
  figure.addEventListener("pointerleave", () => { tip.hidden = true; });
  // This also draws it for the first time.
  new ResizeObserver(() => plot.clientWidth && pan(0)).observe(plot);
}

unpacked(document.getElementById("timeline").dataset.spans).then((periods) => {
  for (const figure of document.querySelectorAll(".zoomable")) makeZoomable(figure, periods);
});
