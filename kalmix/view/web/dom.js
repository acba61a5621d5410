"use strict";
// Users' text reaches the page only as text nodes.

const $ = (id) => document.getElementById(id);

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const tone = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const colour = (index) => tone(`c${index % 6}`);

function figure(value) {
  if (typeof value !== "number") return value == null ? "–" : String(value);
  const size = Math.abs(value);
  if (size && size < 1e-3) return value.toExponential(1);
  return value.toLocaleString("en", size >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

const isDate = (time) => time > 1e8 && time < 1e11;
const moment = (time) => (isDate(time) ? new Date(time * 1000).toLocaleString() : `${figure(time)} s`);

const facts = (pairs) =>
  el("dl", {}, ...pairs.filter(([, value]) => value != null).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, figure(value))]));

// A name in a path may itself hold dots, so only the first one splits.
function follow(record, path) {
  const dot = path.indexOf(".");
  return dot < 0 ? record[path] : record[path.slice(0, dot)]?.[path.slice(dot + 1)];
}

const likeliest = (chances) => Object.values(chances).reduce((best, p, at, all) => (p > all[best] ? at : best), 0);
