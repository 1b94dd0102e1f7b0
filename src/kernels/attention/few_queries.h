// Attention for a few queries, as in decoding, which takes as long as reading the cache does.
//
// Keys and values are read where they lie, once for all the heads that share them. They are cut
// into runs of a fixed length, so that threads can share even one head, and no sum's order depends
// on how many there are.
#pragma once

#include "kernels/invocation.h"

namespace supple {

bool has_few_queries(const Invocation& call);
int64_t few_queries_scratch_bytes(const Invocation& call, const Cpu& cpu);
void attend_with_few_queries(const Invocation& call, const Workers& workers);

}  // namespace supple
