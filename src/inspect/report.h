// A program as one self-contained web page. `page/` has what draws it.
#pragma once

#include <string>

#include "inspect/profile.h"
#include "supple/program.h"

namespace supple::inspect {

/// Its kernels with their ops, their code and why each ends where it does, and its arena. With a
/// profile that is not empty, also the time of each kernel and a roofline plot.
/// `program` comes from `with_notes`.
std::string report_html(const Program& program, const Profile& profile = {});

}  // namespace supple::inspect
