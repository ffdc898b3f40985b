/* jitattn: attention kernels, compiled and tuned at run time. C99.
 *
 * Ownership: a call only borrows its arguments. A handle from jitattn_X_create goes back to
 * jitattn_X_destroy, and text from the library goes back to jitattn_free.
 *
 * Every struct starts with its own size, and a zeroed field means the default. Every function is
 * safe to call from several threads. None throws, aborts or prints.
 */
#ifndef JITATTN_JITATTN_H_
#define JITATTN_JITATTN_H_

#include <stddef.h>
#include <stdint.h>

#include "dlpack/dlpack.h"

#ifdef __cplusplus
extern "C" {
#endif

#define JITATTN_API __attribute__((visibility("default")))

typedef enum jitattn_status {
  JITATTN_OK = 0,
  JITATTN_INVALID_ARGUMENT = 1,
  JITATTN_UNAVAILABLE = 2, /* This machine lacks a device, a library or cached code. */
  JITATTN_OUT_OF_MEMORY = 3,
  JITATTN_DEVICE_ERROR = 4,
  JITATTN_INTERNAL_ERROR = 5,
  JITATTN_INTERRUPTED = 6 /* By the context's `interrupted` callback. */
} jitattn_status;

/* "MAJOR.MINOR.PATCH" */
JITATTN_API const char* jitattn_version(void);

/* Why this thread's last failed call failed. Valid until its next failure. */
JITATTN_API const char* jitattn_last_error(void);

JITATTN_API void jitattn_free(char* text);

/* ---- Contexts ---- */

/* Devices, loaded kernels and the cache. NULL stands for one made from the environment. */
typedef struct jitattn_context jitattn_context;

/* FIXED is OFF, and a result's bits then depend on the call alone: not on earlier calls, the cache
 * or tuning. */
enum {
  JITATTN_TUNE_AUTO = 1,
  JITATTN_TUNE_FIRST = 2,
  JITATTN_TUNE_OFF = 3,
  JITATTN_TUNE_FIXED = 4
};
/* What a call does if its kernel is not compiled. AUTO runs another that is loaded, if one is
 * legal, while its own compiles in the background. WAIT waits for its own. NEVER fails. */
enum { JITATTN_COMPILE_AUTO = 1, JITATTN_COMPILE_WAIT = 2, JITATTN_COMPILE_NEVER = 3 };
enum { JITATTN_LOG_WARNING = 1, JITATTN_LOG_INFO = 2, JITATTN_LOG_DEBUG = 3 };

typedef struct jitattn_context_options {
  size_t struct_size;
  const char* cache_path; /* Or "off". Default: JITATTN_CACHE. */
  int32_t tune;           /* JITATTN_TUNE_*. Default: JITATTN_TUNE. */
  int32_t threads;        /* Default: JITATTN_THREADS. */

  void* user; /* The first argument of each callback. They may be called from any thread. */
  /* Working memory and the tensors of checks and trials, aligned to 64 bytes. Give both or neither.
   * Only GPU work on the call's own stream may still be using what `allocate` returns. */
  void* (*allocate)(void* user, DLDevice device, size_t bytes);
  void (*deallocate)(void* user, DLDevice device, void* memory);
  /* Calls task(argument, i) once for each i in [0, count), in parallel if it can, and returns when
   * all have. With this, the library starts no threads, unless compile_thread is set. */
  void (*parallel_for)(void* user, int32_t count, void (*task)(void* argument, int32_t index),
                       void* argument);
  /* Default: standard error if JITATTN_LOG is set, and otherwise nowhere. */
  void (*log)(void* user, int32_t level, const char* message);

  const char* system_caches; /* Read-only, separated by ':'. Default: JITATTN_SYSTEM_CACHE. */
  const char* record_path;   /* Or "off". Default: JITATTN_RECORD. */
  int64_t cache_limit_bytes; /* Default: JITATTN_CACHE_LIMIT. */

  int32_t compile;        /* JITATTN_COMPILE_*. Default: JITATTN_COMPILE. */
  int32_t compile_thread; /* With parallel_for: lets one thread compile in the background. */
  /* Asked often by a thread that is in jitattn_tune, _check or _bench, or is tuning on first use.
   * Nonzero ends that call with JITATTN_INTERRUPTED. */
  int32_t (*interrupted)(void* user);
} jitattn_context_options;

JITATTN_API jitattn_status jitattn_context_create(const jitattn_context_options* options,
                                                  jitattn_context** context);
/* Destroy its plans first. It finishes compiling the kernels that calls have asked for. */
JITATTN_API void jitattn_context_destroy(jitattn_context* context);

/* A log callback that writes to standard error. */
JITATTN_API void jitattn_log_to_stderr(void* user, int32_t level, const char* message);

/* ---- Attention ---- */

enum { JITATTN_CAUSAL_NONE = 0, JITATTN_CAUSAL_BOTTOM_RIGHT = 1, JITATTN_CAUSAL_TOP_LEFT = 2 };
enum { JITATTN_PRECISION_DEFAULT = 0, JITATTN_PRECISION_FAST = 1 };
enum { JITATTN_NO_LIMIT = -1 };
/* ggml's block formats. A tensor in one is uint8, and its last dim is a row's bytes. */
enum {
  JITATTN_FORMAT_NONE = 0,
  JITATTN_FORMAT_Q8_0 = 1,
  JITATTN_FORMAT_Q4_0 = 2,
  JITATTN_FORMAT_Q4_1 = 3,
  JITATTN_FORMAT_Q5_0 = 4,
  JITATTN_FORMAT_Q5_1 = 5,
  JITATTN_FORMAT_IQ4_NL = 6
};

/* Lends one call its working memory, on the tensors' device, or returns NULL. It is called at most
 * once. When the call returns, the memory may go to any later work on the call's stream. */
typedef void* (*jitattn_lend_workspace)(void* user, size_t bytes);

/* A name that modifiers may use. Changing its contents or its number compiles nothing. */
typedef struct jitattn_table {
  size_t struct_size;
  const char* name;
  const DLTensor* tensor; /* Up to 4 dims, beside q. Without one, the name stands for `number`. */
  double number;
  int32_t is_integer; /* The number is an int32, not an f32. */
  int32_t reserved;
} jitattn_table;

typedef struct jitattn_attention_args {
  size_t struct_size;
  const DLTensor* q;   /* [B, Hq, Sq, D] */
  const DLTensor* k;   /* [B, Hkv, Sk, D] */
  const DLTensor* v;   /* [B, Hkv, Sk, Dv] */
  const DLTensor* out; /* [B, Hq, Sq, Dv]; written */
  const DLTensor* lse; /* [B, Hq, Sq] f32; written */

  const DLTensor* mask;         /* bool, broadcast to [B, Hq, Sq, Sk]; true keeps */
  const DLTensor* bias;         /* float, broadcast likewise */
  const DLTensor* alibi_slopes; /* [Hq] or [B, Hq] */
  const DLTensor* sinks;        /* [Hq] */
  const DLTensor* kv_lengths;   /* [B], int32 or int64 */

  int32_t causal;    /* JITATTN_CAUSAL_* */
  int32_t precision; /* JITATTN_PRECISION_* */
  int32_t has_scale; /* Otherwise the scale is 1 / sqrt(D). */
  int32_t has_window;
  double scale;
  int64_t window_left; /* Inclusive, or JITATTN_NO_LIMIT. */
  int64_t window_right;
  double softcap;

  /* The first three multiply the stored values; the result is divided by the last. */
  double q_scale, k_scale, v_scale, out_scale;
  /* The same for each head, as [B, heads]. They multiply the numbers above. */
  const DLTensor *q_scales, *k_scales, *v_scales, *out_scales;

  const char* blueprint; /* Forces one, by its text. */
  void* stream;          /* For tensors on a GPU. */

  /* Ragged and paged batches. These three are int32 or int64, and lie beside q. */
  /* [B + 1]. q and out are then [tokens, Hq, D], and lse is [Hq, tokens]. */
  const DLTensor* cu_seqlens_q;
  const DLTensor* cu_seqlens_k; /* [B + 1]. k and v are then [tokens, Hkv, D]. */
  /* [B, n], with kv_lengths. k and v are then [pages, page size, Hkv, D]. */
  const DLTensor* page_table;
  int64_t max_seqlen_q, max_seqlen_k; /* Hints, which only choose the kernel. */

  int32_t batch_invariant; /* A row's bits then depend only on that row's inputs. */
  int32_t reserved;

  /* Expressions over score, b, h, q, kv, q_offset and the tables: "doc[b, q] == doc[b, kv]". */
  const char *score_mod, *mask_mod;
  /* In place of either, for a GPU: a C++ function body. It is code, and runs unchecked. */
  const char *score_code, *mask_code;
  const jitattn_table* tables;
  size_t table_count;
  /* From jitattn_block_map. Without it, a call that needs one builds its own. */
  const DLTensor* block_map;

  double dropout_p; /* From 0 to 1. */
  uint64_t seed;    /* With (b, h, q, kv), it decides which weights are dropped. */

  /* With d_out, this is the backward pass of the call above, whose out and lse are then read. */
  const DLTensor *d_out, *d_lse;
  const DLTensor *d_q, *d_k, *d_v; /* Written. */
  /* Optional, and f32. */
  const DLTensor* d_bias;  /* [B, Hq, Sq, Sk], or summed over each dim that is given as 1. */
  const DLTensor* d_sinks; /* Shaped as lse, for the caller to sum. */

  jitattn_lend_workspace lend_workspace; /* Optional. A plan's run does not use it. */
  void* lender;                          /* Its first argument. */

  /* One 64-bit integer beside q, in place of `seed`. The kernel reads it, so a graph follows it. */
  const DLTensor* seed_tensor;

  int32_t k_format, v_format; /* JITATTN_FORMAT_* */
  /* A float for each row of k or v, which may then be int8. Shaped as that without its last dim. */
  const DLTensor *k_token_scales, *v_token_scales;

  /* The keys that each query may see, or -1: [B, 1 or Hkv, Sq, n], or [tokens, 1 or Hkv, n]. */
  const DLTensor* key_indices;

  /* The key on the first query's diagonal, in place of Sk - Sq: a number, or a tensor [B]. */
  int64_t q_offset;
  const DLTensor* q_offsets;
  int32_t has_q_offset; /* For the number. */
  int32_t reserved2;

  /* A hint: how many leading keys all sequences have in the same pages. */
  int64_t shared_prefix;
} jitattn_attention_args;

/* Compiles, tunes and caches as needed, then runs. */
JITATTN_API jitattn_status jitattn_attention(jitattn_context* context,
                                             const jitattn_attention_args* args);

/* The same, for args that have both offsets, and for args that have a page table. */
JITATTN_API jitattn_status jitattn_attention_varlen(jitattn_context* context,
                                                    const jitattn_attention_args* args);
JITATTN_API jitattn_status jitattn_attention_paged(jitattn_context* context,
                                                   const jitattn_attention_args* args);

/* The same, for args that have d_out. Its result is deterministic. */
JITATTN_API jitattn_status jitattn_attention_backward(jitattn_context* context,
                                                      const jitattn_attention_args* args);

/* The shape of the int32 block map for these args. It has no elements if their mask needs none. */
JITATTN_API jitattn_status jitattn_block_map_shape(const jitattn_attention_args* args,
                                                   int64_t shape[4]);
/* Writes args->block_map, and nothing else. It serves any call with the same mask modifier, table
 * contents, batch, heads and lengths. */
JITATTN_API jitattn_status jitattn_block_map(jitattn_context* context,
                                             const jitattn_attention_args* args);

enum { JITATTN_MOST_MERGED_PARTS = 8 };

typedef struct jitattn_merge_args {
  size_t struct_size;
  size_t count;
  /* Results over separate keys, of one dtype: [B, H, S, Dv] with [B, H, S], or [tokens, H, Dv] with
   * [H, tokens]. */
  const DLTensor* const* outs;
  const DLTensor* const* lses;
  const DLTensor* out; /* Written. */
  const DLTensor* lse; /* Written, if given. */
  void* stream;
} jitattn_merge_args;

/* The result over all the keys. */
JITATTN_API jitattn_status jitattn_merge(jitattn_context* context, const jitattn_merge_args* args);

/* ---- Writing a KV cache ---- */

typedef struct jitattn_append_args {
  size_t struct_size;
  /* [B, Hkv, S, D], or [tokens, Hkv, D] with cu_seqlens. v and v_pages may both be left out. */
  const DLTensor *k, *v;
  const DLTensor *k_pages, *v_pages; /* [pages, page size, Hkv, D]; written */
  const DLTensor* page_table;        /* [B, n]. Without it, sequence i has page i. */
  const DLTensor* kv_lengths;        /* [B]: the tokens that each sequence has so far. */
  const DLTensor* cu_seqlens;        /* [B + 1] */

  int32_t k_format, v_format;                      /* JITATTN_FORMAT_* */
  const DLTensor *k_token_scales, *v_token_scales; /* [pages, page size, Hkv]; written */
  /* What attention will multiply the stored values by, so they are divided by it here. */
  double k_scale, v_scale;
  const DLTensor *k_scales, *v_scales; /* The same for each head, as [B, Hkv]. */

  /* [positions, R / 2]. The first R columns of each key are turned by the angles of its position.
   */
  const DLTensor *rotary_cos, *rotary_sin;
  int32_t rotary_interleaved; /* Columns 2i and 2i + 1 turn together, and not i and i + R / 2. */
  int32_t reserved;

  void* stream;
} jitattn_append_args;

/* Writes each sequence's new tokens after its first kv_lengths, which it leaves as they are. */
JITATTN_API jitattn_status jitattn_append(jitattn_context* context,
                                          const jitattn_append_args* args);

/* ---- The tiled matmul ---- */

typedef struct jitattn_matmul_args {
  size_t struct_size;
  size_t m_tiles, n_tiles, k_tiles;
  /* Grids of matrices, row by row, with any strides. Each grid has one dtype: f32, f16 or bf16. */
  const DLTensor* const* a;   /* m_tiles x k_tiles */
  const DLTensor* const* b;   /* k_tiles x n_tiles, of a's dtype */
  const DLTensor* const* out; /* m_tiles x n_tiles; written */
  const char* blueprint;
  void* stream;
  jitattn_lend_workspace lend_workspace;
  void* lender;
} jitattn_matmul_args;

/* out[i][j] = the sum over p of a[i][p] b[p][j], in f32. */
JITATTN_API jitattn_status jitattn_tiled_matmul(jitattn_context* context,
                                                const jitattn_matmul_args* args);

/* ---- Plans: for loops that must not allocate, synchronise or tune ---- */

typedef struct jitattn_plan jitattn_plan;

/* Chooses and loads the kernel for calls like this one. No tensor's data is read. */
JITATTN_API jitattn_status jitattn_plan_create(jitattn_context* context,
                                               const jitattn_attention_args* args,
                                               jitattn_plan** plan);
JITATTN_API void jitattn_plan_destroy(jitattn_plan* plan);
JITATTN_API size_t jitattn_plan_workspace_size(const jitattn_plan* plan);
/* Valid as long as the plan. */
JITATTN_API const char* jitattn_plan_blueprint(const jitattn_plan* plan);

/* Data, batch, heads, lengths and the options' values may differ from the plan's; dtypes, head
 * dims, kinds of strides and the set of options may not. Runs at once need a workspace each,
 * on the tensors' device. */
JITATTN_API jitattn_status jitattn_plan_run(const jitattn_plan* plan,
                                            const jitattn_attention_args* args, void* workspace,
                                            size_t workspace_size);

/* ---- Tuning and inspection ---- */

typedef struct jitattn_request {
  size_t struct_size;
  /* The problem: exactly one of these. No data is read but offsets and lengths, and on the host a
   * mask's tables and the page table. */
  const jitattn_attention_args* args;
  const char* problem; /* "b=1,h=16,sq=1024,sk=1024,d=128,dtype=bf16,causal=1" */

  const char* target; /* With `problem`: "cpu", "sm_80", "h100"... Default: as for host arrays. */
  const char* blueprint; /* For dump, check and bench. Default: the one that would run. */
  const char* stage;     /* To dump: ir, lowered, llvm, asm (default), sass, binary, resources. */
  double budget_seconds; /* For tune. Default: no limit. */
  int32_t exhaustive;    /* For tune: time every candidate. */
  int32_t resume;        /* For tune: keep a stored result, and only build its code. */
  int32_t reduce;        /* For check: a small problem with the same kernel. For bench: a slice. */
  int32_t sweep;         /* For bench: also time every query and key tile size. */
  int32_t gpu;           /* With `target`: which of its GPUs, counted round and round. */
  int32_t reserved;
  /* For dump: the attn dialect's text. `problem` is then optional, and gives only the sizes. */
  const char* ir;
  const jitattn_matmul_args* matmul; /* In place of args or problem. */
} jitattn_request;

/* Each of these gives JSON text. */
JITATTN_API jitattn_status jitattn_blueprints(jitattn_context* context,
                                              const jitattn_request* request, char** json);
JITATTN_API jitattn_status jitattn_explain(jitattn_context* context, const jitattn_request* request,
                                           char** json);
JITATTN_API jitattn_status jitattn_tune(jitattn_context* context, const jitattn_request* request,
                                        char** json);
/* Runs the problem on made-up data and compares the result with float64. */
JITATTN_API jitattn_status jitattn_check(jitattn_context* context, const jitattn_request* request,
                                         char** json);
/* The same, with its time and the size of its error. */
JITATTN_API jitattn_status jitattn_bench(jitattn_context* context, const jitattn_request* request,
                                         char** json);
JITATTN_API jitattn_status jitattn_stats(jitattn_context* context, char** json);
/* Devices, drivers, compilers and caches, and what to do about each lack. */
JITATTN_API jitattn_status jitattn_doctor(jitattn_context* context, char** json);

/* One stage of a kernel's compilation. A zero byte follows the `size` bytes. */
JITATTN_API jitattn_status jitattn_dump(jitattn_context* context, const jitattn_request* request,
                                        char** bytes, size_t* size);

/* ---- Cache files ---- */

typedef struct jitattn_cache_request {
  size_t struct_size;
  const char* action; /* list, verify, merge, export or prune */
  /* The files to read, or to prune. Default: the context's; for prune, only its own. */
  const char* const* paths;
  size_t path_count;
  const char* output; /* For export, and for merge, whose default is the context's own. */
  /* For prune. Zero for no such rule. */
  double older_than_seconds;
  int64_t most_bytes;
  int32_t dry_run;
  int32_t reserved;
} jitattn_cache_request;

/* Gives JSON text. */
JITATTN_API jitattn_status jitattn_cache(jitattn_context* context,
                                         const jitattn_cache_request* request, char** json);

#ifdef __cplusplus
}
#endif

#endif /* JITATTN_JITATTN_H_ */
