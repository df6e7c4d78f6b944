// Draws charts, loads a page's slower parts, and switches the theme. Pages work without the rest.
"use strict";

const root = document.documentElement;
const plotlyAddress = document.currentScript.dataset.plotly;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const COLOUR_KEYS = new Set(["color", "fillcolor", "colorscale"]);
const RELOAD_MILLISECONDS = 3000;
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
    hoverlabel: { bgcolor: card, bordercolor: rule, font: { color: ink } },
    xaxis: axis,
    yaxis: axis,
  };
}

async function draw(within) {
  const charts = within.querySelectorAll("[data-chart]");
  if (charts.length) await loadPlotly();
  for (const chart of charts) {
    const { data, layout } = JSON.parse(chart.dataset.chart, painted);
    const themed = { ...layout, template: { layout: theme() } };
    await Plotly.react(chart, data, themed, { displayModeBar: false, responsive: true });
    chart.classList.add("drawn");
    // Lets clicks and keys through between one chart and the next.
    await new Promise((resume) => setTimeout(resume));
  }
}

async function loadPart(slot) {
  try {
    const reply = await fetch(slot.dataset.part, { redirect: "error" });
    const part = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!reply.ok) throw new Error(part.querySelector("[data-problem]")?.textContent);
    slot.replaceChildren(...part.body.childNodes);
  } catch (error) {
    slot.firstElementChild.textContent = `This part did not load. ${error.message}`;
  }
  await draw(slot);
}

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches;
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
  draw(document);
}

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
  await Promise.all([draw(document), ...[...document.querySelectorAll("[data-part]")].map(loadPart)]);
  root.dataset.ready = "";
});
