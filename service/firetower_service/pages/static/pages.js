// Draws charts, loads a page's slower parts, and switches the theme. Pages work without the rest.
"use strict";

const root = document.documentElement;
const plotlyAddress = document.currentScript.dataset.plotly;
const serviceRoot = document.currentScript.dataset.root; // a saved file has none
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const COLOUR_KEYS = new Set(["color", "bgcolor", "fillcolor", "colorscale"]);
const RELOAD_MILLISECONDS = 3000;
const SHORTEST_DRAG_PIXELS = 12;
let plotlyLoaded;

if (plotlyAddress && localStorage.theme) root.dataset.theme = localStorage.theme;

function loadPlotly() {
  plotlyLoaded ??= window.Plotly
    ? Promise.resolve()
    : new Promise((onload, onerror) => {
        const script = document.createElement("script");
        document.head.append(Object.assign(script, { src: plotlyAddress, onload, onerror }));
      });
  return plotlyLoaded;
}

// Plotly cannot read light-dark(), so the browser resolves each variable through an element.
function colour(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(${name})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

function painted(key, value) {
  if (!COLOUR_KEYS.has(key)) return value;
  return Array.isArray(value) ? value.map(([at, name]) => [at, colour(name)]) : colour(value);
}

function theme() {
  const [ink, muted, rule, card] = ["--ink", "--muted", "--rule", "--card"].map(colour);
  const axis = {
    automargin: true,
    exponentformat: "none",
    fixedrange: true,
    gridcolor: rule,
    zerolinecolor: colour("--quiet"),
    ticklabelstandoff: 4,
    title: { standoff: 8 },
  };
  return {
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: muted },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 8, r: 12, t: 8, b: 8 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    hovermode: "closest",
    dragmode: false, // or a finger on a chart could not scroll the page
    hoverlabel: { bgcolor: card, bordercolor: rule, font: { color: ink } },
    xaxis: axis,
    yaxis: axis,
  };
}

// A page reloads with the range, so that every figure follows. A file can only rescale its charts.
function showRange(range) {
  if (!serviceRoot) {
    for (const chart of document.querySelectorAll(".zooms")) {
      Plotly.relayout(chart, { "xaxis.range": [...range] });
    }
    return;
  }
  const address = new URL(location);
  address.searchParams.delete("range");
  address.searchParams.set("start", range[0]);
  address.searchParams.set("end", range[1]);
  address.hash = "";
  location.assign(address);
}

// To whole days, hours or minutes where that moves an edge little: stored summaries end there.
function rounded(start, end) {
  const unit = [86400e3, 3600e3, 60e3].find((length) => end - start >= 8 * length) ?? 1e3;
  const edges = [Math.floor(start / unit) * unit, Math.ceil(end / unit) * unit];
  return edges.map((time) => new Date(time).toISOString().slice(0, 19));
}

function makeZoomable(chart, whole) {
  const selection = Object.assign(document.createElement("div"), { className: "selection" });
  let from = null;
  let plot;
  const inside = (event) => Math.min(Math.max(event.clientX, plot.left), plot.right);
  const dragged = (event) => from !== null && Math.abs(inside(event) - from) >= SHORTEST_DRAG_PIXELS;
  const stop = () => {
    from = null;
    selection.remove();
  };
  chart.classList.add("zooms");
  chart.addEventListener("pointerdown", (event) => {
    if (event.button || event.target.closest(".legend")) return;
    plot = chart.querySelector(".nsewdrag").getBoundingClientRect();
    from = inside(event);
  }, true);
  addEventListener("pointermove", (event) => {
    if (!dragged(event)) return;
    selection.style.left = `${Math.min(from, inside(event)) - chart.getBoundingClientRect().left}px`;
    selection.style.width = `${Math.abs(inside(event) - from)}px`;
    chart.append(selection);
  });
  addEventListener("pointercancel", stop);
  addEventListener("pointerup", (event) => {
    if (dragged(event)) {
      const [first, last] = chart.layout.xaxis.range.map((time) => Date.parse(`${time}Z`));
      const timeAt = (x) => first + ((x - plot.left) / plot.width) * (last - first);
      const times = [from, inside(event)].map(timeAt);
      showRange(rounded(Math.min(...times), Math.max(...times)));
    }
    stop();
  });
  if (!serviceRoot) chart.addEventListener("dblclick", () => showRange(whole));
  chart.on("plotly_click", ({ points: [{ customdata: link }] }) => {
    if (link) location.assign(serviceRoot + link);
  });
}

async function draw(within) {
  const charts = within.querySelectorAll("[data-chart]:not([data-lazy]:not([open]) *)");
  if (charts.length) await loadPlotly();
  for (const chart of charts) {
    const { data, layout, zooms } = JSON.parse(chart.dataset.chart, painted);
    const themed = { ...layout, template: { layout: theme() } };
    await Plotly.react(chart, data, themed, { displayModeBar: false, responsive: true });
    if (zooms && !chart.classList.contains("zooms")) makeZoomable(chart, [...layout.xaxis.range]);
    chart.classList.add("drawn");
    // Lets clicks and keys through between one chart and the next.
    await new Promise((resume) => setTimeout(resume));
  }
}

async function loadPart(slot, address = slot.dataset.part) {
  try {
    const named = new URL(address, location);
    named.searchParams.set("load", Math.random().toString(36).slice(2));
    let reply;
    do reply = await fetch(named, { redirect: "error" });
    while (reply.status === 202); // a share of this load's work is done
    const part = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!reply.ok) throw new Error(part.querySelector("[data-problem]")?.textContent);
    slot.replaceChildren(...part.body.childNodes);
  } catch (error) {
    const problem = `This part did not load. ${error.message}`;
    const place = slot.querySelector("[data-finer] .note") ?? slot.firstElementChild;
    place.textContent = problem;
    return;
  }
  const finer = slot.querySelector("[data-finer]")?.dataset.finer;
  await draw(slot);
  if (finer) await loadPart(slot, serviceRoot + finer);
}

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches;
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
  draw(document);
}

document.addEventListener("toggle", ({ target }) => {
  if (target.matches("[data-lazy]")) draw(target);
}, true);

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select, textarea")) {
    event.preventDefault();
    search.focus();
  }
});

document.addEventListener("DOMContentLoaded", async () => {
  document.querySelector("[data-theme-switch]")?.addEventListener("click", switchTheme);
  prefersDark.addEventListener("change", () => draw(document));
  if (document.querySelector("[data-reload]")) {
    setTimeout(() => location.reload(), RELOAD_MILLISECONDS);
  }
  const slots = [...document.querySelectorAll("[data-part]")];
  await Promise.all([draw(document), ...slots.map((slot) => loadPart(slot))]);
  root.dataset.ready = "";
});
