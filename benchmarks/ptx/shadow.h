// Shadow memory, which finds races: two threads use one byte, and CUDA does not say which is first.
//
// Two uses conflict unless both are reads or both are atomics. What keeps them in order depends on
// how far apart the threads are:
//
//   two blocks              only the end of the launch
//   two warps of a block    also __syncthreads
//   two lanes of a warp     also __syncwarp. A shuffle or a vote does not order memory.
//
// The time from one such event to the next is a period. For each of the three scopes, a byte
// remembers who has read it, written it and changed it atomically in the current period. So a race
// is found whichever thread ran first, and even if it did not change the result.
#include <stdint.h>

#include <array>
#include <memory>
#include <unordered_map>

// races.py has the same four definitions.
enum Use : int32_t { READ, WRITE, ATOMIC_UPDATE, N_USES };
enum Scope : int32_t { BLOCKS, WARPS, LANES, N_SCOPES };
struct Race {
  Scope scope;
  int32_t is_shared;
  Use uses[2];  // the earlier one, and the later
  int32_t instructions[2];
};
struct Findings {
  int32_t n_writing_blocks;  // those that changed global memory
  int32_t has_race;
  Race race;
};

// The shadow memory of one launch.
class Shadow {
 public:
  explicit Shadow(Findings& findings) : findings(findings) {}

  void start_block(int number) { users[BLOCKS] = number; }

  // A block starts, or all its warps have reached a barrier.
  void sync_block() { ++periods[WARPS]; }

  // A warp runs from one barrier to the next before another takes its turn.
  void start_warp(int number) {
    users[WARPS] = number;
    sync_warp();
  }

  void sync_warp() { ++periods[LANES]; }

  void start_instruction(int number) { instruction = number; }

  // Notes that a lane is about to use some aligned bytes. Returns false if that is a race.
  // A copy of this in every load and store would make the machine slow to build.
  [[gnu::noinline]] bool admit(int lane, Use use, uint64_t address, int n_bytes, bool is_shared) {
    users[LANES] = lane;
    if (use != READ && !is_shared && last_writing_block != users[BLOCKS]) {
      last_writing_block = users[BLOCKS];
      ++findings.n_writing_blocks;
    }
    for (const uint64_t stop = address + n_bytes; address < stop;) {
      Word& word = word_at(address);
      if (n_bytes < WORD_BYTES && !word.bytes) word.divide();
      History& history = word.bytes ? (*word.bytes)[address % WORD_BYTES] : word.whole;
      if (!admit(history, use, is_shared)) return false;
      address += word.bytes ? 1 : WORD_BYTES;
    }
    return true;
  }

 private:
  static constexpr int WORD_BYTES = 4, PAGE_WORDS = 64, SEVERAL = -1;

  // Says who has used a byte in one way. It is out of date once its period is over.
  struct Mark {
    uint32_t period;
    int32_t user;         // the number of a block, warp or lane, or SEVERAL
    int32_t instruction;  // the first that made such a use
  };
  using History = std::array<std::array<Mark, N_USES>, N_SCOPES>;

  // To save time, the bytes of a word share one history until part of the word is used alone.
  struct Word {
    History whole;
    std::unique_ptr<std::array<History, WORD_BYTES>> bytes;

    void divide() {
      bytes = std::make_unique<std::array<History, WORD_BYTES>>();
      bytes->fill(whole);
    }
  };

  Word& word_at(uint64_t address) {
    const uint64_t number = address / WORD_BYTES;
    return pages[number / PAGE_WORDS][number % PAGE_WORDS];
  }

  bool admit(History& history, Use use, bool is_shared) {
    // Each block has shared memory of its own.
    for (int scope = is_shared ? WARPS : BLOCKS; scope < N_SCOPES; ++scope) {
      for (const Use earlier : {READ, WRITE, ATOMIC_UPDATE}) {
        const Mark& mark = history[scope][earlier];
        const bool conflicts = earlier != use || use == WRITE;
        if (conflicts && mark.period == periods[scope] && mark.user != users[scope]) {
          findings.has_race = true;
          findings.race = {
              Scope(scope), is_shared, {earlier, use}, {mark.instruction, instruction}};
          return false;
        }
      }
      Mark& own = history[scope][use];
      if (own.period != periods[scope]) own = {periods[scope], users[scope], instruction};
      if (own.user != users[scope]) own.user = SEVERAL;
    }
    return true;
  }

  Findings& findings;
  std::unordered_map<uint64_t, std::array<Word, PAGE_WORDS>> pages;
  uint32_t periods[N_SCOPES] = {1, 1, 1};  // A new mark has period 0, so it is out of date.
  int32_t users[N_SCOPES] = {};            // the block, the warp and the lane that are running
  int32_t instruction = 0, last_writing_block = -1;
};
