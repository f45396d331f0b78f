// What the two plots share: their frame, axes and markers.

const themeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// Drawing is in CSS pixels, from the top left corner of the area within the axes.
class Plot {
  static LEFT = 68;
  static TOP = 6;
  static BOTTOM = 20;

  constructor(id) {
    this.canvas = byId(id);
    this.pen = this.canvas.getContext("2d");
    new ResizeObserver(() => update({}, "size")).observe(this.canvas);
  }

  // Clears it, at its present size.
  begin() {
    const { canvas, pen } = this;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    this.width = Math.max(canvas.clientWidth - Plot.LEFT, 1);
    this.height = Math.max(canvas.clientHeight - Plot.TOP - Plot.BOTTOM, 1);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(Plot.LEFT, Plot.TOP);
    pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    pen.textBaseline = "middle";
  }

  // As fractions, from the bottom left.
  placeOf({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: (clientX - left - Plot.LEFT) / this.width, y: 1 - (clientY - top - Plot.TOP) / this.height };
  }

  xOf(event) {
    return view.time.fractionOf(event) * this.width;
  }

  line(x0, y0, x1, y1, color, dashes = []) {
    const { pen } = this;
    Object.assign(pen, { strokeStyle: color, lineWidth: 1 }).setLineDash(dashes);
    pen.beginPath();
    pen.moveTo(Math.round(x0) + 0.5, Math.round(y0) + 0.5);
    pen.lineTo(Math.round(x1) + 0.5, Math.round(y1) + 0.5);
    pen.stroke();
    pen.setLineDash([]);
  }

  text(text, x, y, textAlign, fillStyle = themeColor("faint")) {
    Object.assign(this.pen, { textAlign, fillStyle }).fillText(text, x, y);
  }

  mark(event, color, dashes) {
    const x = this.xOf(event);
    if (x >= 0 && x <= this.width) this.line(x, 0, x, this.height, color, dashes);
  }

  // `start` and `end` are the bytes at the bottom and the top.
  axes(start, end) {
    const [rule, faint] = [themeColor("line"), themeColor("faint")];
    const bytesStep = 2 ** Math.max(Math.ceil(Math.log2(((end - start) * 28) / this.height)), 0);
    for (let i = Math.ceil(start / bytesStep); i * bytesStep <= end; i++) {
      const y = this.height * (1 - (i * bytesStep - start) / (end - start));
      this.line(0, y, this.width, y, rule);
      this.text(sizeOnAxis(i * bytesStep, bytesStep), -8, y, "right", faint);
    }
    const least = Math.max((view.time.length * 90) / this.width, 1);
    const decade = 10 ** Math.floor(Math.log10(least));
    const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= least);
    for (let event = Math.ceil(view.time.start / step) * step; event < view.time.end; event += step) {
      const x = this.xOf(event);
      this.line(x, this.height, x, this.height + 3, faint);
      if (x < this.width - 30) this.text(count(event), x, this.height + 12, "center", faint);
    }
    this.text("event", -Plot.LEFT, this.height + 12, "left", faint);
  }

  markers() {
    const [bad, { pen }] = [themeColor("bad"), this];
    // What was there before has no history: its events only bring it in.
    const start = Math.min(this.xOf(facts.initialEvents), this.width);
    if (start > 0) {
      Object.assign(pen, { fillStyle: themeColor("faint"), globalAlpha: 0.12 }).fillRect(0, 0, start, this.height);
      pen.globalAlpha = 1;
      if (start > 150) this.text("before recording began", 6, this.height - 10, "left", themeColor("text"));
    }
    pen.fillStyle = bad;
    for (const x of new Set(facts.refusals.map((event) => Math.round(this.xOf(event + 0.5))))) {
      if (x >= 0 && x <= this.width) pen.fillRect(x, 0, 1, 6);
    }
    if (facts.lastRefusal) this.mark(facts.lastRefusal.event + 0.5, bad, [2, 3]);
    if (facts.events) this.mark(view.moment + 0.5, themeColor("text"), [5, 3]);
  }
}
