// The kernels of chains.cu, for AMDGPU.
#include "mini_hip.h"

#include "chains.cu"

int main() {}
