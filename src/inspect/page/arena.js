// The arena over time: a box for each buffer, as wide as its life and as tall as its bytes.

function showArena(report, choose) {
  const arenas =
      report.arenas.filter((arena) => arena.buffers.length > 0).sort((a, b) => b.bytes - a.bytes);
  const title = html('h2', {}, 'The arena over time');
  if (arenas.length === 0)
    return show('arena', title, quiet('No value needs memory between kernels.'));
  const chart = html('div');
  const draw = (arena) => chart.replaceChildren(arenaChart(report, arena, choose));
  draw(arenas[0]);
  const blocks = arenas.length > 1 &&
      html('select',
           {'aria-label': 'Block', change: (event) => draw(arenas[event.target.selectedIndex])},
           arenas.map(
               (arena) => html(
                   'option', {},
                   `block ${report.arenas.indexOf(arena) + 1}: ${bytesText(arena.bytes)}`)));
  return show('arena', title, blocks, chart);
}

function arenaChart(report, arena, choose) {
  const [left, right, top, bottom] = [70, 1180, 12, 250];
  const x = (number) => left + (number / arena.kernelCount) * (right - left);
  const y = (bytes) => bottom - (bytes / Math.max(arena.bytes, 1)) * (bottom - top);
  const writerOf = (buffer) => report.items[arena.firstItem + buffer.first];
  const changes = Array(arena.kernelCount + 1).fill(0);
  const boxes = arena.buffers.map((buffer) => {
    changes[buffer.first] += buffer.bytes;
    changes[buffer.last + 1] -= buffer.bytes;
    const [width, height] = [x(buffer.last + 1) - x(buffer.first), y(0) - y(buffer.bytes)];
    return svg(
        'rect', {
          class: 'mark pick',
          'data-kind': writerOf(buffer).kind,
          x: x(buffer.first),
          y: y(buffer.offset + buffer.bytes),
          width: width > 4 ? width - 1 : width,
          height: height > 4 ? height - 1 : height,
          click: () => choose(writerOf(buffer)),
        },
        svg('title', {},
            `${bytesText(buffer.bytes)}, from kernel ${buffer.first} to ${buffer.last}\n${
                buffer.formula} bytes`));
  });
  let live = 0;
  const outline = changes.slice(0, -1)
                      .map((change, number) => `V${y((live += change))} H${x(number + 1)}`)
                      .join(' ');
  const stride = Math.ceil(arena.kernelCount / 16);
  const numbers = Array.from({length: Math.ceil(arena.kernelCount / stride)}, (_, i) => i * stride);
  return html(
      'div', {},
      html(
          'p', {}, html('b', {}, bytesText(arena.bytes)),
          `, of which ${bytesText(arena.liveBytes)} are live at the peak`,
          arena.sizes && [arena.isMeasured ? ', with ' : ', if ', code(arena.sizes)], '.'),
      svg('svg', {
        id: 'buffers',
        class: 'plot',
        viewBox: '0 0 1200 290',
        role: 'img',
        'aria-label': 'Buffers in the arena'
      },
          [0, 0.5, 1]
              .map((share) => share * arena.bytes)
              .map(
                  (bytes) =>
                      [svg('path', {class: 'grid', d: `M${left} ${y(bytes)} H${right}`}),
                       svg('text', {x: left - 8, y: y(bytes) + 4, 'text-anchor': 'end'},
                           bytesText(bytes))]),
          numbers.map(
              (number) =>
                  svg('text', {x: x(number + 0.5), y: bottom + 17, 'text-anchor': 'middle'},
                      String(number))),
          svg('text', {x: (left + right) / 2, y: bottom + 36, 'text-anchor': 'middle'}, 'kernel'),
          boxes, svg('path', {class: 'limit', d: `M${left} ${bottom} ${outline}`})),
      legend(arena.buffers.map(writerOf)),
      html(
          'p', {class: 'quiet'},
          'A box is a buffer, in the colour of the kernel that writes it. The line is the bytes that are live.'),
      html(
          'details', {}, html('summary', {}, 'The peak for any sizes, in bytes'),
          code(arena.formula)));
}
