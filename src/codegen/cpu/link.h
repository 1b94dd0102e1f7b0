// From an object file to bytes that run wherever they are put.
#pragma once

#include <string>
#include <string_view>

namespace supple {

/// Lays out the code and constants of an x86-64 or AArch64 ELF object with one function, code
/// first, and resolves the references between them. A reference to anything outside is an error.
std::string link_image(std::string_view object);

}  // namespace supple
