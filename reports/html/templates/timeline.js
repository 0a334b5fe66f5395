
// Draws what timeline_chart.py packed, and lets the reader zoom, pan and pick bars. Times are
// picoseconds.
const NARROWEST_PIXELS = 2; // narrower spans are merged
const MOST_REPEATED_SPANS = 100_000; // a loop with more in view is drawn as one bar
const SHORTEST_WINDOW = 1000;
const CHARACTER_PIXELS = 6.7;
const UNITS = [["s", 1e12], ["ms", 1e9], ["us", 1e6], ["ns", 1e3]];
const OVERLAPPING_LANES = ["communication", "copies"];
const MOST_ROWS = 6;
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

// Gives bars that overlap in time rows of their own, and returns how many rows that takes.
function stack(bars) {
  const ends = [];
  for (const bar of bars.filter((each) => !each.longest).sort((a, b) => a.start - b.start)) {
    const free = ends.findIndex((end) => end <= bar.start + 1e-3 * bar.length);
    bar.isCrowded = free < 0 && ends.length === MOST_ROWS;
    bar.row = free < 0 ? Math.min(ends.length, MOST_ROWS - 1) : free;
    ends[bar.row] = Math.max(ends[bar.row] ?? 0, bar.start + bar.length);
  }
  return ends.length;
}

function drawLane(svg, chart, view) {
  const lane = svg.dataset.lane;
  const scale = svg.clientWidth / (view.to - view.from);
  const shown = { from: view.from, to: Math.min(view.to, chart.length) };
  const [rects, labels] = [document.createDocumentFragment(), document.createDocumentFragment()];
  const bars = shown.to > shown.from ? barsOf(chart, lane, shown, NARROWEST_PIXELS / scale) : [];
  // A lane never shrinks, so that the page does not jump about during a pan.
  const needed = OVERLAPPING_LANES.includes(lane) ? stack(bars) : 1;
  const rows = Math.max(needed, svg.style.getPropertyValue("--rows"), 1);
  svg.style.setProperty("--rows", rows);
  for (const bar of bars) {
    const x = (Math.max(bar.start, shown.from) - view.from) * scale;
    const width = (Math.min(bar.start + bar.length, shown.to) - view.from) * scale - x;
    const [y, height] = [(100 * (bar.row ?? 0)) / rows, 100 / rows];
    const rect = shape("rect", {
      class: lane,
      x,
      y: `${y}%`,
      width: Math.max(width, 0.2),
      height: `${height}%`,
      opacity: Math.min(bar.busy / bar.length, 1),
    });
    rect.classList.toggle("whole", width > 2 * NARROWEST_PIXELS);
    rect.classList.toggle("repeated", bar.isRepeated);
    barOf.set(rect, bar);
    const room = Math.floor((width - 6) / CHARACTER_PIXELS);
    if (bar.isCrowded) { // it shares the last row, so it goes behind and has no label
      rects.prepend(rect);
      continue;
    }
    rects.append(rect);
    if (room >= 5) {
      const [name] = bar.text.split("\n");
      const label = shape("text", { x: x + 3, y: `${y + height / 2}%` });
      label.textContent = name.length > room ? `${name.slice(0, room - 1)}\u2026` : name;
      labels.append(label);
    }
  }
  svg.replaceChildren(rects, labels);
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

function detailsOf(bar) {
  const [name, ...facts] = bar.text.split("\n");
  const lines = [name, `Time: ${timeText(bar.longest ?? bar.length)}`, ...facts];
  if (bar.count > 1) lines.push(`The longest of ${bar.count} here. Zoom in for the others.`);
  return lines.join("\n");
}

// Shows the details of the bar that is now under a pointer, if there is one.
function describeBarAt({ clientX: x, clientY: y }) {
  const bar = barOf.get(document.elementFromPoint(x, y));
  if (bar) showTip(detailsOf(bar), x + 12, y - 12, y + 20);
  else tip.hidden = true;
}

function rectsInOrder(svg) {
  return [...svg.querySelectorAll("rect")].sort((a, b) => barOf.get(a).start - barOf.get(b).start);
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
  let mouse = null; // where it hovers
  let selected = null; // the lane and the bar that the keyboard is on
  const pressed = new Map(); // where each finger or button that is down last was, by its id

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
    // Other bars may now be where the tooltip points.
    if (selected) select(selected.svg, rectLike(selected));
    else if (mouse && !pressed.size) describeBarAt(mouse);
    else tip.hidden = true;
  }
  // Finds the bar that stands for an earlier one, which a zoom may have merged or split.
  function rectLike({ svg, bar }) {
    const distance = (rect) => {
      const other = barOf.get(rect);
      return Math.abs(other.start - bar.start) + (other.text === bar.text ? 0 : 1);
    };
    return rectsInOrder(svg).sort((a, b) => distance(a) - distance(b))[0];
  }
  function select(svg, rect) {
    figure.querySelector(".selected")?.classList.remove("selected");
    selected = rect ? { svg, bar: barOf.get(rect) } : null;
    tip.hidden = true;
    if (!rect) return;
    rect.classList.add("selected");
    const box = svg.closest(".chart").getBoundingClientRect();
    showTip(detailsOf(selected.bar), rect.getBoundingClientRect().left, box.top, box.bottom);
  }
  // Selects the next bar or the one before, and pans to it if it is out of view.
  function step(direction) {
    const [before, from] = [selected, view.from];
    const neighbour = () => {
      const rects = rectsInOrder(before.svg);
      const place = rects.indexOf(rectLike(before));
      const bar = barOf.get(rects[place]);
      const isPast = bar && direction * (bar.start - before.bar.start) > 0;
      return rects[isPast ? place : place + direction];
    };
    for (let last = null; !neighbour() && last !== view.from;) {
      last = view.from;
      pan((direction * width()) / 2);
    }
    const rect = neighbour();
    if (rect) return select(before.svg, rect);
    selected = before; // there is no other, so all stays as it was
    show(from, width());
  }
  function zoom(factor, share = 0.5) {
    const length = allowed(width() / factor);
    show(view.from + share * (width() - length), length);
  }
  const pan = (time) => show(view.from + time, width());
  const zoomTo = (bar) => bar && show(bar.start - 0.1 * bar.length, 1.2 * bar.length);
  const shareAt = (x) => (x - plot.getBoundingClientRect().left) / plot.clientWidth;
  const selectedShare = () => (selected ? Math.max(selected.bar.start - view.from, 0) / width() : 0.5);
  const keys = {
    "+": () => zoom(2, selectedShare()),
    "=": () => zoom(2, selectedShare()),
    "-": () => zoom(0.5, selectedShare()),
    0: () => show(0, end),
    ArrowLeft: () => (selected ? step(-1) : pan(-width() / 4)),
    ArrowRight: () => (selected ? step(1) : pan(width() / 4)),
    Escape: () => select(),
  };

  for (const svg of figure.querySelectorAll("svg")) {
    svg.addEventListener("focus", () => {
      if (svg.matches(":focus-visible") && !pressed.size) select(svg, rectsInOrder(svg)[0]);
    });
    svg.addEventListener("blur", () => selected && select());
    svg.addEventListener("keydown", (event) => {
      if (event.key === "Enter") selected ? zoomTo(selected.bar) : select(svg, rectsInOrder(svg)[0]);
    });
  }
  figure.addEventListener("click", (event) => keys[event.target.dataset.key]?.());
  figure.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  figure.addEventListener("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) { // as a pinch on a touchpad also arrives
      zoom(2 ** Math.max(Math.min(-event.deltaY / 60, 1), -1), shareAt(event.clientX));
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      pan(event.deltaX * perPixel());
    } else {
      return; // the page scrolls
    }
    event.preventDefault();
  }, { passive: false });
  figure.addEventListener("dblclick", (event) => zoomTo(barOf.get(event.target)));
  figure.addEventListener("pointerdown", (event) => {
    select();
    if (event.button === 0 && event.target.closest(".chart")) pressed.set(event.pointerId, event.clientX);
    if (pressed.size === 1) describeBarAt(event);
  });
  figure.addEventListener("pointermove", (event) => {
    const { pointerId: id, clientX: x } = event;
    if (event.pointerType !== "touch") mouse = event;
    if (!event.buttons) pressed.delete(id);
    if (!pressed.has(id)) return selected || describeBarAt(event);
    const was = pressed.get(id);
    if (Math.abs(was - x) < 3) return; // a hand that shakes still clicks
    figure.setPointerCapture(id); // since the bar under it is about to be replaced
    pressed.set(id, x);
    const other = [...pressed].find(([each]) => each !== id)?.[1];
    if (other === undefined) return pan((was - x) * perPixel());
    // In a pinch, the time under the other finger stays where it is.
    const apart = (from) => Math.max(Math.abs(from - other), 20);
    zoom(apart(x) / apart(was), shareAt(other));
  });
  window.addEventListener("pointerup", (event) => {
    if (pressed.delete(event.pointerId) && mouse) describeBarAt(mouse);
  });
  window.addEventListener("pointercancel", (event) => { // a finger has begun to scroll the page
    pressed.delete(event.pointerId);
    tip.hidden = true;
  });
  figure.addEventListener("pointerleave", (event) => {
    mouse = null;
    if (event.pointerType !== "touch" && !selected) tip.hidden = true; // a tap's details stay
  });
  // This also draws it for the first time.
  new ResizeObserver(() => plot.clientWidth && pan(0)).observe(plot);
}

unpacked(document.getElementById("timeline").dataset.spans).then((periods) => {
  for (const figure of document.querySelectorAll(".zoomable")) makeZoomable(figure, periods);
});
