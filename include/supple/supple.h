// The whole public C++ API.
#pragma once

#include "supple/builder.h"
#include "supple/dtype.h"
#include "supple/error.h"
#include "supple/gpu.h"
#include "supple/program.h"
#include "supple/stats.h"
#include "supple/tensor.h"
