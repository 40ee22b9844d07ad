// The kernel of `profdrain doctor --gpu`. After a change, run `cargo xtask doctor-kernel`.

struct Shared {
  unsigned may_end;
  unsigned results[256];
};

// Nothing here has the scope or the order that would write the GPU's cache back, so the counts
// stay where they would be in any kernel that is still running.
__attribute__((device, always_inline, no_profile_instrument_function)) static void
report_and_wait(Shared *shared, unsigned lane, unsigned result) {
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  __atomic_store_n(&shared->results[lane], result, __ATOMIC_RELAXED);
  while (!__atomic_load_n(&shared->may_end, __ATOMIC_RELAXED))
    __builtin_amdgcn_s_sleep(127);
}

// Its counters are those of the entry, the loop's body and the condition.
extern "C" __attribute__((global)) void trial(Shared *shared) {
  unsigned lane = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
  unsigned result = 1;
  for (unsigned round = 0; round < lane % 8; round++)
    if (round % 3 == 0)
      result++;
  report_and_wait(shared, lane, result);
}
