// Recent checks: latency as a line, and each failure as a cross.

import { counted, latency } from "../lib/format.js";
import { html, useEffect, useRef } from "../lib/view.js";
import { Card } from "../lib/widgets.js";

const HEIGHT = 168;

export function Plot({ history }) {
  const failed = history.filter((check) => !check.ok).length;
  const passed = history.filter((check) => check.ok).map((check) => check.ms);
  const median = latency(passed.sort((a, b) => a - b)[passed.length >> 1]);
  const summary = [counted(history.length, "check"), median && `median ${median}`, `${failed} failed`];
  const caption = summary.filter(Boolean).join(" · ");
  return html`<${Card} title="Recent checks" aside=${history.length > 0 && html`<small>${caption}</small>`}>
    ${
      history.length > 1
        ? html`<${Chart} history=${history} label=${caption} />`
        : html`<p class="plot waiting">The plot starts once the gateway has two checks to show.</p>`
    }
  <//>`;
}

function Chart({ history, label }) {
  const holder = useRef(null);
  const chart = useRef(null);
  useEffect(() => {
    const element = holder.current;
    const resizing = new ResizeObserver(() =>
      chart.current.then((plot) => plot.setSize({ width: element.clientWidth, height: HEIGHT })),
    );
    chart.current = import("../vendor/uplot.js").then(({ default: uPlot }) => new uPlot(options(element), [], element));
    resizing.observe(element);
    return () => {
      resizing.disconnect();
      chart.current.then((plot) => plot.destroy());
    };
  }, []);
  useEffect(() => {
    const times = history.map((check) => check.time);
    const passes = history.map((check) => (check.ok ? check.ms : null));
    const failures = history.map((check) => (check.ok ? null : 0));
    chart.current.then((plot) => plot.setData([times, passes, failures]));
  }, [history]);
  return html`<div class="plot" role="img" aria-label="Latency of ${label}" ref=${holder} />`;
}

function options(element) {
  // A canvas cannot read the theme's variables, so the style sheet puts them into properties.
  const colour = (property) => () => getComputedStyle(element)[property];
  const axis = { stroke: colour("color"), font: "11px Inter, sans-serif", ticks: { show: false }, gap: 9 };
  const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { hourCycle: "h23" });
  return {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [10, 28, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: { y: { range: (_, __, highest) => [0, 1.15 * highest || 1] } },
    axes: [
      {
        ...axis,
        size: 28,
        space: 90,
        incrs: [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 21600, 86400, 864000],
        grid: { show: false },
        values: (_, ticks) => ticks.map(clock),
      },
      {
        ...axis,
        size: 60,
        grid: { stroke: colour("borderColor"), width: 1 },
        values: (_, ticks) => ticks.map((ms) => `${ms} ms`),
      },
    ],
    series: [
      {},
      { stroke: colour("stroke"), fill: colour("fill"), width: 1.5, points: { size: 4, fill: colour("stroke") } },
      { paths: () => null, points: { show: (plot) => drawFailures(plot, colour("outlineColor")()) } },
    ],
  };
}

function drawFailures({ ctx, data: [times, , failures], ...plot }, colour) {
  const arm = 3.5 * devicePixelRatio;
  ctx.save();
  ctx.beginPath();
  times.forEach((time, index) => {
    if (failures[index] === null) return;
    const [x, y] = [plot.valToPos(time, "x", true), plot.valToPos(0, "y", true)];
    for (const side of [arm, -arm]) {
      ctx.moveTo(x - arm, y - side);
      ctx.lineTo(x + arm, y + side);
    }
  });
  Object.assign(ctx, { strokeStyle: colour, lineWidth: 2 * devicePixelRatio });
  ctx.stroke();
  ctx.restore();
  return false;
}
