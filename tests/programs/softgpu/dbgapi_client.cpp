// `dbgapi_client PID` does through AMD's ROCdbgapi what rocgdb does when it attaches. It prints
// what it finds, suspends the queues, prints "suspended", and detaches after a line of input. With
// UNTRACED set it never traces the process, and with LETS_GO only until it has suspended them.
#include <amd-dbgapi/amd-dbgapi.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call) check(call, #call)

static void check(int status, const char *call) {
  if (status == AMD_DBGAPI_STATUS_SUCCESS)
    return;
  fprintf(stderr, "%s gave %d\n", call, status);
  exit(1);
}

static pid_t pid;
static int memory;

static amd_dbgapi_callbacks_t callbacks = {
    .allocate_memory = malloc,
    .deallocate_memory = free,
    .client_process_get_info =
        [](auto, auto query, size_t, void *value) {
          if (query != AMD_DBGAPI_CLIENT_PROCESS_INFO_OS_PID)
            return AMD_DBGAPI_STATUS_ERROR_NOT_AVAILABLE;
          *(pid_t *)value = pid;
          return AMD_DBGAPI_STATUS_SUCCESS;
        },
    // The program loads no code object meanwhile, so the runtime's breakpoint need not be there.
    .insert_breakpoint = [](auto, auto, auto) { return AMD_DBGAPI_STATUS_SUCCESS; },
    .remove_breakpoint = [](auto, auto) { return AMD_DBGAPI_STATUS_SUCCESS; },
    .xfer_global_memory =
        [](auto, auto address, amd_dbgapi_size_t *size, void *into, const void *from) {
          ssize_t moved =
              into ? pread(memory, into, *size, address) : pwrite(memory, from, *size, address);
          *size = moved > 0 ? moved : 0;
          return moved > 0 ? AMD_DBGAPI_STATUS_SUCCESS : AMD_DBGAPI_STATUS_ERROR_MEMORY_ACCESS;
        },
    .log_message = [](auto, const char *message) { fprintf(stderr, "%s\n", message); },
};

static void show_runtime(amd_dbgapi_process_id_t process) {
  for (;;) {
    amd_dbgapi_event_id_t event;
    amd_dbgapi_event_kind_t kind;
    CHECK(amd_dbgapi_process_next_pending_event(process, &event, &kind));
    if (kind == AMD_DBGAPI_EVENT_KIND_NONE)
      return;
    if (kind == AMD_DBGAPI_EVENT_KIND_RUNTIME) {
      amd_dbgapi_runtime_state_t state;
      CHECK(amd_dbgapi_event_get_info(event, AMD_DBGAPI_EVENT_INFO_RUNTIME_STATE, sizeof state,
                                      &state));
      puts(state == AMD_DBGAPI_RUNTIME_STATE_LOADED_SUCCESS ? "runtime loaded" : "no runtime");
    }
    CHECK(amd_dbgapi_event_processed(event));
  }
}

static void show_gpus(amd_dbgapi_process_id_t process) {
  size_t count;
  amd_dbgapi_agent_id_t *agents;
  CHECK(amd_dbgapi_process_agent_list(process, &count, &agents, nullptr));
  for (size_t i = 0; i < count; i++) {
    amd_dbgapi_agent_state_t state;
    amd_dbgapi_architecture_id_t architecture;
    char *name;
    CHECK(amd_dbgapi_agent_get_info(agents[i], AMD_DBGAPI_AGENT_INFO_STATE, sizeof state, &state));
    CHECK(state != AMD_DBGAPI_AGENT_STATE_SUPPORTED);
    CHECK(amd_dbgapi_agent_get_info(agents[i], AMD_DBGAPI_AGENT_INFO_ARCHITECTURE,
                                    sizeof architecture, &architecture));
    CHECK(amd_dbgapi_architecture_get_info(architecture, AMD_DBGAPI_ARCHITECTURE_INFO_NAME,
                                           sizeof name, &name));
    printf("gpu %s\n", name);
  }
}

static void show_queues(amd_dbgapi_process_id_t process) {
  size_t count;
  amd_dbgapi_queue_id_t *queues;
  CHECK(amd_dbgapi_process_queue_list(process, &count, &queues, nullptr));
  for (size_t i = 0; i < count; i++) {
    amd_dbgapi_os_queue_type_t type;
    CHECK(amd_dbgapi_queue_get_info(queues[i], AMD_DBGAPI_QUEUE_INFO_TYPE, sizeof type, &type));
    if (type != AMD_DBGAPI_OS_QUEUE_TYPE_HSA_AQL)
      continue;
    amd_dbgapi_os_queue_packet_id_t read, write;
    size_t size;
    CHECK(amd_dbgapi_queue_packet_list(queues[i], &read, &write, &size, nullptr));
    puts(write > read ? "busy queue" : "idle queue");
  }
}

static void show_code_objects(amd_dbgapi_process_id_t process) {
  size_t count;
  amd_dbgapi_code_object_id_t *objects;
  CHECK(amd_dbgapi_process_code_object_list(process, &count, &objects, nullptr));
  for (size_t i = 0; i < count; i++) {
    char *uri;
    CHECK(amd_dbgapi_code_object_get_info(objects[i], AMD_DBGAPI_CODE_OBJECT_INFO_URI_NAME,
                                          sizeof uri, &uri));
    printf("code object %s\n", uri);
  }
}

int main(int, char **words) {
  setlinebuf(stdout);
  pid = atoi(words[1]);
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/mem", pid);
  CHECK((memory = open(path, O_RDWR)) < 0);
  if (!getenv("UNTRACED"))
    CHECK(ptrace(PTRACE_SEIZE, pid, 0, 0));
  amd_dbgapi_set_log_level(AMD_DBGAPI_LOG_LEVEL_WARNING);
  CHECK(amd_dbgapi_initialize(&callbacks));
  amd_dbgapi_process_id_t process, second;
  CHECK(amd_dbgapi_process_attach((amd_dbgapi_client_process_id_t)&process, &process));
  if (amd_dbgapi_process_attach((amd_dbgapi_client_process_id_t)&second, &second) ==
      AMD_DBGAPI_STATUS_ERROR_RESTRICTION)
    puts("no second debugger");
  show_runtime(process);
  show_gpus(process);
  show_code_objects(process);
  CHECK(amd_dbgapi_process_set_progress(process, AMD_DBGAPI_PROGRESS_NO_FORWARD));
  show_queues(process);
  if (getenv("LETS_GO"))
    CHECK(ptrace(PTRACE_INTERRUPT, pid, 0, 0) || waitpid(pid, nullptr, 0) != pid ||
          ptrace(PTRACE_DETACH, pid, 0, 0));
  puts("suspended");
  getchar();
  CHECK(amd_dbgapi_process_detach(process));
  puts("detached");
  getchar();
}
