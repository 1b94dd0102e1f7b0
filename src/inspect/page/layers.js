// Finding repeated layers: runs of kernels that have the same ops, types and code.

const MAX_LAYER_LENGTH = 400;

/**
 * Cuts the items into spans, each of `count` layers of `length` items from `start` on. An item that
 * is in no repeat is a span of its own. Each item gets `twins`: itself and its like in other
 * layers.
 */
function findLayers(items) {
  const numbers = new Map();
  const keys = items.map((item) => {
    const operands = item.reads?.map((read) => read.type);
    const key =
        item.kind ? [item.kind, item.type, item.tally, item.codes, operands].join('|') : item.id;
    if (!numbers.has(key)) numbers.set(key, numbers.size);
    return numbers.get(key);
  });
  const spans = [];
  for (let start = 0; start < keys.length;) {
    let span = {start, length: 1, count: 1};
    for (let length = 1; length <= MAX_LAYER_LENGTH; ++length) {
      let end = start + length;
      while (end < keys.length && keys[end] === keys[end - length]) ++end;
      const count = Math.floor((end - start) / length);
      // Folding adds a heading, so it has to hide at least two rows.
      const hidden = length * (count - 1);
      if (hidden > Math.max(span.length * (span.count - 1), 1)) span = {start, length, count};
    }
    for (let offset = 0; offset < span.length; ++offset) {
      const twins =
          Array.from({length: span.count}, (_, i) => items[start + i * span.length + offset]);
      for (const twin of twins) twin.twins = twins;
    }
    spans.push(span);
    start += span.length * span.count;
  }
  return spans;
}
