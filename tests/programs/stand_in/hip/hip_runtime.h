// Stands in for HIP's header with ROCm 6.3, which comes without one, as far as the demo needs it.
#include "../../mini_hip.h"

typedef int hipError_t;
enum { hipSuccess };
extern "C" const char *hipGetErrorString(hipError_t);

#define hipMalloc(pointer, size) hipMalloc((void **)(pointer), size)
#define ONLY_X(value) (uint_x{value})
#define threadIdx ONLY_X(__builtin_amdgcn_workitem_id_x())
#define blockIdx ONLY_X(__builtin_amdgcn_workgroup_id_x())
#define blockDim ONLY_X(__builtin_amdgcn_workgroup_size_x())

struct uint_x {
  unsigned x;
};
