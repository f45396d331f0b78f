// Live and reserved memory over time.

const chart = new Plot("chart");
const limitOfReplays = facts.allocators.find(({ limit }) => limit)?.limit ?? 0;

// The least and the most that is live within each column of pixels, so that no spike is lost.
function liveByColumn(columns) {
  const [least, most] = [new Float64Array(columns), new Float64Array(columns)];
  for (let column = 0; column < columns && facts.events; column++) {
    const first = eventAt(column / columns);
    const end = Math.min(Math.ceil(view.time.at((column + 1) / columns)), facts.events);
    let [low, high] = [trace.live[first], trace.live[first]];
    for (let event = first + 1; event < end; event++) {
      const bytes = trace.live[event];
      if (bytes < low) low = bytes;
      if (bytes > high) high = bytes;
    }
    [least[column], most[column]] = [low, high];
  }
  return [least, most];
}

// The corners of an allocator's line within the view, as [event, bytes].
function cornersOf(allocator) {
  const { reserved } = allocator;
  const end = Math.min(endOf(allocator), view.time.end);
  if (!reserved.length || end <= view.time.start) return [];
  let bytes = reservedAt(allocator, view.time.start);
  const corners = [[view.time.start, bytes]];
  for (let i = 2 * stepAt(allocator, view.time.start) + 2; reserved[i] < end; i += 2) {
    corners.push([reserved[i], bytes], [reserved[i], (bytes = reserved[i + 1])]);
  }
  return [...corners, [end, bytes]];
}

function paintChart() {
  chart.begin();
  const { pen, width, height } = chart;
  const columns = Math.ceil(width * devicePixelRatio);
  const [least, most] = liveByColumn(columns);
  const inOrder = [...facts.allocators].sort((a, b) => (a === view.allocator) - (b === view.allocator));
  const lines = inOrder.map((allocator) => [allocator, cornersOf(allocator)]);
  let top = Math.max(1024, ...most);
  for (const [, corners] of lines) for (const [, bytes] of corners) top = Math.max(top, bytes);
  top = 1.06 * (limitOfReplays < 2 * top ? Math.max(top, limitOfReplays) : top);
  const yOf = (bytes) => height * (1 - bytes / top);
  chart.axes(0, top);

  pen.fillStyle = pen.strokeStyle = themeColor("live");
  for (const [values, opacity] of [[most, 0.45], [least, 0.5]]) {
    pen.globalAlpha = opacity;
    pen.beginPath();
    pen.moveTo(0, height);
    values.forEach((bytes, column) => {
      pen.lineTo((width * column) / columns, yOf(bytes));
      pen.lineTo((width * (column + 1)) / columns, yOf(bytes));
    });
    pen.lineTo(width, height);
    pen.fill();
    pen.globalAlpha = 1;
    if (values === most) pen.stroke();
  }

  const steps = facts.steps.filter((event) => event >= view.time.start && event <= view.time.end);
  if (steps.length < width / 12) for (const event of steps) chart.mark(event, themeColor("live"), [1, 3]);
  if (limitOfReplays && limitOfReplays < top) {
    chart.line(0, yOf(limitOfReplays), width, yOf(limitOfReplays), themeColor("bad"), [6, 4]);
    chart.text(`limit, ${size(limitOfReplays)}`, 6, yOf(limitOfReplays) + 10, "left", themeColor("bad"));
  }
  for (const [allocator, corners] of lines) {
    pen.strokeStyle = pen.fillStyle = allocator.color;
    pen.lineWidth = allocator === view.allocator ? 2.25 : 1.25;
    pen.lineJoin = "round";
    pen.beginPath();
    for (const [event, bytes] of corners) pen.lineTo(chart.xOf(event), yOf(bytes));
    pen.stroke();
    const [event, bytes] = corners.at(-1) ?? [];
    if (allocator.failure && event === allocator.failure.event) {
      pen.beginPath();
      pen.arc(chart.xOf(event), yOf(bytes), 4.5, 0, 2 * Math.PI);
      pen.fill();
    }
  }
  chart.markers();
}

function describeEvent({ x }) {
  const event = eventAt(x);
  const reserved = (allocator) => {
    const bytes = reservedAt(allocator, event);
    return pair(allocator.color, allocator.name, bytes === null ? "has failed" : size(bytes));
  };
  return [
    make("small", whenIs(event)),
    pair("var(--live)", "live", size(trace.live[event])),
    ...facts.allocators.filter((each) => each.reserved.length).map(reserved),
  ];
}

function startChart() {
  painters.set(paintChart, ["size", "time", "allocator", "moment"]);
  followGestures(chart, { hover: describeEvent });
}
