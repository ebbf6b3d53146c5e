#include "virtual_gpu/board.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/state.hpp"

namespace memprof::virtual_gpu {
namespace {

/// The board, locked against other threads and processes. A process also keeps a lock on the first
/// byte of each of its seats. Linux drops that however the process ends, which frees its memory.
class Turn {
 public:
  Turn() { lock(sizeof(Board), F_SETLKW, F_WRLCK); }
  ~Turn() { lock(sizeof(Board), F_SETLK, F_UNLCK); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  std::vector<Seat*> living_on(int index) {
    std::vector<Seat*> seats;
    for (Seat& seat : *shared_.board) {
      if (seat.pid == 0) break;
      if (seat.card != index) continue;
      if (seat.pid == pid_ || lock(offset_of(seat), F_GETLK, F_WRLCK) != F_UNLCK)
        seats.push_back(&seat);
    }
    return seats;
  }

  Seat* find(int device) {
    for (Seat& seat : *shared_.board) {
      if (seat.pid == 0) break;
      if (seat.pid == pid_ && seat.device == device) return &seat;
    }
    return nullptr;
  }

  Seat& seat(int device) {
    if (Seat* own = find(device)) return *own;
    if (!is_device(device)) stop("the program used a GPU that CUDA_VISIBLE_DEVICES hides from it");
    Seat* next = std::ranges::find(*shared_.board, 0, &Seat::pid);
    if (next == shared_.board->end()) stop("more than 1024 processes used the virtual GPU");
    lock(offset_of(*next), F_SETLK, F_WRLCK);
    *next = {.pid = pid_,
             .card = static_cast<std::int16_t>(visible_cards()[device]),
             .device = static_cast<std::int16_t>(device)};
    return *next;
  }

  /// Whether the card has room. If so, the caller must add the bytes to the seat.
  bool admit(Seat& seat, std::int64_t bytes, std::int64_t asked_bytes) {
    const std::vector<Seat*> seats = living_on(seat.card);
    std::int64_t total = bytes;
    for (const Seat* each : seats) total += each->held_bytes();
    const bool fits = total <= static_cast<std::int64_t>(card().properties.totalGlobalMem);
    seat.failed_bytes = fits ? 0 : asked_bytes;
    if (!fits) {
      seat.launches_at_failure = launches();
      seat.others_bytes = total - bytes - seat.held_bytes();
      return false;
    }
    for (Seat* each : seats) {
      if (total <= each->card_peak_bytes) continue;
      each->card_peak_bytes = total;
      each->others_bytes = total - each->held_bytes() - (each == &seat ? bytes : 0);
    }
    return true;
  }

  bool hold(Seat& seat, Part part, std::int64_t bytes) {
    std::int64_t& held = seat.driver_bytes[static_cast<std::size_t>(part)];
    if (bytes <= held) return true;
    if (!admit(seat, bytes - held, bytes - held)) return false;
    held = bytes;
    return true;
  }

  /// The catalogue's figure includes what any model's first matrix product takes, later.
  bool open_context(Seat& seat) {
    static const std::int64_t bytes =
        static_cast<std::int64_t>(card().outside_bytes) - cost("kernels") - cost("cublas_handle");
    return hold(seat, Part::context, bytes);
  }

 private:
  struct Shared {
    std::mutex mutex;
    int file = -1;
    Board* board = nullptr;

    Shared() {
      if (is_tally_kept()) {
        const std::string path = std::string(std::getenv(exec_folder_variable)) + "/" + board_name;
        file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        board = static_cast<Board*>(map_file(file, sizeof(Board)));
        if (board == nullptr) stop("there is no room for the program's figures; set TMPDIR");
      } else {
        board = new Board{};
      }
    }
  };

  static Shared& shared() {
    static auto* const instance = new Shared;
    return *instance;
  }

  off_t offset_of(const Seat& seat) const {
    return (&seat - shared_.board->data()) * off_t{sizeof(Seat)};
  }

  /// Returns the kind of lock that is in the way, for F_GETLK.
  short lock(off_t byte, int command, short kind) const {
    struct flock range{.l_type = kind, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    if (shared_.file >= 0) TEMP_FAILURE_RETRY(fcntl(shared_.file, command, &range));
    return range.l_type;
  }

  Shared& shared_ = shared();
  std::scoped_lock<std::mutex> threads_{shared_.mutex};
  pid_t pid_ = getpid();
};

}  // namespace

bool open_context(int device) {
  // Programs set the device before every operation.
  thread_local int last = -1;
  if (last == device) return true;
  Turn turn;
  if (!turn.open_context(turn.seat(device))) return false;
  last = device;
  return true;
}

bool has_context(int device) {
  // LibTorch asks before most operations. A process keeps its seats, but a forked child has none.
  static std::atomic<int> last = -1;
  [[maybe_unused]] static const int forgets = pthread_atfork(nullptr, nullptr, [] { last = -1; });
  if (device >= 0 && last == device) return true;
  if (Turn().find(device) == nullptr) return false;
  last = device;
  return true;
}

bool commit(int device, std::size_t page_bytes, std::size_t asked_bytes) {
  if (is_tally_kept() && !tally().has_libtorch) {
    runtime_major();
    tally().has_libtorch = is_libtorch_loaded();
  }
  const auto asked = static_cast<std::int64_t>(asked_bytes);
  const auto pages = static_cast<std::int64_t>(page_bytes);
  Turn turn;
  Seat& seat = turn.seat(device);
  if (!turn.open_context(seat) || !turn.admit(seat, pages, asked)) return false;
  seat.committed.add(pages);
  seat.requested.add(asked);
  return true;
}

void uncommit(int device, std::size_t page_bytes, std::size_t asked_bytes) {
  Turn turn;
  // A forked child has no seat, and frees nothing of its parent's.
  if (Seat* seat = turn.find(device)) {
    seat->committed.add(-static_cast<std::int64_t>(page_bytes));
    seat->requested.add(-static_cast<std::int64_t>(asked_bytes));
  }
}

bool hold(Part part, std::int64_t bytes) {
  Turn turn;
  Seat& seat = turn.seat(current_device());
  return turn.open_context(seat) && turn.hold(seat, part, bytes);
}

void update_seat(int device, const std::function<void(Seat&)>& update) {
  Turn turn;
  turn.open_context(turn.seat(device));
  update(turn.seat(device));
}

std::int64_t used_bytes(int index) {
  Turn turn;
  std::int64_t total = 0;
  for (const Seat* seat : turn.living_on(index)) total += seat->held_bytes();
  return total;
}

}  // namespace memprof::virtual_gpu
