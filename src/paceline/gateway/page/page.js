// Draws /paceline/state once a second. Names come from callers, so they enter the page only as text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean));
  return made;
}

const quiet = (text) => element("p", "quiet", text);
const row = (...children) => element("div", "row", ...children);
const figure = ([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value));

function capView(cap) {
  const used = Math.max(0, cap.amount - cap.left);
  const fill = element("div", "");
  fill.style.width = `${cap.amount ? (100 * used) / cap.amount : 100}%`;
  const gauge = Object.assign(element("div", "gauge", fill), {
    role: "meter", ariaLabel: cap.name, ariaValueMax: cap.amount, ariaValueNow: used,
  });
  return element(
    "div", cap.binds ? "cap binds" : "cap",
    row(element("span", "", cap.name), cap.binds && element("span", "note", "binds")),
    gauge,
    row(quiet(`${number(cap.left)} left · ${cap.origin}`), cap.resets_in && quiet(`resets in ${cap.resets_in}`)),
  );
}

function poolView(pool) {
  const unshown = pool.waiting_on && !pool.paused_for && !pool.caps.some((cap) => cap.binds);  // a caller's own limit
  return element(
    "article", "card",
    row(element("h3", "", pool.group || pool.host), element("span", "", `${number(pool.waiting)} in line`)),
    row(quiet(`${pool.upstream} · ${pool.host} · ${pool.account}`), quiet(`${number(pool.in_flight)} in flight`)),
    pool.paused_for && element("p", "note", `Paused for ${pool.paused_for} after a refusal`),
    unshown && element("p", "note", `Waiting for ${pool.waiting_on}`),
    ...pool.caps.map(capView),
    !pool.caps.length && quiet("No cap is known yet."),
  );
}

function refusalView(refusal) {
  const times = refusal.count > 1 ? ` × ${number(refusal.count)}` : "";
  return element(
    "div", "",
    row(element("strong", "", refusal.kind.replaceAll("_", " ") + times), quiet(`${refusal.ago} ago`)),
    quiet(`${refusal.by} · ${refusal.where}`),
    element("p", "", refusal.cure),
  );
}

function savedView({ switch: name, applied, calls, tokens, money }) {
  const cells = [name.replace("_", " "), ...[applied, calls, tokens].map(number), money];
  return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
}

function draw(state) {
  const recent = state.throughput.slice(-10);
  byId("totals").replaceChildren(...[
    ["Calls a second", recent.reduce((sum, calls) => sum + calls) / recent.length],
    ["In line", state.waiting],
    ["In flight", state.in_flight],
    ["Answered", state.answered],
    ["Refused", state.refused],
    ["Turned away", state.turned_away],
  ].map(([name, value]) => figure([name, number(value)])));

  const peak = Math.max(...state.throughput);
  const points = state.throughput.map((calls, second) => `${second},${20 - (19 * calls) / (peak || 1)}`);
  byId("throughput").setAttribute("points", `0,20 ${points.join(" ")} 59,20`);
  byId("peak").textContent = `last minute, peak ${number(peak)}`;

  const pools = state.pools.map(poolView);
  if (state.more_pools) pools.push(quiet(`And ${number(state.more_pools)} quieter pools.`));
  if (!pools.length) pools.push(quiet(`No calls yet. For an OpenAI SDK, the base URL is ${location.origin}${state.prefix}/v1`));
  byId("pools").replaceChildren(...pools);

  byId("savings").hidden = !state.saved;
  byId("advice").textContent = state.advice;
  byId("saved").replaceChildren(...(state.saved ?? []).map(savedView));
  byId("refusals").replaceChildren(...(state.refusals.length ? state.refusals.map(refusalView) : [quiet("None.")]));
}

async function refresh() {
  const link = byId("link");
  try {
    // Built from the origin, because fetch refuses a URL that inherits a password from the address bar.
    const response = await fetch(new URL("paceline/state", location.origin + location.pathname));
    const state = await response.json();
    if (!response.ok) throw new Error(state.error.message);
    draw(state);
    Object.assign(link, { className: "", textContent: "Live" });
  } catch (error) {
    Object.assign(link, { className: "lost", textContent: `Out of date: ${error.message}` });
  }
  setTimeout(refresh, 1000);
}

refresh();
