// Trend charts. A point is {value, tip}, and for a bar also `part`, the amount to highlight. A null value is
// unknown.

const CHART = { width: 300, height: 60, margin: 4 };

/**
 * Returns a chart's SVG frame and tooltips. `draw` gets a point's width and the y scale, and returns the
 * shapes.
 */
function chart(label, points, most, draw) {
  const { width, height, margin } = CHART;
  const slot = width / points.length;
  const top = most ?? Math.max(...points.map((point) => point.value ?? 0));
  const y = (value) => height - (top ? value / top : 0) * (height - margin);
  const tips = points.map((point, at) =>
    el("rect", { class: "d-hover", x: at * slot, y: 0, width: slot, height }, el("title", {}, point.tip)));
  const frame = { class: "d-chart", viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" };
  const floor = el("path", { class: "d-floor", d: `M0 ${height}H${width}` });
  return el("svg", { ...frame, role: "img", "aria-label": label }, floor, ...draw(slot, y), ...tips);
}

function bars(label, points) {
  return chart(label, points, null, (slot, y) => {
    const bar = (kind, value, at) => {
      const height = value ? Math.max(CHART.height - y(value), 2) : 0;
      return el("rect", { class: kind, x: (at + 0.14) * slot, width: slot * 0.72, y: CHART.height - height, height });
    };
    return points.flatMap((point, at) => [bar("d-bar", point.value, at), bar("d-part", point.part, at)]);
  });
}

/** Returns a line chart. The line is dotted across unknown values, and an isolated value is a dot. */
function line(label, points, most) {
  return chart(label, points, most, (slot, y) => {
    const known = points.flatMap(({ value }, at) => (value === null ? [] : [{ at, x: (at + 0.5) * slot, y: y(value) }]));
    if (!known.length) return [];
    const outline = known.map((point) => `L${point.x} ${point.y}`).join("");
    const area = `M${known[0].x} ${CHART.height}${outline}V${CHART.height}z`;
    const paths = { "d-area": area, "d-line": "", "d-bridge": "", "d-dots": "" };
    known.forEach((point, number) => {
      const [last, next] = [known[number - 1], known[number + 1]];
      const isJoined = last?.at === point.at - 1;
      if (last) paths[isJoined ? "d-line" : "d-bridge"] += `M${last.x} ${last.y}L${point.x} ${point.y}`;
      if (!isJoined && next?.at !== point.at + 1) paths["d-dots"] += `M${point.x} ${point.y}h0`;
    });
    return Object.entries(paths).map(([kind, d]) => el("path", { class: kind, d }));
  });
}
