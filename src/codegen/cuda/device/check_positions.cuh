// Reports a scatter's positions that are out of range, and counts negative ones from the end.

SUPPLE_KERNEL(i64* checked, const i64* positions, i64 count, i64 length, i64 wrap, Fault* fault,
              i64 site) {
  const i64 i = thread_number();
  if (i >= count) return;
  const i64 given = positions[i];
  checked[i] = given < 0 && wrap != 0 ? given + length : given;
  if (u64(checked[i]) >= u64(length)) report(fault, int(site), given);
}
