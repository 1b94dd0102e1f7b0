// A driver with no device, on which the real cuDNN can plan. Unlike the toolkit's stub it accepts
// the kernels that cuDNN compiles, which it must before cuDNN will keep them for other sizes.

enum { no_device = 100 };

// NOLINTBEGIN(readability-identifier-naming): these are NVIDIA's names.
#define GIVES_A_HANDLE(name) \
  int name(void** made) {    \
    static char thing;       \
    *made = &thing;          \
    return 0;                \
  }
#define RETURNS(name, status) \
  int name(void) { return status; }

GIVES_A_HANDLE(cuCtxGetCurrent)
GIVES_A_HANDLE(cuKernelGetFunction)
GIVES_A_HANDLE(cuLibraryGetKernel)
GIVES_A_HANDLE(cuLibraryLoadData)
RETURNS(cuKernelSetAttribute, 0)
RETURNS(cuLibraryUnload, 0)

// cuDNN needs these to be there, and names on stderr any that is not.
RETURNS(cuCtxGetLimit, no_device)
RETURNS(cuCtxPopCurrent, no_device)
RETURNS(cuCtxPushCurrent, no_device)
RETURNS(cuDeviceGet, no_device)
RETURNS(cuDeviceGetCount, no_device)
RETURNS(cuDriverGetVersion, no_device)
RETURNS(cuGetErrorName, no_device)
RETURNS(cuInit, no_device)
RETURNS(cuKernelGetAttribute, no_device)
RETURNS(cuLaunchCooperativeKernel, no_device)
RETURNS(cuLaunchKernel, no_device)
RETURNS(cuLaunchKernelEx, no_device)
RETURNS(cuLibraryLoadFromFile, no_device)
RETURNS(cuLinkAddData, no_device)
RETURNS(cuLinkComplete, no_device)
RETURNS(cuLinkCreate, no_device)
RETURNS(cuLinkDestroy, no_device)
RETURNS(cuModuleGetFunction, no_device)
RETURNS(cuModuleLoadData, no_device)
RETURNS(cuModuleUnload, no_device)
RETURNS(cuOccupancyMaxPotentialClusterSize, no_device)
RETURNS(cuStreamGetCtx, no_device)
RETURNS(cuTensorMapEncodeIm2col, no_device)
RETURNS(cuTensorMapEncodeTiled, no_device)

int cuGetErrorString(int status, const char** text) {
  *text = status == 0 ? "no error" : "there is no device";
  return 0;
}
// NOLINTEND(readability-identifier-naming)
