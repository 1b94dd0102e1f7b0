// The graph: a row for each kernel, with lines from the kernels whose results it reads. Only the
// rows in view exist as elements, so its size does not matter.

const ROW_HEIGHT = 46;
const LANE_WIDTH = 9;
const MAX_LANES = 8;

class KernelList {
  constructor(report, spans, choose) {
    Object.assign(this, {report, spans, choose, query: '', chosen: null});
    this.pane = document.getElementById('kernels');
    this.pane.addEventListener('scroll', () => this.draw());
    this.pane.addEventListener('keydown', (event) => this.step(event));
    new ResizeObserver(() => this.draw()).observe(this.pane);
    document.getElementById('search').addEventListener('input', (event) => {
      this.query = event.target.value.trim().toLowerCase();
      this.pane.scrollTop = 0;
      this.layOut();
    });
    this.layOut();
  }

  /** A row is a span's heading, or some items that are shown as one. */
  makeRows() {
    const {items} = this.report;
    if (this.query) {
      return items.filter((item) => searchText(item).includes(this.query)).map((item) => ({
                                                                                 items: [item]
                                                                               }));
    }
    return this.spans.flatMap((span) => {
      const all = items.slice(span.start, span.start + span.length * span.count);
      if (span.count === 1) return [{items: all}];
      const shown = span.isOpen ? all.map((item) => [item]) :
                                  all.slice(0, span.length).map((item) => item.twins);
      return [{span, all, items: []}, ...shown.map((twins) => ({items: twins, isInLayer: true}))];
    });
  }

  layOut() {
    this.rows = this.makeRows();
    this.rowOf = new Map();
    this.rows.forEach((row, place) => row.items.forEach((item) => this.rowOf.set(item.id, place)));
    this.mostSeconds = largest(this.rows.map((row) => sum(row.items, 'seconds')));
    this.routeEdges();
    const {length} = this.report.kernels;
    const count = this.rows.filter((row) => row.items[0]?.kind).length;
    const folded = count < length ? `, folded into ${countText(count, 'row')}` : '';
    show(
        'shown',
        this.query ? `${count} of ${countText(length, 'kernel')}` :
                     countText(length, 'kernel') + folded);
    this.draw();
  }

  /** All the lines from one row share a lane, which is free again after the last of its readers. */
  routeEdges() {
    const readers = this.rows.map(() => new Set());
    this.rows.forEach((row, to) => {
      for (const read of row.items.flatMap((item) => item.reads ?? [])) {
        const from = this.rowOf.get(read.item);
        if (from < to) readers[from].add(to);
      }
    });
    const busyUntil = Array(MAX_LANES).fill(0);
    this.edges = readers.flatMap((targets, from) => {
      const far = [...targets].filter((to) => to > from + 1);
      const free = busyUntil.findIndex((end) => end <= from);
      const lane = free < 0 ? MAX_LANES - 1 : free;
      if (far.length) busyUntil[lane] = Math.max(busyUntil[lane], largest(far));
      return [...targets].map((to) => ({from, to, lane: to === from + 1 ? 0 : lane + 1}));
    });
    this.dotX = 14 + LANE_WIDTH * Math.max(0, largest(this.edges.map((edge) => edge.lane)));
  }

  draw() {
    const first = Math.max(0, Math.floor(this.pane.scrollTop / ROW_HEIGHT) - 4);
    const end =
        Math.min(this.rows.length, first + Math.ceil(this.pane.clientHeight / ROW_HEIGHT) + 8);
    const places = Array.from({length: Math.max(end - first, 0)}, (_, i) => first + i);
    const chosen = this.rowOf.get(this.chosen?.id);
    const y = (place) => (place - first + 0.5) * ROW_HEIGHT;
    const lines =
        this.edges.filter((edge) => edge.from < end && edge.to >= first).map(({from, to, lane}) => {
          const [x, side] = [this.dotX, this.dotX - lane * LANE_WIDTH];
          return svg('path', {
            class: from === chosen || to === chosen ? 'edge chosen' : 'edge',
            d: `M${x} ${y(from)} Q${side} ${y(from)} ${side} ${y(from) + 16} V${y(to) - 16} Q${
                side} ${y(to)} ${x} ${y(to)}`,
          });
        });
    const dots = places.filter((place) => this.rows[place].items[0]?.kind)
                     .map((place) => svg('circle', {
                            class: 'mark',
                            'data-kind': this.rows[place].items[0].kind,
                            cx: this.dotX,
                            cy: y(place),
                            r: 5
                          }));
    this.pane.replaceChildren(html(
        'div', {style: `height:${this.rows.length * ROW_HEIGHT}px`},
        places.map((place) => this.drawRow(place, place === chosen)),
        svg('svg', {
          width: this.dotX + 8,
          height: places.length * ROW_HEIGHT,
          style: `top:${first * ROW_HEIGHT}px`
        },
            lines, dots)));
  }

  drawRow(place, isChosen) {
    const {span, all, items, isInLayer} = this.rows[place];
    const row = (classes, attributes, ...children) => html(
        'div', {
          class: `row ${classes}`,
          style:
              `top:${place * ROW_HEIGHT}px;height:${ROW_HEIGHT}px;padding-left:${this.dotX + 16}px`,
          ...attributes,
        },
        children);
    const time = (some) => html(
        'span', {class: 'figure'}, some[0].seconds !== undefined && timeText(sum(some, 'seconds')));
    if (span) {
      const toggle = () => {
        span.isOpen = !span.isOpen;
        this.layOut();
      };
      return row(
          'layer heading', {click: toggle},
          html(
              'b', {class: 'clip'},
              `${span.isOpen ? '\u25be' : '\u25b8'} ${span.count} layers of ${
                  countText(span.length, 'kernel')} `,
              link(span.isOpen ? 'fold' : 'unfold', () => {})),
          time(all));
    }
    const [item] = items;
    if (!item.kind) return row('heading', {}, html('code', {class: 'clip'}, item.line));
    const width = item.seconds === undefined ?
        0 :
        Math.max(1, (70 * sum(items, 'seconds')) / this.mostSeconds);
    return row(
        `kernel${isInLayer ? ' layer' : ''}${isChosen ? ' chosen' : ''}`,
        {'data-kind': item.kind, click: () => this.choose(item)},
        html(
            'div', {class: 'clip'}, quiet(item.number, ' '), kindLabel(item.kind),
            items.length > 1 && ` \u00d7${items.length}`, ' ', code(item.type)),
        time(items), html('div', {class: 'clip quiet'}, item.tally),
        width > 0 && html('span', {class: 'bar', style: `width:${width}px`}));
  }

  mark(item) {
    this.chosen = item;
    const top = this.rowOf.get(item.id) * ROW_HEIGHT;
    const {scrollTop, clientHeight} = this.pane;
    if (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight)
      this.pane.scrollTop = top - clientHeight / 2;
    this.draw();
  }

  step(event) {
    const direction = {ArrowDown: 1, ArrowUp: -1}[event.key];
    if (!direction) return;
    event.preventDefault();
    let place = (this.rowOf.get(this.chosen?.id) ?? -1) + direction;
    while (this.rows[place] && !this.rows[place].items[0]?.kind) place += direction;
    if (this.rows[place]) this.choose(this.rows[place].items[0]);
  }
}

function searchText(item) {
  item.searchText ??= [
    item.line, item.kind, item.type,
    ...(item.ops ?? []).flatMap((op) => [op.op, op.arguments, op.origin])
  ].join('\n').toLowerCase();
  return item.searchText;
}
