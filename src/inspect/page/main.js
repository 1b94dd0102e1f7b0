// The page's summary, and the wiring of its parts. inspect/report.cpp writes the data.

function showSummary(report) {
  const tile = (figure, meaning) =>
      html('div', {}, html('b', {}, figure.toLocaleString('en')), quiet(meaning));
  const ports = (title, lines) => lines.length > 0 &&
      [quiet(title), html('div', {}, lines.map((line) => html('div', {}, line)))];
  const ops =
      new Set(report.kernels.flatMap((kernel) => kernel.ops.map((op) => kernel.block + op.name)));
  document.title = `${report.title} - Supple report`;
  show(
      'summary', html('h1', {}, report.title), quiet(`Compiled by Supple for ${report.machine}`),
      html(
          'div', {class: 'tiles'}, report.call && tile(timeText(report.call.seconds), 'for a call'),
          tile(ops.size, 'ops'), tile(report.kernels.length, 'kernels'),
          tile(report.codes.length, 'generated'),
          tile(bytesText(report.weightBytes), 'of weights')),
      html(
          'div', {class: 'ports'}, ports('Inputs', report.inputs.map(code)),
          ports('Outputs', report.outputs.map(code)), ports('Padding', report.padding),
          ports(
              'Checks',
              report.checks.map(
                  (check) => [code(check.text), quiet(' or else: ', check.reason)]))));
}

function main() {
  const report = JSON.parse(document.getElementById('data').textContent);
  report.items.forEach((item, id) => (item.id = id));
  report.kernels = report.items.filter((item) => item.kind);
  report.arenas.forEach(({firstItem, kernelCount}, block) => {
    for (const kernel of report.items.slice(firstItem, firstItem + kernelCount)) {
      kernel.block = block + 1;
      if (report.arenas.length > 1) kernel.number = `${kernel.block}:${kernel.number}`;
    }
  });
  const choose = (kernel) => {
    list.mark(kernel);
    showDetail(report, kernel, choose);
  };
  const goTo = (kernel) => {
    choose(kernel);
    document.getElementById('graph').scrollIntoView({block: 'nearest'});
  };
  showSummary(report);
  const list = new KernelList(report, findLayers(report.items), choose);
  const first = showTiming(report, goTo) ?? report.kernels[0];
  showArena(report, goTo);
  if (first) choose(first);
}

main();
