// The threshold explorer's slider. It loads the figures in place; without it the form reloads.
"use strict";

{
  const form = document.querySelector("[data-explores]");
  const slot = document.querySelector("#at-threshold");
  const slider = form.querySelector("[data-stops]");
  const stops = JSON.parse(slider.dataset.stops);
  const field = form.elements.threshold;
  let wanted, loading;

  // One request at a time, so that a slow reply cannot replace a newer one.
  const show = async () => {
    wanted = field.value;
    if (loading) return;
    for (loading = true; loading; ) {
      const threshold = wanted;
      const [part, page] = [new URL(form.dataset.explores, location), new URL(location)];
      for (const address of [part, page]) address.searchParams.set("threshold", threshold);
      const charts = [...slot.querySelectorAll(".drawn")];
      await loadPart(slot, part);
      for (const chart of charts) if (!chart.isConnected) Plotly.purge(chart);
      history.replaceState(null, "", page);
      loading = threshold !== wanted;
    }
  };

  slider.hidden = false;
  slider.addEventListener("input", () => (field.value = stops[slider.value]));
  slider.addEventListener("change", show);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    slider.value = stops.filter((stop) => stop < Number(field.value)).length;
    show();
  });
}
