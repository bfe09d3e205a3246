"use strict";

const PAGE = 100, SIGNIFICANT = 0.05, NOT_MEASURED = 255, RISE = "#b2182b", FALL = "#2166ac", PLAIN = "#dde1e5";
const PALETTE = ["#1f77b4", "#ff7f0e", "#279e68", "#d62728", "#aa40fc", "#8c564b", "#e377c2", "#b5bd61", "#17becf"];
const RAMP = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];

const byId = (id) => document.getElementById(id);
const bytes = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const count = (n) => n.toLocaleString("en");
const signed = (value) => (value > 0 ? "+" : "") + value.toFixed(2);
const groupColour = (group) => (group < 0 ? PLAIN : PALETTE[group] ?? `hsl(${group * 137.5} 55% 62%)`);
const state = { term: null, sort: "rank", reversed: false, limit: PAGE };
let data;

// The only way that labels reach the page: `append` makes strings into text, never markup.
function element(tag, { style = {}, ...properties }, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.style, style);
  made.append(...children);
  return made;
}

const note = (text) => element("p", { className: "note" }, text);
const tableRow = (tag, cells, properties = {}) =>
  element("tr", properties, ...cells.map((cell) => element(tag, {}, cell)));

function rampColour(fraction) {
  const at = fraction * (RAMP.length - 1), low = Math.min(Math.floor(at), RAMP.length - 2);
  return `rgb(${RAMP[low].map((value, i) => Math.round(value + (RAMP[low + 1][i] - value) * (at - low)))})`;
}

function drawMap(canvas, colourOf) {
  const context = canvas.getContext("2d"), margin = 16, radius = data.x.length < 1500 ? 4.5 : 3;
  const scaleX = (canvas.width - 2 * margin) / (Math.max(...data.x) || 1);
  const scaleY = (canvas.height - 2 * margin) / (Math.max(...data.y) || 1);
  context.clearRect(0, 0, canvas.width, canvas.height);
  for (let i = 0; i < data.x.length; i++) {
    // A prime stride mixes the cells, so that the last batch does not cover the others.
    const cell = (i * 7919) % data.x.length;
    context.fillStyle = colourOf(cell);
    context.beginPath();
    context.arc(margin + scaleX * data.x[cell], canvas.height - margin - scaleY * data.y[cell], radius, 0, 7);
    context.fill();
  }
}

function showModality() {
  const modality = (state.modality = data.modalities[byId("modality").value]);
  const term = state.term === null ? -1 : modality.ids.indexOf(state.termId), group = byId("group").value;
  const options = modality.tables.map((table) => new Option(data.groups[table.group], table.group));
  byId("group").replaceChildren(...options);
  if (options.some((option) => option.value === group)) byId("group").value = group;
  showGroup(term < 0 ? null : term);
}

function showGroup(term = null) {
  const { modality } = state, table = (state.table = modality.tables[byId("group").selectedIndex]);
  state.rows = new Map(table.term.map((term, rank) => [term, {
    term, rank, leader: table.leader[rank], effect: table.effect[rank], auroc: table.auroc[rank],
    padj: table.padj[rank], topGenes: table.topGenes[rank], nGenes: modality.nGenes[term],
    text: [modality.names[term], modality.ids[term], modality.folded[term], table.topGenes[rank]].join(" ").toLowerCase(),
  }]));
  state.largest = table.effect.reduce((largest, effect) => Math.max(largest, Math.abs(effect)), 1e-9);
  state.limit = PAGE;
  byId("legend").replaceChildren(...data.groups.map((name, group) => element("button", {
    className: group === table.group ? "selected" : "",
    title: `${count(data.sizes[group])} cells`,
    disabled: !modality.tables.some((other) => other.group === group),
    onclick: () => { byId("group").value = group; showGroup(); },
  }, element("span", { className: "dot", style: { background: groupColour(group) } }), name)));
  showTerm(term ?? table.term[0]);
}

function showTable() {
  const { modality, sort } = state, words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const seen = new Set(), isNew = (row) => !seen.has(row.leader) && seen.add(row.leader);
  const way = (["rank", "padj"].includes(sort) ? 1 : -1) * (state.reversed ? -1 : 1);
  const rows = [...state.rows.values()]
    .filter((row) => words.every((word) => row.text.includes(word)))
    .sort((a, b) => way * (a[sort] - b[sort]))
    .filter((row) => words.length || !byId("distinct").checked || isNew(row));
  byId("terms").tBodies[0].replaceChildren(...rows.slice(0, state.limit).map((row) => tableRow("td", [
    element("button", {}, modality.names[row.term]), signed(row.effect), row.auroc.toFixed(2),
    row.padj < 0.001 ? row.padj.toExponential(0) : row.padj.toFixed(3), count(row.nGenes), row.topGenes,
  ], {
    className: (row.padj < SIGNIFICANT ? "" : "weak") + (row.term === state.term ? " selected" : ""),
    onclick: () => showTerm(row.term),
  })));
  byId("more").hidden = rows.length <= state.limit;
  const held = state.rows.size < modality.ids.length
    ? ` This file holds the strongest ${count(state.rows.size)} of ${count(modality.ids.length)}.` : "";
  byId("count").textContent =
    `${count(rows.length)} terms: ${data.groups[state.table.group]} against ${data.reference ?? "all other cells"}.` +
    `${held} Prior: ${modality.prior}.`;
}

function showTerm(term) {
  const { modality } = state;
  Object.assign(state, { term, termId: modality.ids[term] });
  byId("term-name").textContent = modality.names[term];
  const folded = modality.folded[term] && `; has the same genes here as ${modality.folded[term]}`;
  byId("term-about").textContent = `${modality.ids[term]}; ${count(modality.nGenes[term])} genes${folded}`;
  showTable();
  showActivity(modality.activity[term]);
  showGenes(state.table.genes[term], state.rows.get(term));
  showOntology(term);
}

function showActivity(activity) {
  const steps = activity && bytes(activity.steps);
  drawMap(byId("activity-map"), (cell) => (!steps || steps[cell] === NOT_MEASURED ? PLAIN : rampColour(steps[cell] / 63)));
  if (!steps) return byId("scale").replaceChildren("To stay small, this file maps only the strongest terms.");
  const background = `linear-gradient(to right, ${RAMP.map((colour) => `rgb(${colour})`)})`;
  byId("scale").replaceChildren(
    `Activity ${signed(activity.range[0])}`, element("span", { className: "ramp", style: { background } }),
    signed(activity.range[1]), steps.includes(NOT_MEASURED) ? "; grey is not measured" : "");
}

function showGenes(genes, row) {
  if (!genes) return byId("genes").replaceChildren(note(row?.topGenes || "Not among this group's strongest terms."));
  const largest = Math.abs(genes[0][2]) || 1;
  byId("genes").replaceChildren(element("table", {}, tableRow("th", ["Gene", "Change", "Share", ""]),
    ...genes.map(([name, change, share]) => tableRow("td", [
      name, signed(change), `${Math.round(100 * share)}%`,
      element("div", {
        className: "bar",
        style: { width: `${(100 * Math.abs(share)) / largest}%`, background: change > 0 ? RISE : FALL },
      }),
    ]))));
}

function chip(term) {
  const effect = state.rows.get(term)?.effect, strength = (0.55 * Math.abs(effect)) / state.largest;
  const background = effect === undefined ? PLAIN : `rgba(${effect > 0 ? "214,64,69" : "50,120,200"},${strength})`;
  return element("button", {
    className: term === state.term ? "chip selected" : "chip", style: { background }, onclick: () => showTerm(term),
  }, state.modality.names[term], effect === undefined ? "" : ` (${signed(effect)})`);
}

function showOntology(term) {
  const { children, parents } = state.modality, size = (other) => Math.abs(state.rows.get(other)?.effect ?? 0);
  const step = (from, to, of) => [...new Set(to.filter((_, i) => of.includes(from[i])))].sort((a, b) => size(b) - size(a));
  const above = step(children, parents, [term]);
  const levels = [
    ["Grandparents", step(children, parents, above).filter((other) => !above.includes(other))],
    ["Parents", above], ["This term", [term]], ["Children", step(parents, children, [term])],
  ];
  byId("ontology").replaceChildren(
    ...levels.flatMap(([title, terms]) => (terms.length ? [note(title), ...terms.map(chip)] : [])));
}

async function start() {
  const packed = new Blob([bytes(byId("data").textContent)]).stream();
  data = await new Response(packed.pipeThrough(new DecompressionStream("gzip"))).json();
  const sample = data.x.length < data.nCells ? `; the maps show ${count(data.x.length)}` : "";
  const largest = data.groups.length < data.nGroups ? `; this file has the largest ${data.groups.length}` : "";
  byId("summary").textContent = `${count(data.nCells)} cells${sample}. ${count(data.nGroups)} groups by ` +
    `${data.groupby}${largest}. NetworkVI ${data.version}.`;
  byId("replicates").textContent = data.sampleKey === null
    ? "Cells are the replicates, so p-values say nothing about other samples; between clusters found in these cells they are too small."
    : `The replicates are the samples in ${data.sampleKey}.`;
  byId("modality").append(...data.modalities.map(({ name }, i) => new Option({ rna: "RNA", atac: "ATAC" }[name] ?? name, i)));
  byId("modality").onchange = showModality;
  byId("group").onchange = () => showGroup();
  byId("search").oninput = byId("distinct").onchange = () => { state.limit = PAGE; showTable(); };
  byId("more").onclick = () => { state.limit += 5 * PAGE; showTable(); };
  for (const button of document.querySelectorAll("[data-sort]")) {
    button.onclick = () => {
      Object.assign(state, { sort: button.dataset.sort, reversed: state.sort === button.dataset.sort && !state.reversed });
      showTable();
    };
  }
  drawMap(byId("groups-map"), (cell) => groupColour(data.groupOfCell[cell]));
  showModality();
  document.querySelector("main").hidden = false;
}

start();
