// SPDX-License-Identifier: GPL-3.0-or-later
// Draws the report's charts. Each is drawn when it nears the screen, so a large fleet opens at once.
"use strict";
const runs = JSON.parse(document.getElementById("data").textContent);
const tip = document.getElementById("tip");
const WIDTH = 1000, HEIGHT = 96, TOP = 14;
const LANES = { pause: 0, restore: 0, job: 6 };
const CHARTS = [
  { key: "utilization_percent", peak: "peak_utilization_percent", name: "Utilisation", colour: "utilisation",
    show: (value) => `${value}%`, top: () => 100 },
  { key: "used_mib", name: "Memory", colour: "memory",
    show: (value) => `${+(value / 1024).toFixed(1)} GiB`, top: (most) => most },
  { key: "power_watts", name: "Power", colour: "power",
    show: (value) => `${value} W`, top: (most) => Math.ceil(most * 1.05 / 50) * 50 },
  { key: "temperature_celsius", name: "Temperature", colour: "heat",
    show: (value) => `${value} \u00b0C`, top: (most) => Math.max(100, most) },
];

const numbers = (text) => (text || "").split(",").map((cell) => (cell === "" ? null : +cell));
const stamp = (seconds) => new Date(seconds * 1000).toISOString();

function ticks(run) {
  const length = run.end - run.start;
  const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
  const step = steps.find((one) => length / one <= 4.5) || Math.ceil(length / 4 / 86400) * 86400;
  const [from, to] = step < 60 ? [11, 19] : step < 86400 ? [11, 16] : [5, 10];
  const found = [];
  for (let time = Math.ceil(run.start / step) * step; time < run.end; time += step) {
    const share = (time - run.start) / length;
    if (share > 0.06 && share < 0.94) found.push({ share, text: stamp(time).slice(from, to) });
  }
  return found;
}

// One piece for each stretch of known values: nothing is drawn across an unknown one.
function path(values, top, filled) {
  const step = WIDTH / values.length;
  let text = "";
  values.forEach((value, at) => {
    if (value === null) return;
    const y = (HEIGHT - 1 - (value / top) * (HEIGHT - 1 - TOP)).toFixed(1);
    if ((values[at - 1] ?? null) === null) text += filled ? `M${at * step},${HEIGHT}V${y}` : `M${at * step},${y}`;
    text += `L${((at + 0.5) * step).toFixed(1)},${y}`;
    if ((values[at + 1] ?? null) === null) text += `H${(at + 1) * step}${filled ? `V${HEIGHT}Z` : ""}`;
  });
  return text;
}

function band(run, kind, from, to, y, height, least) {
  if (to < run.start || from > run.end) return "";
  const x = (time) => Math.min(WIDTH, Math.max(0, ((time - run.start) / (run.end - run.start)) * WIDTH));
  const width = Math.max(x(to) - x(from), least); // a restore of seconds must show in a day
  return `<rect class="${kind}" x="${Math.min(x(from), WIDTH - width)}" width="${width}" y="${y}" height="${height}"/>`;
}

function chart(run, device, spec) {
  const values = numbers(device.series[spec.key]);
  if (values.every((value) => value === null)) return `<figure><figcaption>${spec.name}</figcaption><div class="absent">Not reported</div></figure>`;
  const top = spec.top(device.most[spec.key]) || 1;
  const times = ticks(run);
  const grid = times.map((tick) => `M${tick.share * WIDTH},${TOP}V${HEIGHT}`).join("");
  const marks = device.phases.map(([kind, from, to]) => band(run, kind, from, to, LANES[kind], 4, 12) +
    [from, to].map((time) => band(run, `${kind} edge`, time, time, LANES[kind], HEIGHT, 4)).join(""));
  const gaps = device.gaps.map(([from, to]) => band(run, "gap", from, to, TOP, HEIGHT, 2));
  return `<figure><figcaption><span>${spec.name}</span><span>0 to ${spec.show(top)}</span></figcaption>
    <svg viewBox="0 0 ${WIDTH} ${HEIGHT}" preserveAspectRatio="none" style="color: var(--${spec.colour})"
      role="img" aria-label="${spec.name}">
      <path class="grid" d="${grid}M0,${TOP}H${WIDTH}M0,${(TOP + HEIGHT) / 2}H${WIDTH}"/>${marks.join("")}${gaps.join("")}
      <path class="area" d="${path(spec.peak ? numbers(device.series[spec.peak]) : values, top, true)}"/>
      <path class="line" d="${path(values, top, false)}"/><path class="cursor"/></svg>
    <div class="times">${times.map((tick) => `<span style="left: ${tick.share * 100}%">${tick.text}</span>`).join("")}</div>
    </figure>`;
}

function point(event, holder, run, device) {
  const box = event.target.closest("svg")?.getBoundingClientRect();
  tip.hidden = !box;
  if (!box) return;
  const share = Math.min(0.9999, Math.max(0, (event.clientX - box.left) / box.width));
  const time = run.start + share * (run.end - run.start);
  const read = (key, spec) => {
    const values = numbers(device.series[key]), value = values[Math.floor(share * values.length)];
    return value === null ? "unknown" : spec.show(value);
  };
  const during = device.phases.filter(([, from, to]) => from <= time && time <= to).map(([kind]) => kind);
  tip.textContent = [
    [`${stamp(time).slice(0, 19).replace("T", " ")} UTC`, ...during].join(", "),
    ...CHARTS.map((spec) => `${spec.name}: ${read(spec.key, spec)}${spec.peak ? `, peak ${read(spec.peak, spec)}` : ""}`),
  ].join("\n");
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  for (const cursor of holder.querySelectorAll(".cursor")) cursor.setAttribute("d", `M${share * WIDTH},${TOP}V${HEIGHT}`);
}

function drawCharts(holder) {
  if (holder.firstChild) return;
  const run = runs[holder.dataset.run], device = run.devices[holder.dataset.device];
  holder.innerHTML = CHARTS.map((spec) => chart(run, device, spec)).join("");
  holder.onpointermove = (event) => point(event, holder, run, device);
  holder.onpointerleave = () => (tip.hidden = true);
}

// One line for each device, on the time axis of the whole fleet. Idle is faint, and unknown is blank.
const fleet = { start: Math.min(...runs.map((run) => run.start)), end: Math.max(...runs.map((run) => run.end)) };
function drawStrip(canvas) {
  const run = runs[canvas.dataset.run], colour = getComputedStyle(canvas).getPropertyValue("--utilisation");
  Object.assign(canvas, { width: 360, height: run.devices.length });
  const pen = canvas.getContext("2d");
  pen.fillStyle = colour;
  run.devices.forEach((device, y) => {
    const values = numbers(device.series.utilization_percent);
    for (let x = 0; x < canvas.width; x++) {
      const time = fleet.start + ((x + 0.5) / canvas.width) * (fleet.end - fleet.start);
      const value = values[Math.floor(((time - run.start) / (run.end - run.start)) * values.length)] ?? null;
      pen.globalAlpha = value === null ? 0 : 0.12 + 0.0088 * value;
      pen.fillRect(x, y, 1, 1);
    }
  });
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    if (target.tagName === "CANVAS") drawStrip(target);
    else drawCharts(target.querySelector(".charts"));
  }
}, { rootMargin: "800px" });
document.querySelectorAll("canvas, .device").forEach((element) => watcher.observe(element));
addEventListener("beforeprint", () => {
  document.querySelectorAll("canvas").forEach(drawStrip);
  document.querySelectorAll(".charts").forEach(drawCharts);
});

document.querySelectorAll("thead th").forEach((head, column, heads) => {
  head.onclick = () => {
    const sign = head.ariaSort === "descending" ? 1 : -1, body = document.querySelector("tbody");
    heads.forEach((other) => (other.ariaSort = null));
    head.ariaSort = sign < 0 ? "descending" : "ascending";
    const key = (row) => +row.cells[column].dataset.key;
    body.append(...[...body.rows].sort((one, other) => sign * (key(one) - key(other))));
  };
});
