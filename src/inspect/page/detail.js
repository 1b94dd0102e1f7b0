// One kernel: its time, why it ends where it does, its ops and their origins, and its code.

const MAX_READERS_SHOWN = 8;

function showDetail(report, kernel, choose) {
  const {twins} = kernel;
  const layers = twins.length > 1 &&
      html('select',
           {'aria-label': 'Layer', change: (event) => choose(twins[event.target.selectedIndex])},
           twins.map(
               (twin, i) => html(
                   'option', twin === kernel ? {selected: ''} : {},
                   `layer ${i + 1} of ${twins.length}`)));
  show(
      'detail',
      html(
          'h2', {style: 'margin-top:12px'}, `Kernel ${kernel.number}: `, kindLabel(kernel.kind),
          ' ', layers),
      html('p', {}, code(kernel.type), kernel.shape && quiet(' which is ', code(kernel.shape))),
      kernel.seconds !== undefined &&
          html(
              'p', {}, html('b', {}, timeText(kernel.seconds)),
              `, ${shareText(kernel.seconds / report.call.seconds)} of a call; `,
              rateText(perSecond(kernel.operations, kernel.seconds)),
              `, ${bytesText(perSecond(kernel.bytes, kernel.seconds))}/s`),
      kernel.format &&
          html(
              'p', {},
              `Its right operand is ${kernel.format}, and it multiplies in ${kernel.arithmetic}`,
              kernel.seconds > 0 && report.peaks &&
                  `, at ${
                      shareText(
                          perSecond(kernel.operations, kernel.seconds) /
                          report.peaks.operations[kernel.arithmetic])} of that limit`,
              '.'),
      kernel.kind === 'chain' &&
          html(
              'p', {class: 'quiet'},
              'A chain is several kernels that run as one, a few rows at a time.'),
      html('h3', {}, 'Why fusion stops here'),
      kernel.writes.map(
          (write) => html(
              'div', {class: 'why'}, code(`${write.name}: ${write.type}`), ' goes to memory. ',
              write.why, readersOf(report, kernel, write, choose))),
      html('h3', {}, `Ops (${kernel.ops.length})`), opTable(kernel.ops), html('h3', {}, 'Reads'),
      kernel.reads.map(
          (read) =>
              html('div', {}, code(`${read.name}: ${read.type} `), sourceOf(report, read, choose))),
      kernel.reads.length === 0 && quiet('Nothing'), html('h3', {}, 'Generated code'),
      [...new Set(kernel.codes)].map(
          (id, i, all) =>
              listings(report.codes[id], all.length > 1 ? ` ${i + 1} of ${all.length}` : '')),
      kernel.codes.length === 0 && quiet('None: a hand-written kernel does all of it.'));
  document.getElementById('detail').scrollTop = 0;
}

/** Neighbouring ops of one origin share a line that names it. */
function opTable(ops) {
  return html(
      'table', {},
      ops.map(
          (op, i) =>
              [op.origin && op.origin !== ops[i - 1]?.origin &&
                   html('tr', {}, html('th', {colspan: 2, class: 'origin'}, code(op.origin))),
               html(
                   'tr', {},
                   html(
                       'td', {style: 'padding-left:20px'},
                       html('code', {}, `${op.name} = `, html('b', {}, op.op), ` ${op.arguments}`)),
                   html('td', {style: 'width:48%'}, code(op.type))),
  ]));
}

function readersOf(report, kernel, write, choose) {
  const isIt = (read) => read.item === kernel.id && read.name === write.name;
  const readers = report.kernels.filter((other) => other.reads.some(isIt));
  const links =
      readers.slice(0, MAX_READERS_SHOWN)
          .map(
              (other,
               i) => [i > 0 && ', ', link(`${other.kind} ${other.number}`, () => choose(other))]);
  const hidden = readers.length - links.length;
  return readers.length > 0 &&
      html('div', {}, quiet('Read by '), links, hidden > 0 && quiet(` and ${hidden} more`));
}

function sourceOf(report, read, choose) {
  const writer = report.items[read.item];
  return writer ? link(`from kernel ${writer.number}`, () => choose(writer)) : quiet(read.source);
}

function listings({loops, language, listing}, suffix) {
  const folded = (title, text) =>
      html('details', {}, html('summary', {}, title + suffix), html('pre', {}, text));
  return [folded('Loops', loops), listing && folded(language, listing)];
}
