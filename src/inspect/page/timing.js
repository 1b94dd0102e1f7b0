// Where the time goes: the slowest kernels, and a roofline plot. Twins count as one.

const SLOWEST_SHOWN = 12;
const MAX_POINTS = 400;

/** Returns the slowest kernel. */
function showTiming(report, choose) {
  const groups =
      report.kernels.filter((kernel) => kernel.seconds !== undefined && kernel === kernel.twins[0])
          .map((kernel) => ({
                 kernel,
                 seconds: sum(kernel.twins, 'seconds'),
                 operations: sum(kernel.twins, 'operations'),
                 bytes: sum(kernel.twins, 'bytes'),
               }))
          .sort((a, b) => b.seconds - a.seconds);
  if (groups.length === 0) {
    show(
        'timing',
        html(
            'p', {class: 'quiet'}, 'For the time of each kernel, give shapes: ',
            code('supple explain MODEL --shape NAME=2x37 --html FILE'), ' or ',
            code('supple.report(model, *inputs)'), '.'));
    return undefined;
  }
  const share = sum(groups, 'seconds') / report.call.seconds;
  show(
      'timing',
      html(
          'div', {class: 'panes'},
          html(
              'div', {}, html('h2', {}, 'Slowest kernels'), slowestTable(report, groups, choose),
              html(
                  'p', {class: 'quiet'},
                  `Medians of ${countText(report.call.count, 'call')}. All the kernels take ${
                      shareText(share)} of one.`),
              report.call.fallbacks.map(
                  (name) => html('p', {class: 'fallback'}, 'A slower fallback ran: ', code(name)))),
          html('div', {}, html('h2', {}, 'Roofline'), roofline(report.peaks, groups, choose))));
  return groups[0].kernel;
}

function slowestTable(report, groups, choose) {
  const figure = (text, tag = 'td') => html(tag, {class: 'figure'}, text);
  return html(
      'table', {id: 'slowest'},
      html(
          'tr', {}, html('th', {}, 'Kernel'), html('th', {}, 'From'), figure('Time', 'th'),
          figure('Share', 'th')),
      groups.slice(0, SLOWEST_SHOWN)
          .map(
              ({kernel, seconds}) => html(
                  'tr', {class: 'pick', 'data-kind': kernel.kind, click: () => choose(kernel)},
                  html(
                      'td', {style: 'white-space:nowrap'}, link(kernel.number, () => {}), ' ',
                      kindLabel(kernel.kind), kernel.format && quiet(' ', kernel.format),
                      kernel.twins.length > 1 && ` \u00d7${kernel.twins.length}`),
                  html('td', {class: 'clip', title: kernel.origin}, code(kernel.origin)),
                  figure(timeText(seconds)), figure([
                    shareText(seconds / report.call.seconds),
                    html(
                        'span',
                        {class: 'bar', style: `width:${(70 * seconds) / groups[0].seconds}px`})
                  ]))));
}

/** A scale of whole powers of ten that holds the values. */
function logScale(values, from, to) {
  const low = Math.floor(Math.log10(smallest(values)));
  const high = Math.max(Math.ceil(Math.log10(largest(values))), low + 1);
  const at = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  return {at, ticks: Array.from({length: high - low + 1}, (_, i) => Number(`1e${low + i}`))};
}

function roofline(peaks, groups, choose) {
  const points = groups.filter((group) => group.operations > 0 && group.bytes > 0)
                     .slice(0, MAX_POINTS)
                     .map((group) => ({
                            ...group,
                            intensity: group.operations / group.bytes,
                            rate: perSecond(group.operations, group.seconds)
                          }));
  if (points.length === 0) return html('p', {class: 'quiet'}, 'These kernels only move data.');
  const [left, right, top, bottom] = [96, 620, 22, 300];
  const roofs = Object.entries(peaks?.operations ?? {});
  const ridges = roofs.map(([, rate]) => rate / peaks.bytes);
  const x = logScale([...points.map((point) => point.intensity), ...ridges], left, right);
  const lines = roofs.map(
      ([, rate], i) => [x.ticks[0], ridges[i], x.ticks.at(-1)].map(
          (intensity) => ({intensity, rate: Math.min(rate, peaks.bytes * intensity)})));
  const y = logScale([...points, ...lines.flat()].map((point) => point.rate), bottom, top);
  const marks = points.map(
      ({kernel, seconds, intensity, rate}) =>
          svg('circle', {
            class: 'mark pick',
            'data-kind': kernel.kind,
            cx: x.at(intensity),
            cy: y.at(rate),
            r: 3 + 9 * Math.sqrt(seconds / Math.max(groups[0].seconds, 1e-9)),
            click: () => choose(kernel),
          },
              svg('title', {},
                  `Kernel ${kernel.number}, ${kernel.kind}: ${timeText(seconds)}, ${
                      rateText(rate)}\n${kernel.origin}`)));
  return [
    svg('svg', {
      id: 'roofline',
      class: 'plot',
      viewBox: '0 0 640 342',
      role: 'img',
      'aria-label': 'Roofline plot'
    },
        x.ticks.map(
            (tick) =>
                [svg('path', {class: 'grid', d: `M${x.at(tick)} ${top} V${bottom}`}),
                 svg('text', {x: x.at(tick), y: bottom + 17, 'text-anchor': 'middle'},
                     String(tick))]),
        y.ticks.map(
            (tick) =>
                [svg('path', {class: 'grid', d: `M${left} ${y.at(tick)} H${right}`}),
                 svg('text', {x: left - 8, y: y.at(tick) + 4, 'text-anchor': 'end'},
                     rateText(tick))]),
        svg('text', {x: (left + right) / 2, y: bottom + 36, 'text-anchor': 'middle'},
            'operations for each byte read or written'),
        marks,
        lines.map(
            (corners, i) =>
                [svg('polyline', {
                   class: 'limit',
                   points: corners.map(({intensity, rate}) => `${x.at(intensity)},${y.at(rate)}`)
                               .join(' ')
                 }),
                 svg('text', {x: right, y: y.at(roofs[i][1]) - 4, 'text-anchor': 'end'},
                     roofs[i][0])])),
    legend(points.map((point) => point.kernel)),
    peaks &&
        html(
            'p', {class: 'quiet'}, `This machine's limits are ${bytesText(peaks.bytes)}/s, and `,
            roofs.map(([name, rate]) => `${rateText(rate)} in ${name}`).join(', '), '. ',
            'A kernel above its line works from cache, or skips products. A larger dot takes more time.'),
  ];
}
