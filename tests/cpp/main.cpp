#include <gtest/gtest.h>

#include "support.h"

int main(int count, char** words) {
  testing::InitGoogleTest(&count, words);
  // Tests start with no compiled code, and leave none behind.
  const supple::TemporaryFolder cache;
  const supple::test::ScopedVariable variable("SUPPLE_CACHE_DIR", cache.path());
  // They run on the emulated GPU, unless this is set, even to nothing.
  setenv("SUPPLE_CUDA_PATH", SUPPLE_EMULATOR_DIR, 0);
  return RUN_ALL_TESTS();
}
