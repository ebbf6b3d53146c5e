#include "recording/snapshot/history.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <ranges>
#include <tuple>
#include <unordered_map>

#include "base/regex.hpp"
#include "memprof/error.hpp"
#include "recording/snapshot/pickle.hpp"

namespace memprof {
namespace {

using Value = Pickle::Value;
using Kind = Pickle::Kind;
using Action = Event::Kind;

constexpr std::int64_t largest_block = std::int64_t{1} << 46;
constexpr std::int64_t largest_sum = std::int64_t{1} << 60;
constexpr std::size_t most_frames = 256;
constexpr std::int64_t last_line = 1 << 30;
constexpr std::size_t most_devices = 1024;
constexpr std::size_t longest_name = 300;

std::optional<Action> action_of(std::string_view name) {
  if (name == "alloc") return Action::allocate;
  if (name == "free_completed" || name == "free") return Action::free;
  if (name == "segment_alloc" || name == "segment_map") return Action::reserve;
  if (name == "segment_free" || name == "segment_unmap") return Action::release;
  if (name == "oom") return Action::out_of_memory;
  return std::nullopt;
}

class HistoryReader {
 public:
  explicit HistoryReader(std::string_view bytes) : pickle_(bytes) {}

  History read() {
    const Value root = pickle_.root();
    // Before PyTorch 2.0, a snapshot was the bare list of segments.
    const Value segments = root.kind == Kind::list ? root : pickle_.get(root, "segments");
    if (segments.kind != Kind::list)
      throw InputError("it is a pickle, but not a PyTorch memory snapshot: it has no segments");
    for (const Value segment : pickle_.items(segments)) read_segment(segment);
    std::int64_t device = 0;
    for (const Value trace : pickle_.items(pickle_.get(root, "device_traces"))) {
      for (const Value entry : pickle_.items(trace)) read_entry(device, entry);
      ++device;
    }
    const Value setting =
        pickle_.get(pickle_.get(root, "allocator_settings"), "expandable_segments");
    for (auto& [index, state] : history_.devices) {
      if (setting.kind == Kind::integer && !state.expandable)
        state.expandable = setting.number != 0;
    }
    return std::move(history_);
  }

 private:
  DeviceHistory& device(std::int64_t index) {
    if (history_.devices.size() > most_devices)
      throw InputError("the snapshot has too many devices");
    return history_.devices[index];
  }

  std::int64_t number(Value dict, const char* key, std::int64_t absent = 0) {
    const Value value = pickle_.get(dict, key);
    return value.kind == Kind::integer ? value.number : absent;
  }

  std::int64_t size(Value dict, const char* key, std::int64_t absent = -1) {
    const std::int64_t bytes = number(dict, key, absent);
    sum_ += std::clamp<std::int64_t>(bytes, 0, largest_block);
    if (bytes < 0 || bytes > largest_block || sum_ > largest_sum) {
      throw InputError(fmt::format(
          "it is not a sound PyTorch memory snapshot: a record's {} is missing or is no size",
          key));
    }
    return bytes;
  }

  std::size_t place_of(Frame frame) {
    const auto [known, is_new] =
        frame_places_.try_emplace({frame.file, frame.line, frame.function}, history_.frames.size());
    if (is_new) history_.frames.push_back(std::move(frame));
    return known->second;
  }

  std::size_t read_frame(Value frame) {
    if (frame.kind != Kind::dict) return place_of({});
    const auto [known, is_new] = frame_by_value_.try_emplace(std::int64_t{frame.number}, 0);
    if (!is_new) return known->second;
    std::string_view file = pickle_.text(pickle_.get(frame, "filename"));
    file.remove_prefix(file.size() - std::min(file.size(), longest_name));
    return known->second =
               place_of({.file = std::string(file),
                         .line = std::clamp<std::int64_t>(number(frame, "line"), 0, last_line),
                         .function = std::string(
                             pickle_.text(pickle_.get(frame, "name")).substr(0, longest_name))});
  }

  /// A line of Python's traceback: `File "train.py", line 6, in step`, and then its source.
  std::size_t read_traceback_line(Value line) {
    static const std::regex form(R"re(File "(.*)", line (\d{1,9}), in (.*))re");
    const std::string text(pickle_.text(line).substr(0, 2 * longest_name));
    std::smatch parts;
    if (!std::regex_search(text, parts, form)) return place_of({});
    return place_of({.file = parts[1], .line = std::stol(parts[2]), .function = parts[3]});
  }

  /// A block of a backward pass has the stack of its forward operator, if anomaly mode was on.
  StackId stack_of(Value record) {
    const Value frames = pickle_.get(record, "frames");
    const Value forward = pickle_.get(record, "forward_frames");
    const Value key = forward.kind == Kind::list ? forward : frames;
    if (key.kind != Kind::list) return 0;
    const auto [known, is_new] = stack_by_value_.try_emplace(std::int64_t{key.number}, 0);
    if (!is_new) return known->second;
    std::vector<std::size_t> stack;
    for (const Value line : pickle_.items(forward) | std::views::take(most_frames))
      stack.push_back(read_traceback_line(line));
    for (const Value frame :
         pickle_.items(frames) | std::views::take(most_frames) | std::views::reverse)
      stack.push_back(read_frame(frame));
    if (stack.empty() || (history_.stacks.size() >= most_stacks && !stack_ids_.contains(stack)))
      return 0;
    const auto [id, added] = stack_ids_.try_emplace(stack, history_.stacks.size());
    if (added) history_.stacks.push_back(std::move(stack));
    return known->second = id->second;
  }

  void read_segment(Value segment) {
    DeviceHistory& state = device(number(segment, "device"));
    state.reserved_bytes += size(segment, "total_size");
    if (number(segment, "is_expandable") != 0) state.expandable = true;
    auto address = static_cast<std::uintptr_t>(number(segment, "address"));
    const std::size_t live_before = state.live.size();
    std::int64_t free_bytes = 0;
    for (const Value block : pickle_.items(pickle_.get(segment, "blocks"))) {
      const std::int64_t bytes = size(block, "size");
      const std::string_view use = pickle_.text(pickle_.get(block, "state"));
      if (use.starts_with("active")) {
        // PyTorch 2.0 kept the request and its frames in a list of the block's uses.
        const auto uses = pickle_.items(pickle_.get(block, "history"));
        const Value origin = uses.empty() ? block : uses[0];
        state.live.push_back(
            {.kind = Action::found,
             .address = address,
             .bytes = size(block, "requested_size", size(origin, "real_size", bytes)),
             .stack = stack_of(origin)});
        if (use == "active_allocated") state.allocated_bytes += bytes;
      } else if (use == "inactive") {
        free_bytes += bytes;
        state.largest_free_block_bytes = std::max(state.largest_free_block_bytes, bytes);
      } else {
        throw InputError(
            "it is not a sound PyTorch memory snapshot: a block's state is missing or unknown");
      }
      address += bytes;
    }
    if (state.live.size() > live_before) state.stranded_bytes += free_bytes;
  }

  void read_entry(std::int64_t index, Value entry) {
    const std::string_view name = pickle_.text(pickle_.get(entry, "action"));
    if (name.empty())
      throw InputError("it is not a sound PyTorch memory snapshot: a trace entry has no action");
    const std::optional<Action> action = action_of(name);
    if (!action) return;
    const bool failure = action == Action::out_of_memory;
    if (!failure && pickle_.get(entry, "addr").kind != Kind::integer) {
      throw InputError("it is not a sound PyTorch memory snapshot: a trace entry has no address");
    }
    const StackId stack =
        action == Action::allocate || action == Action::free ? stack_of(entry) : 0;
    device(index).trace.push_back(
        {.kind = *action,
         .address = static_cast<std::uintptr_t>(number(entry, "addr")),
         .bytes = size(entry, "size"),
         .time_us = std::max<std::int64_t>(0, number(entry, "time_us")),
         .stack = stack,
         .device_free_bytes = failure ? size(entry, "device_free", 0) : 0});
  }

  Pickle pickle_;
  History history_;
  std::unordered_map<std::int64_t, std::size_t> frame_by_value_;
  std::map<std::tuple<std::string, std::int64_t, std::string>, std::size_t> frame_places_;
  std::unordered_map<std::int64_t, StackId> stack_by_value_;
  std::map<std::vector<std::size_t>, StackId> stack_ids_;
  std::int64_t sum_ = 0;
};

}  // namespace

History read_history(std::string_view pickle) { return HistoryReader(pickle).read(); }

}  // namespace memprof
