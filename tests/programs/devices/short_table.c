// The table of bounds as LLVM 23's device runtime had it before there were uniform counters.
extern char __start___llvm_prf_names[], __stop___llvm_prf_names[];
extern char __start___llvm_prf_cnts[], __stop___llvm_prf_cnts[];
extern char __start___llvm_prf_data[], __stop___llvm_prf_data[];

static const unsigned long version = 10;

__attribute__((visibility("protected"))) const void *const __llvm_profile_sections[] = {
    __start___llvm_prf_names,
    __stop___llvm_prf_names,
    __start___llvm_prf_cnts,
    __stop___llvm_prf_cnts,
    __start___llvm_prf_data,
    __stop___llvm_prf_data,
    &version,
};
