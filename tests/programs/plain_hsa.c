// `plain_hsa CODE_OBJECT` runs the kernel of classify.hip with nothing but libhsa-runtime64, prints
// "sum 166", and shuts the runtime down while the code object is still loaded.
//
// With WAITS it reads a line before it shuts down, and prints "shut down" after. With
// UNSYNCHRONISED it launches a second time, with a release that leaves the GPU's cache as it is,
// and keeps that queue.
#include <fcntl.h>
#include <hsa/hsa.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VALUES = 100, GROUP_SIZE = 64, GROUPS = 2 };

#define CHECK(call) check(call, #call)

static void check(hsa_status_t status, const char *call) {
  if (status == HSA_STATUS_SUCCESS || status == HSA_STATUS_INFO_BREAK)
    return;
  fprintf(stderr, "%s failed with status %#x\n", call, status);
  exit(1);
}

static hsa_status_t find_gpu(hsa_agent_t agent, void *found) {
  hsa_device_type_t type;
  CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
  if (type != HSA_DEVICE_TYPE_GPU)
    return HSA_STATUS_SUCCESS;
  *(hsa_agent_t *)found = agent;
  return HSA_STATUS_INFO_BREAK;
}

// The region for kernel arguments is host memory that the GPU can reach.
static hsa_status_t find_shared_region(hsa_region_t region, void *found) {
  hsa_region_segment_t segment;
  uint32_t flags = 0;
  CHECK(hsa_region_get_info(region, HSA_REGION_INFO_SEGMENT, &segment));
  if (segment == HSA_REGION_SEGMENT_GLOBAL)
    CHECK(hsa_region_get_info(region, HSA_REGION_INFO_GLOBAL_FLAGS, &flags));
  if (!(flags & HSA_REGION_GLOBAL_FLAG_KERNARG))
    return HSA_STATUS_SUCCESS;
  *(hsa_region_t *)found = region;
  return HSA_STATUS_INFO_BREAK;
}

static void *allocate(hsa_agent_t gpu, size_t size) {
  hsa_region_t region = {0};
  void *memory;
  CHECK(hsa_agent_iterate_regions(gpu, find_shared_region, &region));
  CHECK(hsa_memory_allocate(region, size, &memory));
  return memset(memory, 0, size);
}

static hsa_executable_symbol_t load_kernel(hsa_agent_t gpu, int file) {
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  hsa_executable_symbol_t kernel;
  CHECK(hsa_code_object_reader_create_from_file(file, &reader));
  CHECK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL,
                                  &executable));
  CHECK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
  CHECK(hsa_executable_freeze(executable, NULL));
  CHECK(hsa_executable_get_symbol_by_name(executable, "_Z8classifyPii.kd", &gpu, &kernel));
  return kernel;
}

static void launch(hsa_agent_t gpu, hsa_executable_symbol_t kernel, int *out,
                   hsa_fence_scope_t release) {
  hsa_queue_t *queue;
  CHECK(
      hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_SINGLE, NULL, NULL, UINT32_MAX, UINT32_MAX, &queue));
  uint32_t arguments_size;
  CHECK(hsa_executable_symbol_get_info(
      kernel, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE, &arguments_size));
  struct {
    int *out;
    int n;
  } *arguments = allocate(gpu, arguments_size);
  arguments->out = out;
  arguments->n = VALUES;

  hsa_kernel_dispatch_packet_t *packet = queue->base_address;
  packet->setup = 1 << HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS;
  packet->workgroup_size_x = GROUP_SIZE;
  packet->workgroup_size_y = packet->workgroup_size_z = 1;
  packet->grid_size_x = GROUPS * GROUP_SIZE;
  packet->grid_size_y = packet->grid_size_z = 1;
  packet->kernarg_address = arguments;
  CHECK(hsa_executable_symbol_get_info(kernel, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT,
                                       &packet->kernel_object));
  CHECK(hsa_executable_symbol_get_info(kernel, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE,
                                       &packet->group_segment_size));
  CHECK(hsa_executable_symbol_get_info(kernel,
                                       HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE,
                                       &packet->private_segment_size));
  hsa_signal_t done;
  CHECK(hsa_signal_create(1, 0, NULL, &done));
  packet->completion_signal = done;

  // The header goes last: it is what makes the packet valid.
  uint16_t header = HSA_PACKET_TYPE_KERNEL_DISPATCH << HSA_PACKET_HEADER_TYPE |
                    HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
                    release << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
  __atomic_store_n(&packet->header, header, __ATOMIC_RELEASE);
  hsa_signal_store_screlease(queue->doorbell_signal, hsa_queue_add_write_index_screlease(queue, 1));
  while (hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX,
                                   HSA_WAIT_STATE_BLOCKED))
    ;
  CHECK(hsa_signal_destroy(done));
  if (release == HSA_FENCE_SCOPE_SYSTEM)
    CHECK(hsa_queue_destroy(queue));
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: plain_hsa CODE_OBJECT\n");
    return 2;
  }
  int file = open(argv[1], O_RDONLY);
  if (file < 0) {
    perror(argv[1]);
    return 1;
  }
  CHECK(hsa_init());
  hsa_agent_t gpu = {0};
  CHECK(hsa_iterate_agents(find_gpu, &gpu));
  if (!gpu.handle) {
    fprintf(stderr, "there is no GPU\n");
    return 1;
  }
  int *out = allocate(gpu, VALUES * sizeof *out);
  hsa_executable_symbol_t kernel = load_kernel(gpu, file);
  launch(gpu, kernel, out, HSA_FENCE_SCOPE_SYSTEM);
#ifdef UNSYNCHRONISED
  launch(gpu, kernel, out, HSA_FENCE_SCOPE_AGENT);
#endif
  int sum = 0;
  for (int i = 0; i < VALUES; i++)
    sum += out[i];
  printf("sum %d\n", sum);
  fflush(stdout);
#ifdef WAITS
  getchar();
#endif
  CHECK(hsa_shut_down());
#ifdef WAITS
  puts("shut down");
  fflush(stdout);
  getchar();
#endif
}
