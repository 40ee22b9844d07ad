// OpenACC constructs, and on stdout each event that a callback in the process is given.
// With an argument, it says "waiting" and reads a line first.
#include <acc_prof.h>
#include <openacc.h>
#include <stdio.h>

static const char *const names[acc_ev_last] = {
    [acc_ev_device_init_start] = "device_init_start",
    [acc_ev_device_init_end] = "device_init_end",
    [acc_ev_enter_data_start] = "enter_data_start",
    [acc_ev_enter_data_end] = "enter_data_end",
    [acc_ev_exit_data_start] = "exit_data_start",
    [acc_ev_exit_data_end] = "exit_data_end",
    [acc_ev_update_start] = "update_start",
    [acc_ev_update_end] = "update_end",
    [acc_ev_compute_construct_start] = "compute_construct_start",
    [acc_ev_compute_construct_end] = "compute_construct_end",
};

static void print(acc_prof_info *info, acc_event_info *event, acc_api_info *api) {
  (void)event, (void)api;
  printf("%s %d\n", names[info->event_type], info->version);
}

static int values[100], others[100];

int main(int argc, char **argv) {
  (void)argv;
  if (argc > 1) {
    acc_init(acc_device_host);
    puts("waiting");
    fflush(stdout);
    getchar();
  }
  for (int event = 0; event < acc_ev_last; event++)
    if (names[event])
      acc_prof_register(event, print, acc_reg);

#pragma acc enter data copyin(others)
#pragma acc data copy(values)
  {
    for (int round = 0; round < 5; round++) {
#pragma acc parallel loop async(1)
      for (int i = 0; i < 100; i++)
        values[i] += i;
    }
#pragma acc wait
#pragma acc update self(values)
  }
#pragma acc update device(others)
#pragma acc wait(1)
  acc_wait_all();
#pragma acc exit data delete(others)
  return values[99] != 5 * 99;
}
