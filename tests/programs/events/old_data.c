// `enter data` and `exit data` as GCC 11 and earlier lower them, beside the callback's view.
#include <acc_prof.h>
#include <stdio.h>

void GOACC_enter_exit_data(int flags, size_t count, void **data, size_t *sizes,
                           unsigned short *kinds, int async, int waits, ...);

static void print(acc_prof_info *info, acc_event_info *event, acc_api_info *api) {
  (void)event, (void)api;
  puts(info->event_type == acc_ev_enter_data_start ? "enter_data_start" : "exit_data_start");
}

int main(void) {
  // alloc, to, from, delete, release, attach and detach
  const unsigned short each[] = {0x00, 0x01, 0x02, 0x07, 0x17, 0x50, 0x51};
  acc_prof_register(acc_ev_enter_data_start, print, acc_reg);
  acc_prof_register(acc_ev_exit_data_start, print, acc_reg);
  for (size_t i = 0; i < sizeof each / sizeof *each; i++) {
    int value = 0;
    void *data[] = {&value, &value};
    size_t sizes[] = {sizeof value, sizeof value};
    unsigned short after_a_pointer[] = {0x04, 0x200 | each[i]};
    GOACC_enter_exit_data(-1, 2, data, sizes, after_a_pointer, -2, 0);
  }
}
