// Reads [{transformations, tables: {refId: Prometheus's result}}] and writes each panel's frames,
// as {column: values}, after Grafana's own code has transformed them.
const fs = require("node:fs");
const { JSDOM } = require("jsdom");

const { window } = new JSDOM("", { url: "http://localhost/" });
Object.assign(globalThis, { window, document: window.document });
globalThis.navigator ??= window.navigator;
const grafana = require("@grafana/data");

grafana.standardTransformersRegistry.setInit(() =>
  [...new Set(Object.values(grafana.standardTransformers))].map((transformation) => ({
    id: transformation.id,
    name: transformation.name,
    transformation,
  })),
);

// The frame that the Prometheus data source makes of an instant query in the table format.
function table(refId, series, valueName) {
  const labels = [...new Set(series.flatMap(({ metric }) => Object.keys(metric)))].sort();
  const field = (name, type, read) => ({ name, type, config: {}, values: series.map(read) });
  const fields = [
    field("Time", "time", ({ value }) => value[0] * 1000),
    ...labels.map((label) => field(label, "string", ({ metric }) => metric[label] ?? "")),
    field(valueName, "number", ({ value }) => Number(value[1])),
  ];
  return { refId, fields, length: series.length };
}

function transform({ transformations, tables }) {
  const several = Object.keys(tables).length > 1;
  const frames = Object.entries(tables).map(([refId, series]) =>
    table(refId, series, several ? `Value #${refId}` : "Value"),
  );
  return new Promise((next, error) =>
    grafana.transformDataFrame(transformations, frames).subscribe({ next, error }),
  );
}

const columns = (frame) =>
  Object.fromEntries(frame.fields.map((f) => [grafana.getFieldDisplayName(f, frame), f.values]));

Promise.all(JSON.parse(fs.readFileSync(0, "utf8")).map(transform)).then((panels) =>
  process.stdout.write(JSON.stringify(panels.map((frames) => frames.map(columns)))),
);
