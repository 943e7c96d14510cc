// Draws the view of one run. Names from the log only ever enter the page as text nodes.
"use strict";

const SVG = "http://www.w3.org/2000/svg";
const COLOUR = { trained: "#0b62a4", present: "#dde6ef", failed: "#d55e00", absent: "#ffffff" };
const LINES = [
  ["accuracy", "mean pooled accuracy", "#1c2330"],
  ["worst_accuracy", "lowest pooled accuracy", "#8a919c"],
  ["daf", "ρ by DAF", "#009e73"],
  ["dff", "ρ by DFF", "#cc79a7"],
];
// The names stand beside the chart, not in it, so that they stay when it is scrolled.
const CHART = { names: 112, narrowest: 600, right: 10, top: 20, height: 130 };
const MATRIX_SCALE = 1000;
const MAX_UNFAIR_PAIRS = 100;

// The view of the run on show.
let shown = null;

const byId = (id) => document.getElementById(id);
const percent = (value) => (value === null ? "–" : `${(100 * value).toFixed(1)}%`);
const points = (value) => (value === null ? "–" : (100 * value).toFixed(1));
const shorten = (name, most) => (name.length > most ? `…${name.slice(1 - most)}` : name);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children) node.append(child);
  return node;
}
const html = (tag, attributes = {}, children = []) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, children = []) =>
  fill(document.createElementNS(SVG, tag), attributes, children);
const label = (x, y, text, attributes = {}) =>
  svg("text", { x, y, "dominant-baseline": "middle", ...attributes }, [text]);

// Names that a spreadsheet would run get an apostrophe, as in the evaluation log.
function csvLink(name, headings, rows) {
  const cell = (value) => {
    if (typeof value !== "string") return value ?? "";
    return `"${(/^[=+\-@'\s]/.test(value) ? "'" : "") + value.replaceAll('"', '""')}"`;
  };
  const { mark } = shown;
  const lines = [[...headings, ...(mark ? ["caution"] : [])], ...rows.map((row) => (mark ? [...row, mark] : row))];
  const text = lines.map((line) => `${line.map(cell).join(",")}\n`).join("");
  const href = `data:text/csv;charset=utf-8,${encodeURIComponent(text)}`;
  return html("a", { href, download: `${name}.csv` }, ["CSV"]);
}

const heading = (title, link) =>
  html("h4", {}, [title, ...(link ? [html("span", { class: "exports" }, [link])] : [])]);

function table(title, headings, rows, link) {
  const head = html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, [heading])));
  const body = rows.map(([name, ...cells]) =>
    html("tr", {}, [
      html("th", { scope: "row" }, [name]),
      ...cells.map((cell) => html("td", {}, [cell])),
    ]),
  );
  const grid = html("table", {}, [html("thead", {}, [head]), html("tbody", {}, body)]);
  return html("div", {}, [heading(title, link), html("div", { class: "scroll" }, [grid])]);
}

async function unpack(index) {
  const packed = atob(document.querySelectorAll("script.view")[index].textContent);
  const bytes = Uint8Array.from(packed, (mark) => mark.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const chartWidth = () => Math.max(CHART.narrowest, byId("timeline").clientWidth - CHART.names);
const stepOf = (view) => (chartWidth() - CHART.right) / view.frames.length;
const levelY = (value) => CHART.top + CHART.height * (1 - value);

function curves(view, bottom) {
  const step = stepOf(view);
  const parts = [0, 0.5, 1].map((level) =>
    svg("path", { d: `M0 ${levelY(level)}H${chartWidth() - CHART.right}`, stroke: "#e1e4ea" }),
  );
  let task = null;
  let labelled = -Infinity;
  view.series.task.forEach((now, at) => {
    if (now === null || now === task) return;
    task = now;
    const x = at * step;
    parts.push(svg("path", { d: `M${x} 2V${bottom}`, stroke: "#c5cad3" }));
    if (x - labelled > 55) parts.push(label((labelled = x) + 5, 8, `task ${now}`));
  });
  for (const [key, , colour] of [...LINES].reverse()) {
    const values = view.series[key];
    const d = values.map((value, at) => {
      if (value === null) return "";
      const joined = at > 0 && values[at - 1] !== null;
      return `${joined ? "L" : "M"}${(at + 0.5) * step} ${levelY(value)}h0`;
    });
    const width = key.endsWith("accuracy") ? 2 : 1.1;
    const stroke = { stroke: colour, "stroke-width": width, "stroke-linecap": "round" };
    parts.push(svg("path", { d: d.join(""), fill: "none", ...stroke }));
  }
  return parts;
}

function drawTimeline(view) {
  const step = stepOf(view);
  const rowHeight = view.clients.length > 12 ? 13 : 20;
  const top = CHART.top + CHART.height + 14;
  const bottom = top + rowHeight * view.clients.length;
  const paths = { present: "", trained: "", failed: "" };
  const width = step > 4 ? step - 1 : step;
  view.frames.forEach((frame, at) => {
    const failed = new Set(frame.failures.map(([client]) => client));
    frame.state.forEach((state, row) => {
      const kind = failed.has(view.clients[row]) ? "failed" : [null, "present", "trained"][state];
      const corner = `M${at * step} ${top + row * rowHeight}`;
      if (kind) paths[kind] += `${corner}h${width}v${rowHeight - 2}h${-width}z`;
    });
  });
  const every = Math.ceil(view.frames.length / 10);
  const ticks = view.frames.flatMap((frame, at) =>
    (at + 1) % every ? [] : [
      label((at + 0.5) * step, bottom + 10, frame.round, { "text-anchor": "middle" }),
    ],
  );
  const margin = (y, text) => label(CHART.names - 6, y, text, { "text-anchor": "end" });
  const names = svg("svg", { width: CHART.names, height: bottom + 20 }, [
    ...[0, 0.5, 1].map((level) => margin(levelY(level), `${100 * level}%`)),
    ...view.clients.map((name, row) => margin(top + (row + 0.5) * rowHeight, shorten(name, 15))),
    margin(bottom + 10, "round"),
  ]);
  const cursor = { id: "cursor", y: CHART.top - 4, width: step, height: bottom - CHART.top + 4 };
  const chart = svg("svg", { width: chartWidth(), height: bottom + 20, role: "img" }, [
    ...curves(view, bottom),
    ...Object.entries(paths).map(([kind, d]) => svg("path", { d, fill: COLOUR[kind] })),
    ...ticks,
    svg("rect", { ...cursor, fill: "#e69f00", "fill-opacity": 0.25, stroke: "#e69f00" }),
  ]);
  chart.addEventListener("click", (event) => {
    byId("round").value = Math.floor((event.clientX - chart.getBoundingClientRect().left) / step);
    chooseRound();
  });
  byId("timeline").replaceChildren(names, html("div", { class: "scroll" }, [chart]));
  const series = [...LINES.map(([key]) => key), "informative"];
  const states = (frame) => frame.state.map((state) => ["absent", "waited", "trained"][state]);
  const rows = view.frames.map((frame, at) => [
    frame.round,
    ...series.map((key) => view.series[key][at]),
    ...states(frame),
  ]);
  byId("timeline-export").replaceChildren(csvLink("timeline", ["round", ...series, ...view.clients], rows));
  const key = [
    ...LINES.map(([, name, colour]) => [name, colour]),
    ["trained", COLOUR.trained],
    ["waited", COLOUR.present],
    ["failed", COLOUR.failed],
  ];
  byId("timeline-key").replaceChildren(
    "Click a round to inspect it. A gap means absent.",
    ...key.map(([name, colour]) =>
      html("span", { class: "key" }, [html("span", { class: "swatch", style: `background:${colour}` }), name]),
    ),
  );
}

// Each pair of clients with its value, in the order of a frame's entries; null if not judged.
function pairsOf(view, entries) {
  const pairs = view.clients.flatMap((first, i) => view.clients.slice(i + 1).map((second) => [first, second]));
  return pairs.map((pair, at) => [...pair, entries[at] < 0 ? null : entries[at] / MATRIX_SCALE]);
}

function drawUnfairPairs(view, frame) {
  const unfair = ["daf", "dff"]
    .flatMap((score) => pairsOf(view, frame[score]).map(([a, b, value]) => [a, b, score.toUpperCase(), value]))
    .filter(([, , , value]) => value !== null && value >= view.pairThreshold)
    .sort((a, b) => b[3] - a[3]);
  const among = view.clients.length < view.clientCount ? `, among the ${view.clients.length} clients shown` : "";
  if (!unfair.length) {
    byId("unfair").replaceChildren(heading(`No pair is unfair in round ${frame.round}${among}`));
    return;
  }
  const listed = unfair.slice(0, MAX_UNFAIR_PAIRS);
  const rows = listed.map(([a, b, score, value]) => [`${a} and ${b}`, score, value.toFixed(3)]);
  byId("unfair").replaceChildren(
    table(
      `Unfair pairs in round ${frame.round}${among}`,
      ["Clients", "Unfair by", `Value (fair is under ${view.pairThreshold})`],
      [...rows, ...rest(unfair.length, listed).map((row) => [...row, ""])],
      csvLink("unfair-pairs", ["client", "other", "score", "value"], unfair),
    ),
  );
}

const rest = (total, listed) => (total > listed.length ? [[`and ${total - listed.length} more`, ""]] : []);

function heatMap(view, title, entries, shade) {
  const count = view.clients.length;
  const margin = 78;
  const side = 270 / count;
  const hatch = svg(
    "pattern",
    { id: `hatch-${title.slice(0, 3)}`, width: 6, height: 6, patternUnits: "userSpaceOnUse" },
    [svg("path", { d: "M0 6L6 0", stroke: "#c5cad3" })],
  );
  const parts = [hatch];
  let next = 0;
  view.clients.forEach((first, i) => {
    const middle = (i + 0.5) * side;
    const style = `font-size:${Math.min(11, side)}px`;
    const turned = `rotate(-90 ${margin + middle} 276)`;
    parts.push(label(margin - 6, middle, shorten(first, 11), { "text-anchor": "end", style }));
    parts.push(
      label(margin + middle, 276, shorten(first, 11), { "text-anchor": "end", style, transform: turned }),
    );
    for (let j = i + 1; j < count; j += 1) {
      const value = entries[next++] / MATRIX_SCALE;
      const [colour, dark] = value < 0 ? [`url(#${hatch.id})`, false] : shade(value);
      const hint = `${first} and ${view.clients[j]}: ${value < 0 ? "not judged" : value}`;
      for (const [row, column] of [[i, j], [j, i]]) {
        const [x, y] = [margin + column * side, row * side];
        const cell = { x, y, width: side - 1, height: side - 1, fill: colour };
        parts.push(svg("rect", cell, [svg("title", {}, [hint])]));
        if (count > 8 || value < 0) continue;
        const ink = `fill:${dark ? "#fff" : "#1c2330"};pointer-events:none`;
        const centred = { "text-anchor": "middle", style: ink };
        parts.push(label(x + side / 2, y + side / 2, value.toFixed(3), centred));
      }
    }
  });
  const chart = svg("svg", { viewBox: `0 0 ${margin + 270} 345`, role: "img" }, parts);
  const link = csvLink(title.split(" ")[0].toLowerCase(), ["client", "other", "value"], pairsOf(view, entries));
  return html("div", {}, [heading(title, link), chart]);
}

function drawRound(view) {
  const at = Number(byId("round").value);
  const frame = view.frames[at];
  const now = (key) => view.series[key][at];
  const verdict = (key) => (now(key) >= view.roundThreshold ? "fair" : "unfair");
  const ratio = (key) =>
    now(key) === null ? "–" : `${percent(now(key))} · ${now("informative") ? verdict(key) : "not informative"}`;
  byId("cursor").setAttribute("x", at * stepOf(view));
  const task = now("task") === null ? "" : `, task ${now("task")}`;
  byId("round-label").textContent = `Round ${frame.round}${task}${frame.skipped ? ", skipped" : ""}`;
  byId("readout").replaceChildren(
    ...[
      ["Mean pooled accuracy", percent(now("accuracy"))],
      ["Lowest pooled accuracy", percent(now("worst_accuracy"))],
      ["Longest wait so far", now("wait") ?? "–"],
      ["ρ by DAF", ratio("daf")],
      ["ρ by DFF", ratio("dff")],
    ].map(([name, value]) => html("div", {}, [html("small", {}, [name]), html("b", {}, [value])])),
  );
  const alike = (value) => [`hsl(206 70% ${96 - 60 * value}%)`, value > 0.75];
  const gap = (value) => {
    if (value < view.pairThreshold) return [`hsl(160 30% ${95 - (12 * value) / view.pairThreshold}%)`, false];
    const excess = Math.min(1, (value - view.pairThreshold) / 0.4);
    return [`hsl(26 95% ${72 - 36 * excess}%)`, excess > 0.7];
  };
  byId("matrices").replaceChildren(
    heatMap(view, "Similarity S", frame.similarity, alike),
    heatMap(view, "DAF", frame.daf, gap),
    heatMap(view, "DFF", frame.dff, gap),
  );
  drawUnfairPairs(view, frame);
  const events = [
    ...frame.picks.map(([client, reason]) => [client, reason || "not recorded"]),
    ...rest(frame.pickCount, frame.picks),
    ...frame.failures.map(([client, cause]) => [client, `Failed at ${cause}`]),
    ...rest(frame.failureCount, frame.failures),
  ];
  byId("picks").replaceChildren(
    table(`Picked in round ${frame.round}`, ["Client", "Why"], events, csvLink("picks", ["client", "why"], events)),
  );
}

function drawSuffering(view) {
  const link = (name, rows) => csvLink(name, Object.keys(rows[0]), rows.map(Object.values));
  byId("suffered").replaceChildren(
    table(
      "The clients that lost most",
      ["Client", "Points lost", "Average accuracy", "Trained", "Longest wait"],
      view.worstClients.map((row) => [
        row.client,
        points(row.lost),
        percent(row.average_accuracy),
        `${row.selections} of ${row.rounds}`,
        row.longest_wait,
      ]),
      link("clients-that-lost-most", view.worstClients),
    ),
    table(
      "The classes that lost most",
      ["Class", "Points lost", "Client", "Task", "When learnt", "At the end"],
      view.worstClasses.map((row) => [
        row.class,
        points(row.lost),
        row.client,
        row.class_task,
        percent(row.initial_accuracy),
        percent(row.accuracy),
      ]),
      link("classes-that-lost-most", view.worstClasses),
    ),
  );
}

function drawSamples({ samples, samplesNote }) {
  const parts = samples || samplesNote ? [html("h3", {}, ["Replay samples"])] : [];
  if (samplesNote) parts.push(html("p", { class: "note" }, [samplesNote]));
  if (samples) {
    const image = (name, data) =>
      data ? html("img", { alt: `Generated ${name}`, src: `data:image/png;base64,${data}` }) : "";
    parts.push(
      table(
        "Drawn from the global generator at the end of each task",
        ["Class", ...samples.tasks.map((task) => `Task ${task}`)],
        samples.rows.map(([name, strips]) => [name, ...strips.map((data) => image(name, data))]),
      ),
    );
  }
  byId("samples").replaceChildren(...parts);
}

function describe(view) {
  const lines = view.overrides.length ? [`Overrides: ${view.overrides.join(" ")}`] : [];
  if (view.clients.length < view.clientCount) {
    lines.push(
      `The charts show ${view.clients.length} of ${view.clientCount} clients: the least accurate, ` +
        "then a sample up to the best. The figures cover them all.",
    );
  }
  if (view.frames.length < view.roundCount) {
    lines.push(`The charts show ${view.frames.length} of ${view.roundCount} rounds, evenly spaced.`);
  }
  return [...lines, ...view.notes].join("\n");
}

// The reader's choice lives in the history entry, which outlasts leaving the page. The browser's own
// memory of form fields is off: it comes back at a moment of its choosing, and fires no event.
const choice = { run: 0, round: null, ...history.state };
const remember = () => history.replaceState(choice, "");

function chooseRound() {
  choice.round = shown.frames[byId("round").value].round;
  drawRound(shown);
}

async function showRun() {
  const index = choice.run;
  byId("run").selectedIndex = index;
  const view = await unpack(index);
  // The reader may have chosen another run while this one was being unpacked.
  if (index !== choice.run) return;
  shown = view;
  const slider = byId("round");
  const at = choice.round === null ? -1 : view.frames.findIndex((frame) => frame.round >= choice.round);
  slider.max = view.frames.length - 1;
  slider.value = at < 0 ? slider.max : at;
  byId("run-notes").textContent = describe(view);
  byId("run-mark").textContent = view.mark ?? "";
  drawTimeline(view);
  drawRound(view);
  drawSuffering(view);
  drawSamples(view);
  byId("one-run").dataset.shown = index;
}

if (byId("run")) {
  // A page that was written again may have fewer runs.
  if (choice.run >= byId("run").length) choice.run = 0;
  byId("run").addEventListener("change", () => {
    choice.run = byId("run").selectedIndex;
    remember();
    showRun();
  });
  byId("round").addEventListener("input", () => shown && chooseRound());
  // Not on every step of a drag: browsers limit how often the history may change.
  byId("round").addEventListener("change", remember);
  byId("timeline").addEventListener("click", remember);
  addEventListener("hashchange", remember);
  addEventListener("pageshow", showRun);
  let width = innerWidth;
  addEventListener("resize", () => {
    if (shown && width !== innerWidth) showRun();
    width = innerWidth;
  });
}
