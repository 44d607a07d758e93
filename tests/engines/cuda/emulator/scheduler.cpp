// Runs a kernel on one host thread: blocks one after another in shuffled order, and a block's
// threads as fibers, picked at random whenever one has to wait.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "cuda.h"

Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

char* dynamic_shared;

namespace {

constexpr int MAX_THREADS = 1024;
constexpr long STACK_BYTES = 64 << 10, PAGE_BYTES = 4 << 10;
constexpr int POISON = 0xA5;

struct Fiber {
  // ucontext makes each fiber's stack. Switches use jumps, as swapcontext is a system call.
  void* resume_at[5];
  Meeting kind;
  unsigned mask;
  int source_lane;
  Word brought, taken;
};

Fiber fibers[MAX_THREADS];
void* scheduler_resume_at[5];
int n_fibers;
int ready[MAX_THREADS], n_ready;
int at_barrier[MAX_THREADS], n_at_barrier, barrier_line;
bool barrier_vote;
unsigned lanes_waiting[MAX_THREADS / 32];
int n_running;
bool threads_may_leave;
long n_blocks_run;
Word random_state;

void (*kernel)(void**);
void** kernel_arguments;
sigjmp_buf on_failure;
char failure[200];

unsigned random_below(unsigned n) {
  random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
  return (random_state >> 32) * n >> 32;
}

[[noreturn]] void fail(const char* reason) {
  snprintf(failure, sizeof failure, "%s (block %u, thread %u)", reason, blockIdx.x, threadIdx.x);
  siglongjmp(on_failure, 1);
}

// noipa: callers must not count on registers that these two seem to leave alone.
__attribute__((noipa)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void switch_to(void** to, void** from) {
  if (!__builtin_setjmp(from)) jump(to);
}

// Hands over to any thread that is ready, or else to the scheduler.
void run_another(void** from) {
  if (!n_ready) return switch_to(scheduler_resume_at, from);
  const int pick = random_below(n_ready);
  threadIdx.x = ready[pick];
  ready[pick] = ready[--n_ready];
  switch_to(fibers[threadIdx.x].resume_at, from);
}

void suspend() { run_another(fibers[threadIdx.x].resume_at); }

void open_barrier_if_full() {
  if (n_at_barrier < n_running) return;
  while (n_at_barrier) {
    const int thread = at_barrier[--n_at_barrier];
    fibers[thread].taken = barrier_vote;
    ready[n_ready++] = thread;
  }
  barrier_vote = false;
}

void fiber_main() {
  switch_to(scheduler_resume_at, fibers[n_fibers].resume_at);
  for (;;) {
    kernel(kernel_arguments);
    --n_running;
    if (n_at_barrier && !threads_may_leave)
      fail("a thread left while others wait at __syncthreads");
    open_barrier_if_full();
    suspend();
  }
}

void make_fibers(int count) {
  static char* stacks = static_cast<char*>(mmap(
      0, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (; n_fibers < count; ++n_fibers) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks + n_fibers * STACK_BYTES;
    // Staggered, so that the stacks' tops do not all fall in one cache set.
    context.uc_stack.ss_size = STACK_BYTES - n_fibers % 32 * 320;
    mprotect(context.uc_stack.ss_sp, PAGE_BYTES, PROT_NONE);
    makecontext(&context, fiber_main, 0);
    if (!__builtin_setjmp(scheduler_resume_at)) setcontext(&context);
  }
}

void run_block(long shared_bytes) {
  ++n_blocks_run;
  memset(dynamic_shared, POISON, shared_bytes);
  memset(lanes_waiting, 0, sizeof lanes_waiting);
  n_at_barrier = barrier_vote = 0;
  n_running = n_ready = blockDim.x;
  for (int thread = 0; thread < n_ready; ++thread) ready[thread] = thread;
  run_another(scheduler_resume_at);
  if (n_running) fail("threads wait for one that never arrives");
}

void run_grid(long shared_bytes) {
  // A step that is prime, and larger than any grid, visits every block once.
  const Word first = random_below(gridDim.x),
             step = random_below(2) ? 2147483659ULL : 4294967311ULL;
  for (Word turn = 0; turn < gridDim.x; ++turn) {
    blockIdx.x = (first + turn * step) % gridDim.x;
    run_block(shared_bytes);
  }
}

void share_out(Meeting kind, unsigned mask, Fiber* warp) {
  Word votes = 0;
  if (kind == Meeting::BALLOT) {
    for (int lane = 0; lane < 32; ++lane) votes |= (mask >> lane & warp[lane].brought & 1) << lane;
  }
  for (unsigned rest = mask; rest; rest &= rest - 1) {
    Fiber& fiber = warp[__builtin_ctz(rest)];
    if (fiber.mask != mask || fiber.kind != kind) fail("lanes meet in different warp operations");
    fiber.taken = votes;
    if (kind == Meeting::SHUFFLE) {
      const bool present = mask >> fiber.source_lane & 1;
      fiber.taken = present ? warp[fiber.source_lane].brought : POISON * 0x0101010101010101ULL;
    } else if (kind == Meeting::MATCH) {
      for (int lane = 0; lane < 32; ++lane) {
        fiber.taken |= Word(mask >> lane & (warp[lane].brought == fiber.brought)) << lane;
      }
    }
    ready[n_ready++] = &fiber - fibers;
  }
}

}  // namespace

bool wait_for_block(int line, bool vote) {
  if (n_running != int(blockDim.x) && !threads_may_leave) {
    fail("__syncthreads after a thread has left");
  }
  if (n_at_barrier && line != barrier_line) fail("threads wait at different __syncthreads");
  barrier_line = line;
  barrier_vote |= vote;
  at_barrier[n_at_barrier++] = threadIdx.x;
  open_barrier_if_full();
  suspend();
  return fibers[threadIdx.x].taken;
}

Word meet(Meeting kind, unsigned mask, Word value, int source_lane) {
  if (!(mask >> lane() & 1)) fail("a lane is not in its own mask");
  Fiber& fiber = fibers[threadIdx.x];
  fiber.kind = kind;
  fiber.mask = mask;
  fiber.brought = value;
  fiber.source_lane = source_lane;
  unsigned& waiting = lanes_waiting[threadIdx.x / 32];
  waiting |= 1u << lane();
  if ((waiting & mask) == mask) {
    waiting &= ~mask;
    share_out(kind, mask, &fiber - lane());
  }
  suspend();
  return fiber.taken;
}

void maybe_yield() {
  if (random_below(4)) return;
  ready[n_ready++] = threadIdx.x;
  suspend();
}

void poison_once(void* start, unsigned long bytes, long* last_block) {
  if (*last_block != n_blocks_run) memset(start, POISON, bytes);
  *last_block = n_blocks_run;
}

// Returns what went wrong, or an empty string. If `is_lenient`, a barrier does not wait for threads
// that have left: CuPy's own kernels count on that.
extern "C" const char* launch(void (*entry)(void**), void** arguments, unsigned n_blocks,
                              unsigned n_threads, char* shared, long shared_bytes, Word seed,
                              bool is_lenient) {
  threads_may_leave = is_lenient;
  kernel = entry;
  kernel_arguments = arguments;
  gridDim.x = n_blocks;
  blockDim.x = n_threads;
  dynamic_shared = shared;
  random_state = seed;
  failure[0] = 0;
  make_fibers(n_threads);

  static char signal_stack[64 << 10];
  stack_t stack{signal_stack, 0, sizeof signal_stack}, old_stack;
  struct sigaction action{}, old_action;
  action.sa_flags = SA_ONSTACK;
  action.sa_handler = [](int) { fail("illegal address"); };
  sigaltstack(&stack, &old_stack);
  sigaction(SIGSEGV, &action, &old_action);
  if (sigsetjmp(on_failure, 1)) {
    n_fibers = 0;  // They are stranded in mid-kernel.
  } else {
    run_grid(shared_bytes);
  }
  sigaction(SIGSEGV, &old_action, 0);
  sigaltstack(&old_stack, 0);
  return failure;
}

}  // namespace emulator

// A kernel built with -fsanitize=thread calls these around every access. They stand in for the
// sanitizer's own, so that a thread can lose its turn between a load and the store that follows.
extern "C" {
#define ACCESS_HOOKS(size)         \
  void __tsan_read##size(void*) {} \
  void __tsan_write##size(void*) { emulator::maybe_yield(); }
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
ACCESS_HOOKS(_range)
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
}
