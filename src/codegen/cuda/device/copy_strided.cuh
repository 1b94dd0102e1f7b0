// A row-major copy of `count` elements of `width` bytes, with a thread for each.

template <class T>
void copy_element(void* to, i64 position, const void* from, i64 offset) {
  static_cast<T*>(to)[position] = static_cast<const T*>(from)[offset];
}

SUPPLE_KERNEL(void* to, const void* from, i64 count, i64 width, supple::cuda::Layout layout) {
  const i64 position = thread_number();
  if (position >= count) return;
  i64 rest = position;
  i64 offset = 0;
  for (i64 axis = layout.rank - 1; axis >= 0; --axis)
    offset += size::peel<i64>(rest, layout.shape[axis]) * layout.strides[axis];
  if (width == 1) copy_element<i8>(to, position, from, offset);
  if (width == 2) copy_element<i16>(to, position, from, offset);
  if (width == 4) copy_element<i32>(to, position, from, offset);
  if (width == 8) copy_element<i64>(to, position, from, offset);
}
