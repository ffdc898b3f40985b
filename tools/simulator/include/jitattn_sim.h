// Controls libjitattn_sim.so, which also exports subsets of the CUDA driver and HIP APIs.
//
// Every function is thread-safe. One that returns int gives 0 on success. A returned string belongs
// to the calling thread, and lasts until that thread next calls the same function.

#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Chooses the simulated chip and how many there are (1 to 16; at first, one sm_80). `target` is
// "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_103" or "sm_120" for CUDA (the last three
// may end in "a" or "f"), and "gfx90a", "gfx942",
// "gfx950", "gfx1100" to "gfx1103", "gfx1150" to "gfx1153", "gfx1200" or "gfx1201" for HIP, whose
// "gfx1030" loads nothing. Existing handles stay valid.
int jitattn_sim_configure(const char* target, int devices);

// Seeds the order of warps. An odd seed also runs the blocks last to first.
void jitattn_sim_set_seed(uint64_t seed);

// A warp that takes more branches than this is reported as a deadlock. 0 restores the default.
void jitattn_sim_set_branch_limit(uint64_t branches);

// Runs kernels as if they had every tcgen05.fence and tcgen05.wait::ld that the ISA asks for.
// Triton's and FlashAttention-4's leave some out.
void jitattn_sim_imply_tcgen05_fences(int enabled);

// Makes modules loaded from now on run as they would on a host without AVX2.
void jitattn_sim_use_baseline_host_code(int enabled);

// Lets every device address exactly these host bytes, at their own address. Ranges may overlap or
// repeat; each needs its own unmapping, with the same `begin` and `bytes`.
int jitattn_sim_map_host(void* begin, size_t bytes, int writable);
int jitattn_sim_unmap_host(void* begin, size_t bytes);

// Why the calling thread's last failed driver call failed. For a kernel's fault: its kind, the
// instruction and its line, the block and the thread. A module load or a launch empties it first.
const char* jitattn_sim_last_fault(void);

// The counters of the last kernel that the calling thread ran, as a JSON object; "null" if none.
const char* jitattn_sim_last_counters(void);

// The 32-byte sectors of global memory that the calling thread's kernels have read so far. One
// counts again for each instruction that a warp reads it with: there are no caches.
int64_t jitattn_sim_sectors_read(void);

// The distinct opcodes with their modifiers in a PTX text, as a sorted JSON list. Null if the text
// does not parse; the instructions need not be ones that the simulator runs.
const char* jitattn_sim_forms(const char* ptx);

// What the descriptors of tcgen05.mma have chosen in the calling thread's kernels since the last
// call, as a sorted JSON list: the types, the rows, and the layouts of A and B.
const char* jitattn_sim_take_product_variants(void);

// Makes the nth driver call from now, on any thread, fail with no effect. 0 cancels.
void jitattn_sim_fail_call(int64_t n);

// Driver calls so far. Those that only name an error or fetch the last one neither count nor fail.
int64_t jitattn_sim_call_count(void);

// Makes the nth kernel from now, on any thread, fault on an illegal address before it does
// anything. 0 cancels.
void jitattn_sim_fault_launch(int64_t n);

// Kernels started so far. A captured one counts at each replay, and none starts after a fault.
int64_t jitattn_sim_launch_count(void);

// Lets the process go on after a kernel's fault, with all that it had, which no GPU can do. It also
// clears the calling thread's last HIP error.
void jitattn_sim_forget_faults(void);

// Live allocations, modules, streams, events, graphs and executable graphs, for leak checks.
int64_t jitattn_sim_live_objects(void);

#ifdef __cplusplus
}
#endif
