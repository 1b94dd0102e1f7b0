// Finishes attention whose keys were cut into stretches, with a thread for each element.
#include "attention.cuh"

SUPPLE_KERNEL(Element* result, const f32* parts, AttentionShape shape, i64 stretches) {
  i64 rest = thread_number();
  if (rest >= shape.batch * shape.groups * shape.heads * shape.queries * shape.width) return;
  const i64 column = size::peel<i64>(rest, shape.width);
  const i64 part_size = shape.width + 2;
  const f32* const first = parts + rest * stretches * part_size;
  const f32* const end = first + stretches * part_size;

  f32 peak = hidden_score();
  for (const f32* part = first; part < end; part += part_size)
    peak = op::max(peak, part[shape.width]);
  f32 sum = 0;
  f32 total = 0;
  for (const f32* part = first; part < end; part += part_size) {
    const f32 share = expf(part[shape.width] - shift_for(peak));
    sum = fmaf(share, part[column], sum);
    total = fmaf(share, part[shape.width + 1], total);
  }
  const i64 query = size::peel<i64>(rest, shape.queries);
  const i64 head = size::peel<i64>(rest, shape.heads);
  const i64 group = size::peel<i64>(rest, shape.groups);
  result[Head{rest, group, head}.offset(shape.result, query, column)] = averaged(sum, total, shape);
}
