// The memory that is kept from one training step to the next.
#include "runtime/recycler.h"

#include <gmock/gmock.h>

#include <cstring>

namespace supple::test {
namespace {

Tensor megabytes(int64_t count) { return Recycler::empty(DType::u8, {count << 20}); }

TEST(Recycling, ABlockIsLentAgainOnlyOnceNothingViewsIt) {
  const auto recycler = std::make_shared<Recycler>();
  const Recycler::Scope scope(*recycler);
  Tensor view = megabytes(1).view({4}, {1});
  const std::byte* const first = view.data();
  const Tensor second = megabytes(1);
  EXPECT_NE(second.data(), first);
  view = {};
  EXPECT_EQ(recycler->kept_bytes(), 1 << 20);
  EXPECT_EQ(Recycler::empty(DType::u8, {(1 << 20) - 1000}).data(), first);
}

TEST(Recycling, ItNeverHoldsMoreThanWasOnceInUse) {
  const auto recycler = std::make_shared<Recycler>();
  const Recycler::Scope scope(*recycler);
  megabytes(8);
  for (int64_t count = 1; count < 8; ++count) {
    const Tensor lent = megabytes(count);
    EXPECT_LE(recycler->kept_bytes() + lent.byte_count(), 8 << 20);
  }
  EXPECT_GT(recycler->kept_bytes(), 0);
  recycler->release();
  EXPECT_EQ(recycler->kept_bytes(), 0);
}

TEST(Recycling, AResultOutlivesItsRecyclerAndDoesNotKeepIt) {
  auto recycler = std::make_shared<Recycler>();
  Tensor result;
  {
    const Recycler::Scope scope(*recycler);
    result = megabytes(1);
  }
  const std::weak_ptr<Recycler> ended = std::exchange(recycler, nullptr);
  EXPECT_TRUE(ended.expired());
  std::memset(result.data(), 7, result.byte_count());
  EXPECT_EQ(result.data<std::uint8_t>()[result.byte_count() - 1], 7);
}

}  // namespace
}  // namespace supple::test
