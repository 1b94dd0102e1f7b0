// The emulator's images hold a kernel's source, which is compiled for the host when it first runs.
#pragma once

#include <string>

#include "device/thread.h"

namespace supple::emulator {

const Entry& compile_for_host(const std::string& image);

}  // namespace supple::emulator
